"""Rows of cells under a header, as a CSV file or a workbook's sheet has them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items, no_such_column
from focusjax.corpus.words import fold

HEADER_LINES = 50  # how far down the header may stand

UNNAMED = re.compile(r"\s*|Unnamed: \d+")  # the second is pandas' name for such a column
_SAID = "text", "post", "response"

Cells = tuple[int, list[str]]  # with their line


class Wanted(NamedTuple):
    columns: Mapping[str, str]  # the user's name for each of our keys
    layouts: Sequence[Sequence[str]]  # a header has every key of one
    phrases: re.Pattern[str] | None = None  # finds the headings of further columns of words
    refuses_struck: bool = True  # a text that is struck out in a workbook

    def places(self, cells: Sequence[str]) -> dict[str, int]:
        names = [fold(cell) for cell in cells]
        return {key: names.index(fold(n)) for key, n in self.columns.items() if fold(n) in names}

    def layout(self, cells: Sequence[str]) -> Sequence[str]:
        """Empty, unless the cells are a header."""
        places = self.places(cells)
        return next((own for own in self.layouts if places.keys() >= set(own)), ())

    def said(self, header: Sequence[str]) -> list[int]:
        """The columns that hold words, of which every character counts."""
        places = self.places(header)
        texts = [places[key] for key in self.layout(header) if key in _SAID]
        phrases = [
            at for at, name in enumerate(header) if self.phrases and self.phrases.search(name)
        ]
        return texts + phrases


class HeadedRows(NamedTuple):
    name: str
    unit: str  # "line" or "row"
    rows: Iterator[tuple[int, dict[str, str]]]
    tab: str | None = None  # its name in a workbook

    def items(self) -> Items:
        return ((f"{self.name}, {self.unit} {number}", cells) for number, cells in self.rows)


def find_header(name: str, unit: str, candidates: Iterable[Cells], wanted: Wanted) -> Cells:
    """The first that has every column of a layout. What stands above it is a title."""
    others = []
    for number, cells in candidates:
        if not wanted.layout(cells):
            if "".join(cells).strip():
                others.append((number, cells))
            continue
        names = [fold(cell) for cell in cells]
        if twice := [at for at in wanted.places(cells).values() if names.count(names[at]) > 1]:
            raise InputError(
                f"{name}, {unit} {number}: two columns are named {cells[twice[0]]}; rename one"
            )
        if above := len({line for line, _ in others if line < number}):
            console.print(f"{name}: left out {counted(above, unit)} above the header")
        return number, cells
    if not others:
        raise InputError(f"{name} is empty; it needs a header and rows")
    first = others[0][0]
    number, cells = max(
        others, key=lambda own: (len(wanted.places(own[1])), len(own[1]) * (own[0] == first))
    )
    places = wanted.places(cells)
    layout = max(wanted.layouts, key=lambda layout: len(places.keys() & set(layout)))
    missing = [key for key in layout if key not in places]
    raise no_such_column(f"{name}, {unit} {number}", cells, wanted.columns, missing)


def under_header(
    header: list[str], rows: Iterable[Cells], wanted: Wanted
) -> Iterator[tuple[int, dict[str, str]]]:
    """Where files were joined, a header comes again, and its columns may have moved.

    Blank rows at the end are dropped, but for a lone `""`. Of a run of others, the first is kept.
    """
    layout, blank = wanted.layout(header), None
    names = _distinct(header)
    mark = fold(wanted.columns[layout[0]]) or ""
    for number, cells in rows:
        is_deliberate = cells == [""] and len(header) == 1
        cells = [cell.strip() for cell in cells]
        if not (any(cells) or is_deliberate):
            blank = blank or (number, dict.fromkeys(names, ""))
        elif cells == header or (
            header[1:]
            and any(len(cell) == len(mark) and fold(cell) == mark for cell in cells)
            and wanted.layout(cells) == layout
        ):
            header, blank = cells, None
            names = _distinct(header)
        else:
            if blank:
                yield blank
            cells, blank = cells + [""] * (len(header) - len(cells)), None
            yield number, dict(zip(names, cells, strict=False))


def _distinct(header: list[str]) -> list[str]:
    """Names under which no column hides another."""
    names: dict[str, None] = {}
    for at, heading in enumerate(header):
        name = heading.strip() or f"Unnamed: {at}"
        names[f"{name} ({at + 1})" if name in names else name] = None
    return list(names)
