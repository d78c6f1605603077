"""This module finds the header of a CSV file or a workbook's sheet, and reads the rows under it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items, no_such_column
from focusjax.corpus.words import fold

HEADER_LINES = 50  # The header may stand this far down.

UNNAMED = re.compile(r"\s*|Unnamed: \d+")  # The second is pandas' name for such a column.
_TEXT_KEYS = "text", "post", "response"

NumberedRow = tuple[int, list[str]]  # This is a line's number and its cells.


class HeaderSpec(NamedTuple):
    """It says which header to look for."""

    columns: Mapping[str, str]  # This is the user's name for each of our keys.
    layouts: Sequence[Sequence[str]]  # A header has every key of one layout.
    phrases: re.Pattern[str] | None = None  # It matches the headings of further columns of text.
    refuses_struck: bool = True  # A workbook's text may then not be struck out.

    def indices(self, cells: Sequence[str]) -> dict[str, int]:
        names = [fold(cell) for cell in cells]
        return {key: names.index(fold(n)) for key, n in self.columns.items() if fold(n) in names}

    def layout(self, cells: Sequence[str]) -> Sequence[str]:
        """Returns the keys of the first layout that the cells are a header of, or none."""
        indices = self.indices(cells)
        return next((keys for keys in self.layouts if indices.keys() >= set(keys)), ())


class Table(NamedTuple):
    name: str
    rows: Iterator[tuple[int, dict[str, str]]]
    tab: str | None = None  # This is its name in a workbook.

    def items(self) -> Items:
        unit = "line" if self.tab is None else "row"
        return ((f"{self.name}, {unit} {number}", cells) for number, cells in self.rows)


class Header:
    """A header tells where each of our columns is, and reads the rows below it."""

    def __init__(self, line: int, cells: list[str], spec: HeaderSpec) -> None:
        self.line = line
        self.cells = cells
        self.spec = spec
        self.width = len(cells)
        self.indices = spec.indices(cells)
        self.required = {key: self.indices[key] for key in spec.layout(cells)}
        # In a column of text, every character counts.
        self.texts = [i for key, i in self.required.items() if key in _TEXT_KEYS]
        if spec.phrases:
            self.texts += [i for i, name in enumerate(cells) if spec.phrases.search(name)]
        after_text = range(min(self.texts, default=self.width), self.width)
        self.unnamed = [i for i in after_text if UNNAMED.fullmatch(cells[i])]

    def by_heading(self, rows: Iterable[NumberedRow]) -> Iterator[tuple[int, dict[str, str]]]:
        """Yields each row's cells by heading. In joined files a header comes again, in any order.

        Blank rows at the end are dropped, but for a lone `""`. Of a run of others, one is kept.
        """
        header = self.cells
        names = _unique_names(header)
        blank = None
        for number, cells in rows:
            is_deliberate = cells == [""] and len(header) == 1
            cells = [cell.strip() for cell in cells]
            if not (any(cells) or is_deliberate):
                blank = blank or (number, dict.fromkeys(names, ""))
                continue
            if cells == header or (header[1:] and self._is_reordered(cells)):
                header = cells
                names = _unique_names(header)
            else:
                if blank:
                    yield blank
                yield number, dict(zip(names, cells + [""] * len(header), strict=False))
            blank = None

    def _is_reordered(self, cells: list[str]) -> bool:
        # Every row is asked, so a cheap search for one heading comes first.
        heading = fold(self.cells[next(iter(self.required.values()))]) or ""
        has_heading = any(len(cell) == len(heading) and fold(cell) == heading for cell in cells)
        return has_heading and [*self.spec.layout(cells)] == [*self.required]


def find_header(name: str, unit: str, rows: Iterable[NumberedRow], spec: HeaderSpec) -> Header:
    """Returns the first row that has every column of a layout. What stands above is a title."""
    others = []
    for number, cells in rows:
        if not spec.layout(cells):
            if "".join(cells).strip():
                others.append((number, cells))
            continue
        names = [fold(cell) for cell in cells]
        if twice := [i for i in spec.indices(cells).values() if names.count(names[i]) > 1]:
            raise InputError(
                f"{name}, {unit} {number}: two columns are named {cells[twice[0]]}; rename one"
            )
        if above := len({line for line, _ in others if line < number}):
            console.print(f"{name}: left out {counted(above, unit)} above the header")
        return Header(number, cells, spec)
    if not others:
        raise InputError(f"{name} is empty; it needs a header and rows")
    # The message names what the likeliest header lacks.
    top = others[0][0]
    number, cells = max(
        others, key=lambda row: (len(spec.indices(row[1])), len(row[1]) if row[0] == top else 0)
    )
    indices = spec.indices(cells)
    layout = max(spec.layouts, key=lambda layout: len(indices.keys() & set(layout)))
    missing = [key for key in layout if key not in indices]
    raise no_such_column(f"{name}, {unit} {number}", cells, spec.columns, missing)


def _unique_names(header: list[str]) -> list[str]:
    """Returns a name for each column, under which none hides another."""
    names: dict[str, None] = {}
    for i, heading in enumerate(header):
        name = heading.strip() or f"Unnamed: {i}"
        names[f"{name} ({i + 1})" if name in names else name] = None
    return list(names)
