"""Excel workbooks. Each visible sheet that has the header is a table."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    SheetTypeEnum,
    SheetVisibleEnum,
    load_workbook,
)

from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.readers.cells import (
    HEADER_LINES,
    Cells,
    HeadedRows,
    Wanted,
    find_header,
    under_header,
)
from focusjax.corpus.readers.fields import as_cell
from focusjax.corpus.readers.lines import refuse_if_swollen

_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,3})(\d+)[^<>]*(?<!/)>""")
_SHARED_TEXT = re.compile(rb"""\bt=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d+)""")
_BYTES_A_CELL = 8
_SAID_ONCE = "text", "response"


def read_sheets(path: Path, wanted: Wanted) -> Iterator[HeadedRows]:
    try:
        if zipfile.is_zipfile(path):
            refuse_if_swollen(path, _unpacked_sizes(path))
        with path.open("rb") as file, load_workbook(file) as book:  # as its suffix may be wrong
            names = [
                own.name
                for own in book.sheets_metadata
                if (own.typ, own.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            ]
            read, refusals = [], []
            for name in names:
                sheet, title = book.get_sheet_by_name(name), f"{path}, sheet {name}"
                if sheet.start is None:
                    continue
                try:
                    top = islice(_rows(sheet), sheet.start[0] + HEADER_LINES)
                    number, header = find_header(title, "row", top, wanted)
                except InputError as error:
                    refusals.append(error)
                    continue
                read.append(name)
                rows = _unmerged(sheet, wanted.places(header), islice(_rows(sheet), number, None))
                yield HeadedRows(title, "row", under_header(header, rows, wanted))
            if not read:
                raise next(
                    iter(refusals), InputError(f"{path} is empty; it needs a header and rows")
                )
            if read[1:] or refusals or len(names) < len(book.sheet_names):
                console.print(
                    f"{path}: of the sheets {', '.join(book.sheet_names)}, "
                    f"those that are visible and have the columns are read: {', '.join(read)}"
                )
    except (CalamineError, zipfile.BadZipFile, zlib.error, IndexError) as error:
        raise InputError(f"{path} is no sound workbook: {error}; save it again") from None


def _unpacked_sizes(path: Path) -> Iterator[int]:
    """calamine copies a shared text to each cell, and fills the space up to the farthest one."""
    with zipfile.ZipFile(path) as archive:
        yield from (member.file_size for member in archive.infolist())
        parts = {name: archive.read(name) for name in archive.namelist()}  # which checks the sizes
    texts = b"".join(own for name, own in parts.items() if "sharedstrings" in name.lower())
    lengths = [len(own) for own in re.split(rb"</(?:\w+:)?si>|<si/>", texts)]
    for part in parts.values():
        yield sum(lengths[int(own[1])] for own in _SHARED_TEXT.finditer(part))
        height, letters = 0, set[bytes]()
        for cell in _FILLED_CELL.finditer(part):
            height = max(height, int(cell[2]))
            letters.add(cell[1])
        yield _BYTES_A_CELL * height * max(map(_column_number, letters), default=0)


def _column_number(letters: bytes) -> int:
    return sum((own - ord("A") + 1) * 26**power for power, own in enumerate(reversed(letters)))


def _rows(sheet: CalamineSheet) -> Iterator[Cells]:
    """From the first row, but from the first column that is used."""
    for number, values in enumerate(sheet.iter_rows(), start=1):
        cells = list(map(as_cell, values))
        yield number, cells if any(cells) else []


def _unmerged(
    sheet: CalamineSheet, places: dict[str, int], rows: Iterator[Cells]
) -> Iterator[Cells]:
    """A cell that is merged down several rows belongs to each, unless it is what was said."""
    said = {places[key] for key in _SAID_ONCE if key in places}
    _, left = sheet.start or (0, 0)
    ends = {(top + 1, at - left): end + 1 for (top, at), (end, _) in sheet.merged_cell_ranges or ()}
    shared = {at for _, at in ends} - said
    running: dict[int, tuple[int, str]] = {}
    for number, cells in rows:
        for at in shared.intersection(range(len(cells))):
            if (number, at) in ends:
                running[at] = ends[number, at], cells[at]
            elif at in running and number <= running[at][0]:
                cells[at] = running[at][1]
        yield number, cells
