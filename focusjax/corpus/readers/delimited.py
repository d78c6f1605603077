"""CSV and TSV files, and the ways in which their commas and quotes go wrong."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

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
from focusjax.corpus.readers.lines import MAX_LINE, read_lines
from focusjax.corpus.words import fold

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for one column, in which a comma is only text
_TEXTS = "text", "post", "response"
_UNNAMED = re.compile(r"\s*|Unnamed: \d+")  # the second is pandas'
_RULE = re.compile(r"\|(?: ?:?-+:? ?\|)+\s*")  # under the header of a Markdown table
_CLOSE_QUOTES = 'close each quote, and write a quote within a text as ""'


def _cells(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE + 1))
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def is_table(lines: Sequence[str], wanted: Wanted) -> bool:
    """It has our header, or someone else's above rows that are as wide."""
    if any(wanted.layout(_cells(line, own)) for line in lines for own in _DELIMITERS):
        return True
    widths = ({len(_cells(line, own)) for line in lines[:5]} for own in _DELIMITERS)
    is_header = len(lines) > 1 and not re.search(r"[:：?!]|\.\s*$", lines[0])
    return is_header and any(len(own) == 1 and own != {1} for own in widths)


def read_table(path: Path, encoding: str, wanted: Wanted) -> HeadedRows:
    file = _File(path, encoding, wanted)
    return HeadedRows(str(path), "line", under_header(file.header, file.rows(), wanted))


class _File:
    def __init__(self, path: Path, encoding: str, wanted: Wanted) -> None:
        self._path, self._encoding = path, encoding
        top = list(islice(read_lines(path, encoding), HEADER_LINES))
        ways = ((n, _cells(text, own)) for n, text in enumerate(top, 1) for own in _DELIMITERS)
        self._line, self.header = find_header(str(path), "line", ways, wanted)
        text = top[self._line - 1]
        fitting = next(own for own in _DELIMITERS if _cells(text, own) == self.header)
        self._delimiter = fitting if self.header[1:] else _NO_DELIMITER
        self._is_spaced = f"{self._delimiter} " in text
        self._places = places = wanted.places(self.header)
        self._needed = 1 + max(places[key] for key in wanted.layout(self.header))
        self._texts = [places[key] for key in _TEXTS if key in places]
        after_text = range(min(self._texts, default=len(self.header)), len(self.header))
        self._unnamed = [at for at in after_text if _UNNAMED.fullmatch(self.header[at])]
        self._speakers, self._doubts = set[str | None](), set[str]()

    def rows(self) -> Iterator[Cells]:
        line, width = self._line + 1, len(self.header)
        try:
            for lines, cells in self._split(self._delimiter != "\t" or self._is_quoted()):
                self._check_quotes(line, lines, cells)
                self._check_width(line, lines, cells)
                if (cells or width == 1) and not _RULE.fullmatch(lines[0]):
                    yield line, cells
                line += len(lines)
        except csv.Error as error:
            cause = str(error).replace(f"'{_NO_DELIMITER}'", "the line's end")
            raise InputError(f"{self._path}, line {line}: {cause}; {_CLOSE_QUOTES}") from None

    def _split(self, quoted: bool) -> Iterator[tuple[list[str], list[str]]]:
        """Each row's lines and cells."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for line in islice(read_lines(self._path, self._encoding), self._line, None):
                taken.append(line)
                yield line

        for cells in csv.reader(
            lines(),
            delimiter=self._delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        ):
            yield taken, cells
            taken = []

    def _is_quoted(self) -> bool:
        """A spreadsheet quotes its TSV. In a script's, a quote is only text, and may not close."""
        try:
            return not any(self._are_rows(lines) for lines, _ in self._split(quoted=True))
        except csv.Error:
            return False

    def _are_rows(self, lines: list[str]) -> bool:
        """Each line of one quoted row would do as a row. In a text, a space follows a comma."""
        between = re.escape(self._delimiter) + ("" if self._delimiter == "\t" else "(?! )")
        widths = (1 + len(re.findall(between, line)) for line in lines if line.strip())
        return len(lines) > 1 and self._needed > 1 and min(widths) >= self._needed

    def _check_quotes(self, line: int, lines: list[str], cells: list[str]) -> None:
        """A stray quote may be closed by another, rows later, and the file is still valid CSV."""

        def cell(own: list[str], key: str) -> str | None:
            is_row = key in self._places and len(own) >= self._needed
            return fold(own[self._places[key]]) if is_row else None

        self._speakers.add(cell(cells, "speaker"))
        if not lines[1:]:
            return
        between = re.escape(self._delimiter) + ("" if self._is_spaced else "(?! )")
        inner = [re.split(between, own) for own in lines[1:]]
        name, are_rows = cell(cells, "conversation"), self._are_rows(lines)
        cause = f"a quote closes only on line {line + len(inner)}, after what look like rows"
        if any(
            (cell(own, "speaker") and cell(own, "speaker") in self._speakers)
            or (are_rows and name and cell(own, "conversation") == name)
            for own in inner
        ):
            raise InputError(f"{self._path}, line {line}: {cause}; {_CLOSE_QUOTES}")
        if are_rows:
            self._doubt(line, cause, f"if they are, {_CLOSE_QUOTES}")

    def _check_width(self, line: int, lines: list[str], cells: list[str]) -> None:
        """A text that holds the delimiter and has no quotes runs over into the next columns."""
        width, remedy = len(self.header), f"put quotes around a text that holds {self._delimiter!r}"
        if "".join(cells[width:]).strip():
            raise InputError(
                f"{self._path}, line {line}: {len(cells)} cells under {width} columns; {remedy}"
            )
        for at in self._unnamed:
            if text := "".join(cells[at : at + 1]).strip():
                raise InputError(
                    f"{self._path}, line {line}: {text[:40]!r} is under a column without a name; "
                    f"{remedy}, or name that column"
                )
        if self._delimiter in ",;" and not self._is_spaced:
            for at in self._texts:
                both = cells[at : at + 2]
                if len(both) == 2 and all(both) and f"{self._delimiter} ".join(both) in lines[0]:
                    self._doubt(line, f"the text seems to be cut before {both[1][:40]!r}", remedy)

    def _doubt(self, line: int, cause: str, remedy: str) -> None:
        if remedy not in self._doubts:
            console.print(f"{self._path}, line {line}: {cause}; {remedy}")
        self._doubts.add(remedy)
