"""CSV and TSV files, and the ways in which their commas and quotes go wrong."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from focusjax.core.errors import InputError
from focusjax.corpus.readers.cells import (
    HEADER_LINES,
    UNNAMED,
    Cells,
    HeadedRows,
    Wanted,
    find_header,
    under_header,
)
from focusjax.corpus.readers.lines import MAX_LINE, read_lines, read_pieces
from focusjax.corpus.words import fold

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for one column, in which a comma is only text
# Under the header of a Markdown table, or after a table that was copied as a block of code.
_RULE = re.compile(r"(\|(?: ?:?-+:? ?\|)+|```)\s*")
_SENTENCE_END = re.compile(r"[.!?。！？][\"'”’」)]?\s*\Z")
_ABBREVIATION = re.compile(r"(\.\w|\betc)\.\Z")
_SHORT_LABEL = re.compile(r"[A-Z]\S*")  # such as Misc.
_THOUSANDS = re.compile(r"\d,\d{3}(?!\d)")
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
        self._said = wanted.said(self.header)
        self._required = {places[key] for key in wanted.layout(self.header)}
        after_text = range(min(self._said, default=len(self.header)), len(self.header))
        self._unnamed = [at for at in after_text if UNNAMED.fullmatch(self.header[at])]
        self._speakers = set[str | None]()
        self._stray_quotes: InputError | None = None
        self._has_sound_quotes = False

    def rows(self) -> Iterator[Cells]:
        line, width = self._line + 1, len(self.header)
        earlier = _EarlierRows(self._places, width)
        last: Cells | None = None
        try:
            for lines, cells in self._split(self._delimiter != "\t" or self._is_quoted()):
                self._check_quotes(line, lines, cells)
                self._check_width(line, lines, cells)
                if (cells or width == 1) and not _RULE.fullmatch(lines[0]):
                    if last:
                        earlier.add(last[1])
                    yield (last := (line, cells))
                line += len(lines)
        except csv.Error as error:
            cause = str(error).replace(f"'{_NO_DELIMITER}'", "the line's end")
            if cause == "unexpected end of data":
                cause = "a quote never closes, or the file is cut short"
            raise InputError(f"{self._path}, line {line}: {cause}; {_CLOSE_QUOTES}") from None
        if self._stray_quotes and not self._has_sound_quotes:
            raise self._stray_quotes
        if last and earlier.would_go_on(last[1]) and not self._ends_its_last_line():
            raise InputError(
                f"{self._path}, line {last[0]}: the file seems to be cut short within this row; "
                "copy it again, or if the row is whole, end it with a line break"
            )

    def _ends_its_last_line(self) -> bool:
        return deque(read_pieces(self._path, self._encoding), maxlen=1)[0].endswith("\n")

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
        least = self._needed if self._needed > 1 else len(self.header)
        return len(lines) > 1 and least > 1 and min(widths) >= least

    def _check_quotes(self, line: int, lines: list[str], cells: list[str]) -> None:
        """A stray quote may be closed by another, rows later, and the file is still valid CSV."""

        def cell(row: list[str], key: str) -> str | None:
            is_row = key in self._places and len(row) >= max(self._needed, self._places[key] + 1)
            return fold(row[self._places[key]]) if is_row else None

        self._speakers.add(cell(cells, "speaker"))
        are_rows = bool(lines[1:]) and self._are_rows(lines)
        if not (are_rows or self._has_sound_quotes):  # whoever quotes these knows the rules
            self._has_sound_quotes = any(self._delimiter in text or "\n" in text for text in cells)
        if not lines[1:]:
            return
        between = re.escape(self._delimiter) + ("" if self._is_spaced else "(?! )")
        inner = [re.split(between, text) for text in lines[1:]]
        name = cell(cells, "conversation")
        error = InputError(
            f"{self._path}, line {line}: a quote closes only on line {line + len(inner)}, after "
            f"what look like rows; {_CLOSE_QUOTES}, or if they are one text, put it on one line"
        )
        if any(
            (cell(row, "speaker") and cell(row, "speaker") in self._speakers)
            or (are_rows and name and cell(row, "conversation") == name)
            for row in inner
        ):
            raise error
        if are_rows and self._said:
            self._stray_quotes = self._stray_quotes or error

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
        if self._delimiter in ",;" and len(cells) > self._needed:
            for at in self._said:
                if at + 1 < len(cells) and self._is_cut(lines[-1], cells, at):
                    raise InputError(
                        f"{self._path}, line {line}: {self.header[at]} seems to be cut before "
                        f"{cells[at + 1][:40]!r}; {remedy}, or around it if it does end there"
                    )

    def _is_cut(self, line: str, cells: list[str], at: int) -> bool:
        """Whether the cell after the one at `at` reads as the rest of it."""
        text, rest = cells[at : at + 2]
        is_spaced = f"{text}{self._delimiter} {rest}" in line
        if not (text and rest and (is_spaced or f"{text}{self._delimiter}{rest}" in line)):
            return False
        has_ended = _SENTENCE_END.search(text[-3:]) and not _ABBREVIATION.search(text[-5:])
        rest_ends = _SENTENCE_END.search(rest[-3:])
        all_are_spaced = self._is_spaced or (at > 0 and f"{self._delimiter} {text}" in line)
        if is_spaced and not all_are_spaced:
            return bool(rest_ends or not has_ended)
        if has_ended:
            return False
        is_number = bool(_THOUSANDS.match(f"{text[-1]}{self._delimiter}{rest[:4]}"))
        if len(cells) < len(self.header):  # a program writes every cell of a row
            return is_number or bool(rest_ends)
        if at + 1 in {self._places.get("focus"), *self._said} - self._required:
            return is_number or bool(rest_ends and not _SHORT_LABEL.fullmatch(rest))
        return is_number and at not in self._required and not rest.isdigit()


class _EarlierRows:
    """What the rows before the last have in common, which tells whether the last is whole."""

    def __init__(self, places: dict[str, int], width: int) -> None:
        self._width = width
        self._ends_in_name = width - 1 in (places.get("focus"), places.get("speaker"))
        self._widths, self._names = Counter[int](), set[str]()

    def add(self, cells: list[str]) -> None:
        self._widths[len(cells)] += 1
        if self._ends_in_name:
            self._names.add(cells[-1].strip())

    def would_go_on(self, cells: list[str]) -> bool:
        last = cells[-1].strip() if cells else ""
        if len(cells) < self._width:
            are_whole = self._widths[self._width] == self._widths.total() > 1
            return are_whole and any(cells) and not _SENTENCE_END.search(last[-3:])
        is_new = bool(last) and last not in self._names
        return is_new and any(re.match(rf"{re.escape(last)}[^\W\d_]", n) for n in self._names)
