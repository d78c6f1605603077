"""CSV files that people open in a spreadsheet, fill in and hand back."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from focusjax.core.errors import advising
from focusjax.corpus.readers.cells import Wanted
from focusjax.corpus.readers.fields import Naming
from focusjax.corpus.readers.formats import read_tables

_LONGEST_CELL = 10_000  # characters
# Where a spreadsheet expects another separator than ours, it begins cells within our texts.
_CELL_START = r"""((?:^|[;\t\r\n|])[ "]*)"""
_FORMULA = "(?=[-=+@'＝＋－＠])"


def _as_text(cell: str) -> str:
    return re.sub(_CELL_START + _FORMULA, r"\1'", cell[-_LONGEST_CELL:].lstrip())


def _as_written(cell: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", cell)


def sheet_bytes(rows: Iterable[Sequence[str]]) -> bytes:
    """With a byte-order mark, without which Excel misreads Chinese."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def read_filled(
    path: Path, columns: Sequence[str], optional: Sequence[str] = ()
) -> list[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells of `columns` and of any optional ones."""
    wanted = Wanted({name: name for name in (*columns, *optional)}, [columns])
    naming = Naming({name: [name] for name in wanted.columns})
    with advising(f"save the sheet as CSV in UTF-8, with its columns {', '.join(columns)}"):
        return [
            (line, {name: _as_written(cell) for name, cell in naming(cells).items()})
            for table in read_tables(path, "utf-8", wanted)
            for line, cells in table.rows
            if any(cells.values())
        ]
