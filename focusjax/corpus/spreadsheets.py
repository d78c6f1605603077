"""CSV files that people open in a spreadsheet, fill in and hand back."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from focusjax.core.errors import InputError, advising
from focusjax.corpus.readers.cells import HeadedRows, Wanted
from focusjax.corpus.readers.fields import Naming, refuse_if_spoilt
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


class FilledSheet(NamedTuple):
    tab: str | None  # its name in a workbook
    rows: Iterator[tuple[int, dict[str, str]]]  # each with its line, and its cells by heading


def read_tabs(
    path: Path,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    phrases: re.Pattern[str] | None = None,
) -> list[FilledSheet]:
    """The tables that have `columns`. `phrases` finds the headings of other columns of words."""
    wanted = Wanted(
        {name: name for name in (*columns, *optional)}, [columns], phrases, refuses_struck=False
    )

    def rows(table: HeadedRows) -> Iterator[tuple[int, dict[str, str]]]:
        with _without_keys(columns):
            for line, cells in table.rows:
                if any(cells.values()):
                    yield line, {name: _as_written(cell) for name, cell in cells.items()}

    with _without_keys(columns):
        return [FilledSheet(table.tab, rows(table)) for table in read_tables(path, "utf-8", wanted)]


@contextmanager
def _without_keys(columns: Sequence[str]) -> Iterator[None]:
    """The keys and the other formats that a corpus's reader advises do not apply to a sheet."""
    try:
        yield
    except InputError as error:
        if not re.search(r"data\.(columns|encoding)|JSON", str(error).rpartition("; ")[2]):
            raise
        with advising(f"save the sheet as CSV in UTF-8, with its columns {', '.join(columns)}"):
            raise


def read_filled(path: Path, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells of `columns`."""
    naming = Naming({name: [name] for name in columns})
    rows = [
        (line, naming(cells)) for sheet in read_tabs(path, columns) for line, cells in sheet.rows
    ]
    for line, cells in rows:
        for name, cell in cells.items():
            refuse_if_spoilt(f"{path}, line {line}", name, cell, is_label=True)
    return rows
