"""The labelling sheet: a CSV of examples whose `focus` column people fill in."""

import csv
import hashlib
import io
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from focusjax.data.examples import Example
from focusjax.data.names import fold
from focusjax.data.readers.cells import find_header, read_rows
from focusjax.data.records import label_in
from focusjax.data.streams import Stream
from focusjax.errors import InputError, advising

_COLUMNS = {name: name for name in ("example", "focus")}
_TURNS_SHOWN = 3
_LONGEST_CELL = 5000  # characters
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


def _as_text(cell: str) -> str:
    return "'" + cell if cell.startswith(_FORMULA_STARTS) else cell


def key_of(example: Example) -> str:
    """The id alone could name another reply once the corpus is edited, or be read as a date."""
    return f"id:{example.id}:{zlib.crc32(example.replies[0].encode()):08x}"


def sheet_of(examples: Sequence[Example]) -> bytes:
    """With a byte-order mark, without which Excel misreads Chinese."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["example", "history", "reply", "focus"])
    for example in examples:
        turns = example.recent(_TURNS_SHOWN)
        history = "\n".join(f"{turn.speaker}: {turn.text}".removeprefix(": ") for turn in turns)
        cells = (
            history[-_LONGEST_CELL:].lstrip(),
            example.replies[0][:_LONGEST_CELL],
            example.focus or "",
        )
        table.writerow([key_of(example), *map(_as_text, cells)])
    return text.getvalue().encode("utf-8-sig")


def read_sheet(path: Path) -> dict[str, tuple[int, str]]:
    """The line and label of each example that has one."""
    labels: dict[str, tuple[int, str]] = {}
    with advising("save the sheet as CSV in UTF-8, with its columns example and focus"):
        rows = list(
            read_rows(path, "utf-8", find_header(path, "utf-8", _COLUMNS, [list(_COLUMNS)]))
        )
    for line, cells in rows:
        if label := label_in(cells["focus"].removeprefix("'")):
            first, earlier = labels.setdefault(cells["example"], (line, label))
            if fold(earlier) != fold(label):
                raise InputError(
                    f"{path}, line {line}: line {first} gives this example another label; keep one"
                )
    if not labels:
        raise InputError(f"{path} has no label; fill in its focus column")
    return labels


def fingerprint_of_sheet(path: Path) -> str:
    labels = sorted((key, fold(label)) for key, (_, label) in read_sheet(path).items())
    return hashlib.sha256(repr(labels).encode()).hexdigest()


def with_sheet(train: Iterable[Example], path: Path) -> Iterable[Example]:
    """The sheet's labels take the place of the examples' own."""
    labels = read_sheet(path)
    if strays := labels.keys() - (labels.keys() & map(key_of, train)):
        key = min(strays, key=labels.__getitem__)
        raise InputError(
            f"{path}, line {labels[key][0]}: {key!r} is no training example, or its reply has "
            "changed; "
            "use the data, seed and data.lead that the sheet was made with"
        )
    return Stream(
        lambda: (
            e._replace(focus=labels[key_of(e)][1]) if key_of(e) in labels else e for e in train
        )
    )
