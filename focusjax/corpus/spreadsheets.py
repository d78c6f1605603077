"""This module writes and reads the CSV files that people fill in with a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from focusjax.core.errors import InputError, advising
from focusjax.corpus.readers.cells import HeaderSpec, Table
from focusjax.corpus.readers.fields import FieldLookup, refuse_if_mangled
from focusjax.corpus.readers.formats import read_tables

_LONGEST_CELL = 10_000  # This is in characters.
# Where a spreadsheet expects another separator than ours, it begins cells within our texts.
_CELL_START = r"""((?:^|[;\t\r\n|])[ "]*)"""
_FORMULA = "(?=[-=+@'＝＋－＠])"


def _escape_formulas(cell: str) -> str:
    return re.sub(_CELL_START + _FORMULA, r"\1'", cell[-_LONGEST_CELL:].lstrip())


def _unescape_formulas(cell: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", cell)


def sheet_bytes(rows: Iterable[Sequence[str]]) -> bytes:
    """Returns CSV with a byte-order mark, without which Excel misreads Chinese."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formulas, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def read_tabs(
    path: Path,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    phrases: re.Pattern[str] | None = None,
) -> list[Table]:
    """Returns the tables that have `columns`. `phrases` matches other headings of text."""
    spec = HeaderSpec(
        {name: name for name in (*columns, *optional)}, [columns], phrases, refuses_struck=False
    )

    def rows(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
        with _advising_on_sheets(columns):
            for line, cells in table.rows:
                if any(cells.values()):
                    yield line, {name: _unescape_formulas(cell) for name, cell in cells.items()}

    with _advising_on_sheets(columns):
        return [table._replace(rows=rows(table)) for table in read_tables(path, "utf-8", spec)]


@contextmanager
def _advising_on_sheets(columns: Sequence[str]) -> Iterator[None]:
    """Replaces advice on a corpus's keys and formats, which do not apply to a sheet."""
    try:
        yield
    except InputError as error:
        if not re.search(r"data\.(columns|encoding)|JSON", str(error).rpartition("; ")[2]):
            raise
        with advising(f"save the sheet as CSV in UTF-8, with its columns {', '.join(columns)}"):
            raise


def read_filled(path: Path, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Returns each row's line, and its cells of `columns`."""
    lookup = FieldLookup({name: [name] for name in columns})
    rows = [
        (line, lookup(cells)) for sheet in read_tabs(path, columns) for line, cells in sheet.rows
    ]
    for line, cells in rows:
        for name, cell in cells.items():
            refuse_if_mangled(f"{path}, line {line}", name, cell, is_label=True)
    return rows
