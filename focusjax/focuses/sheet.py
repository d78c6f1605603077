"""The labelling sheet: a CSV of examples whose `focus` column people fill in."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from focusjax.core.errors import InputError
from focusjax.core.streams import Stream
from focusjax.corpus.examples import Example
from focusjax.corpus.names import fold
from focusjax.corpus.records import label_in
from focusjax.corpus.spreadsheets import read_filled, sheet_bytes


def key_of(example: Example) -> str:
    """The id alone could name another reply once the corpus is edited, or be read as a date."""
    return f"id:{example.id}:{zlib.crc32(example.replies[0].encode()):08x}"


def sheet_of(examples: Sequence[Example]) -> bytes:
    rows = ([key_of(e), e.shown_history(), e.replies[0], e.focus or ""] for e in examples)
    return sheet_bytes([["example", "history", "reply", "focus"], *rows])


def read_sheet(path: Path) -> dict[str, tuple[int, str]]:
    """The line and label of each example that has one."""
    labels: dict[str, tuple[int, str]] = {}
    for line, cells in read_filled(path, ["example", "focus"]):
        if label := label_in(cells["focus"]):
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
