"""This module reads Excel workbooks. Each visible sheet that has the header is a table."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
    load_workbook,
)

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.cells import HEADER_LINES, HeaderSpec, NumberedRow, Table, find_header
from focusjax.corpus.readers.fields import EXACT_LIMIT, as_cell
from focusjax.corpus.readers.leaving_out import LeftOut
from focusjax.corpus.readers.lines import check_unpacked_size
from focusjax.corpus.readers.number_formats import as_shown
from focusjax.corpus.readers.styles import Position, cell_name, read_formats, read_row_styles

_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,3})(\d+)[^<>]*(?<!/)>""")
_SHARED_TEXT = re.compile(rb"""\bt=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d+)""")
_RANGE = re.compile(
    rb"""<(?:\w+:)?(?:mergeCell|hyperlink)\s[^<>]*?\bref=["']([A-Z]+)(\d+):([A-Z]+)(\d+)"""
)
_NO_RESULT = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f\s[^<>]*/>)(?!\s*<(?:\w+:)?v>[^<])")
_STRIKE = re.compile(rb"""<(?:\w+:)?strike\b(?!\s+val=["'](?:0|false))""")
_BYTES_PER_CELL = 8
_BYTES_PER_OBJECT = 100
_UNSHARED_KEYS = "text", "response"
_AS_CSV = "or save the sheet as CSV, which holds what the cells show"


def read_sheets(path: Path, spec: HeaderSpec) -> Iterator[Table]:
    tables, refusals, unread = [], [], []
    try:
        parts = _parts(path) if zipfile.is_zipfile(path) else None
        # It is opened here, as its suffix may be wrong.
        with path.open("rb") as file, load_workbook(file) as book:
            for tab in book.sheets_metadata:
                if tab.typ != SheetTypeEnum.WorkSheet:
                    continue
                if tab.visible != SheetVisibleEnum.Visible:
                    unread.append(f"{tab.name} (hidden)")
                    continue
                sheet = book.get_sheet_by_name(tab.name, load_merged_cells=True)
                if sheet.start is None:
                    continue
                try:
                    tables.append(_Sheet(path, parts, sheet, spec).table())
                except InputError as error:
                    refusals.append(error)
                    unread.append(f"{tab.name} ({counted(sheet.height, 'row')}, no header)")
    except (CalamineError, zipfile.BadZipFile, zlib.error, IndexError) as error:
        raise InputError(f"{path} is no sound workbook: {error}; save it again") from None
    if not tables:
        raise next(iter(refusals), InputError(f"{path} is empty; it needs a header and rows"))
    if unread:
        console.print(f"{path}: left out {counted(len(unread), 'sheet')}: {', '.join(unread)}")
    return iter(tables)


def _parts(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(path, (member.file_size for member in archive.infolist()))
        # Reading checks the declared sizes.
        parts = {name: archive.read(name) for name in archive.namelist()}
    check_unpacked_size(path, _unpacked_sizes(parts))
    return parts


def _unpacked_sizes(parts: dict[str, bytes]) -> Iterator[int]:
    """Yields the bytes that the libraries would allocate for each part.

    calamine copies a shared text to each cell, and fills the space up to the farthest cell.
    openpyxl makes an object for each cell of a merged or linked range.
    """
    texts = b"".join(part for name, part in parts.items() if "sharedstrings" in name.lower())
    lengths = [len(text) for text in re.split(rb"</(?:\w+:)?si>|<si/>", texts)]
    for part in parts.values():
        yield len(part) + sum(lengths[int(cell[1])] for cell in _SHARED_TEXT.finditer(part))
        num_rows = 0
        letters = set[bytes]()
        for cell in _FILLED_CELL.finditer(part):
            num_rows = max(num_rows, int(cell[2]))
            letters.add(cell[1])
        yield _BYTES_PER_CELL * num_rows * max(map(_column_number, letters), default=0)
        for left, top, right, bottom in _RANGE.findall(part):
            width = abs(_column_number(right[:3]) - _column_number(left[:3])) + 1
            yield _BYTES_PER_OBJECT * width * (abs(int(bottom[:9]) - int(top[:9])) + 1)


def _column_number(letters: bytes) -> int:
    return sum((code - ord("A") + 1) * 26**power for power, code in enumerate(reversed(letters)))


class _Sheet:
    """A text is read as it is shown. Formats are slow to read, so only a number calls for them."""

    def __init__(
        self, path: Path, parts: dict[str, bytes] | None, sheet: CalamineSheet, spec: HeaderSpec
    ) -> None:
        """An .xls file has no `parts`."""
        self._path = path
        self._sheet = sheet
        self._title = f"{path}, sheet {sheet.name}"
        self._has_formats = parts is not None
        self._may_lack_results = any(map(_NO_RESULT.search, (parts or {}).values()))
        self._may_have_strikes = any(map(_STRIKE.search, (parts or {}).values()))
        first_row, self._left = sheet.start or (0, 0)
        rows = islice(enumerate(sheet.iter_rows(), start=1), first_row + HEADER_LINES)
        top = ((number, list(map(as_cell, values))) for number, values in rows)
        self._header = find_header(self._title, "row", top, spec)
        self._used = {*self._header.indices.values(), *self._header.texts}
        self._formats = cache(partial(read_formats, path, sheet.name))

    def table(self) -> Table:
        rows = self._header.by_heading(self._unmerged(self._rows()))
        return Table(self._title, rows, self._sheet.name)

    def _rows(self) -> Iterator[NumberedRow]:
        """Yields the rows below the header, from the first column that is used."""
        if self._may_have_strikes and self._header.spec.refuses_struck:
            self._refuse_struck()
        unevaluated = set[Position]()
        if self._may_lack_results:
            unevaluated = {
                (row, column)
                for row, column in self._formats().formulas
                if row > self._header.line and column - self._left - 1 in self._used
            }
        left_out = LeftOut()
        rows = enumerate(self._sheet.iter_rows(preserve_errors=True, empty_as_none=True), start=1)
        for number, values in islice(rows, self._header.line, None):
            cells = [self._cell(number, i, value) for i, value in enumerate(values)]
            if unevaluated:
                filled = (i for i, value in enumerate(values) if value is not None)
                unevaluated.difference_update((number, self._left + i + 1) for i in filled)
            if any(cells[i] for i in self._header.unnamed):
                left_out.add(f"row {number}", "cell", "under no heading")
            yield number, cells if any(cells) else []
        if unevaluated:
            fault = "a formula without its result; open the workbook, and save it again"
            raise self._refusal(min(unevaluated), fault)
        left_out.report(self._title)

    def _refuse_struck(self) -> None:
        last_row, _ = self._sheet.end or (0, 0)
        numbers = range(self._header.line + 1, last_row + 2)
        for number, style in read_row_styles(self._path, self._sheet.name, numbers).items():
            for position in ((number, self._left + i + 1) for i in self._header.texts):
                if style.struck and cell_name(position) in style.struck:
                    fault = "words that are struck out; delete them, or take the line off"
                    raise self._refusal(position, fault)

    def _cell(self, number: int, column: int, value: Any) -> str:
        position = number, self._left + column + 1
        if isinstance(value, CellError):
            if column in self._header.texts or (column in self._used and value.value != "#N/A"):
                raise self._refusal(position, f"the error {value.value}; type it again as text")
            return ""
        if value is None or isinstance(value, str | bool):
            return as_cell(value)
        if column in self._header.texts:
            return self._as_shown(position, value)
        if column in self._used and self._has_formats and isinstance(value, float) and value % 1:
            shown = as_shown(value, self._formats().numbers.get(position, "General"))
            if shown and shown.rstrip("0") == str(value):  # An id of 1.10 is not 1.1.
                return shown
        return as_cell(value)

    def _as_shown(self, position: Position, value: Any) -> str:
        if isinstance(value, int | float) and abs(value) >= EXACT_LIMIT:
            fault = "a number of over 15 digits, whose last are lost; type it again as text"
        elif not self._has_formats:
            fault = f"{as_cell(value)} in a format that .xls hides; save it as .xlsx, {_AS_CSV}"
        else:
            number_format = self._formats().numbers.get(position, "General")
            if (shown := as_shown(value, number_format)) is not None:
                return shown
            fault = (
                f"{as_cell(value)} in the format {number_format}, which may be shown in several "
                f"ways; type it again as text, {_AS_CSV}"
            )
        raise self._refusal(position, fault)

    def _refusal(self, position: Position, fault: str) -> InputError:
        name = cell_name(position)
        return InputError(f"{self._title}, row {position[0]}: cell {name} holds {fault}")

    def _unmerged(self, rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
        """Copies a cell that is merged down several rows to each, unless it is a text."""
        unshared = set(map(self._header.indices.get, _UNSHARED_KEYS))
        ranges = self._sheet.merged_cell_ranges or ()
        ends = {(top + 1, i - self._left): end + 1 for (top, i), (end, _) in ranges}
        shared = {i for _, i in ends} - unshared
        running: dict[int, tuple[int, str]] = {}
        for number, cells in rows:
            for i in shared.intersection(range(len(cells))):
                if (number, i) in ends:
                    running[i] = ends[number, i], cells[i]
                elif i in running and number <= running[i][0]:
                    cells[i] = running[i][1]
            yield number, cells
