"""This module reads how the cells of an .xlsx workbook look, which only openpyxl tells."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from focusjax.core.errors import InputError

Position = tuple[int, int]  # This is a row and a column, each from 1.

_MOST_COLUMNS = 100  # Strikethrough is looked for in this many.


class Formats(NamedTuple):
    numbers: dict[Position, str]  # These are the number formats other than General.
    formulas: set[Position]


class RowStyle(NamedTuple):
    is_hidden: bool
    is_filtered: bool  # A filter or a folded group hides it, which is only a way to view the sheet.
    # This is each struck-out cell's text by its name, or None if only a part is struck.
    struck: dict[str, str | None]


def cell_name(position: Position) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(position[1])}{position[0]}"


@contextmanager
def _opened(path: Path, tab: str, **options: bool) -> Iterator[Any]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They only tell what it would not save.
            with closing(openpyxl.load_workbook(file, keep_links=False, **options)) as book:
                yield book[tab]
    except (InputError, MemoryError):
        raise
    except Exception as error:  # It raises many kinds for what it does not expect.
        raise InputError(
            f"{path}: the formats of its cells cannot be read: {str(error)[:200]}; "
            "save it again as .xlsx or CSV"
        ) from None


def read_formats(path: Path, tab: str) -> Formats:
    formats = Formats({}, set())
    with _opened(path, tab, read_only=True) as sheet:
        sheet.reset_dimensions()  # Some programs write them wrongly.
        for row in sheet.iter_rows():
            for cell in row:
                if cell.value is None or cell.data_type == "s":
                    continue
                if cell.number_format != "General":
                    formats.numbers[cell.row, cell.column] = cell.number_format
                if cell.data_type == "f":
                    formats.formulas.add((cell.row, cell.column))
    return formats


def read_row_styles(path: Path, tab: str, numbers: Iterable[int]) -> dict[int, RowStyle]:
    with _opened(path, tab, rich_text=True, data_only=True) as sheet:
        for area in sheet.conditional_formatting:
            if any(rule.dxf and rule.dxf.font and rule.dxf.font.strike for rule in area.rules):
                raise InputError(
                    f"{path}, sheet {tab}: a conditional format may strike out {area.sqref}; "
                    "delete the rows that it strikes out, and then the rule"
                )
        filters = [sheet.auto_filter, *(table.autoFilter for table in sheet.tables.values())]
        has_filter = sheet.sheet_properties.filterMode or any(f and f.filterColumn for f in filters)
        columns = range(1, 1 + min(sheet.max_column, _MOST_COLUMNS))
        styles = {}
        for number in numbers:
            row = sheet.row_dimensions[number]
            is_hidden = bool(row.hidden or row.height == 0)
            is_filtered = is_hidden and bool(has_filter or row.outlineLevel)
            struck = _struck(sheet.cell(number, column) for column in columns)
            styles[number] = RowStyle(is_hidden, is_filtered, struck)
        return styles


def _struck(cells: Iterable[Any]) -> dict[str, str | None]:
    struck = {}
    for cell in cells:
        # A text in several styles is a list of runs. A run without a font has the cell's.
        runs = cell.value if isinstance(cell.value, list) else [cell.value]
        strikes = [
            getattr(run, "font", cell.font).strike
            for run in runs
            if run is not None and str(run).strip()
        ]
        if any(strikes):
            struck[cell.coordinate] = str(cell.value) if all(strikes) else None
    return struck
