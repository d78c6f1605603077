"""This module reads CSV and TSV files, and catches commas and quotes that went wrong."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from focusjax.core.errors import InputError
from focusjax.corpus.readers.cells import (
    HEADER_LINES,
    Header,
    HeaderSpec,
    NumberedRow,
    Table,
    find_header,
)
from focusjax.corpus.readers.lines import MAX_LINE, read_lines, read_pieces
from focusjax.corpus.words import fold

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # In a file of one column, a comma is only text.
# This stands under the header of a Markdown table, or after a table copied as a block of code.
_RULE = re.compile(r"(\|(?: ?:?-+:? ?\|)+|```)\s*")
_SENTENCE_END = re.compile(r"[.!?。！？][\"'”’」)]?\s*\Z")
_ABBREVIATION = re.compile(r"(\.\w|\betc)\.\Z")
_SHORT_LABEL = re.compile(r"[A-Z]\S*")  # "Misc." is one.
_THOUSANDS = re.compile(r"\d,\d{3}(?!\d)")
_CLOSE_QUOTES = 'close each quote, and write a quote within a text as ""'


def _splits(line: str) -> list[list[str]]:
    """Returns the line's cells under each delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE + 1))
    return [next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in _DELIMITERS]


def is_table(lines: Sequence[str], spec: HeaderSpec) -> bool:
    """Tells whether the lines have our header, or another above rows that are as wide."""
    if any(spec.layout(cells) for line in lines for cells in _splits(line)):
        return True
    widths = (set(map(len, rows)) for rows in zip(*map(_splits, lines[:5]), strict=True))
    is_header = len(lines) > 1 and not re.search(r"[:：?!]|\.\s*$", lines[0])
    return is_header and any(len(found) == 1 and found != {1} for found in widths)


def read_table(path: Path, encoding: str, spec: HeaderSpec) -> Table:
    reader = _Reader(path, encoding, spec)
    return Table(str(path), reader.header.by_heading(reader.rows()))


class _Reader:
    def __init__(self, path: Path, encoding: str, spec: HeaderSpec) -> None:
        self._path = path
        self._encoding = encoding
        top = list(islice(read_lines(path, encoding), HEADER_LINES))
        candidates = ((n, cells) for n, text in enumerate(top, 1) for cells in _splits(text))
        self.header = header = find_header(str(path), "line", candidates, spec)
        text = top[header.line - 1]
        fitting = _DELIMITERS[_splits(text).index(header.cells)]
        self._delimiter = fitting if header.width > 1 else _NO_DELIMITER
        self._is_spaced = f"{self._delimiter} " in text
        self._min_width = 1 + max(header.required.values())
        self._speakers = set[str | None]()
        self._stray_quotes: InputError | None = None
        self._has_sound_quotes = False

    def rows(self) -> Iterator[NumberedRow]:
        line = self.header.line + 1
        earlier = _EarlierRows(self.header)
        last: NumberedRow | None = None
        try:
            for lines, cells in self._split(self._delimiter != "\t" or self._is_quoted()):
                self._check_quotes(line, lines, cells)
                self._check_width(line, lines, cells)
                if (cells or self.header.width == 1) and not _RULE.fullmatch(lines[0]):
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
        if last and earlier.suggest_cut(last[1]) and not self._ends_its_last_line():
            raise InputError(
                f"{self._path}, line {last[0]}: the file seems to be cut short within this row; "
                "copy it again, or if the row is whole, end it with a line break"
            )

    def _ends_its_last_line(self) -> bool:
        return deque(read_pieces(self._path, self._encoding), maxlen=1)[0].endswith("\n")

    def _split(self, quoted: bool) -> Iterator[tuple[list[str], list[str]]]:
        """Yields each row's lines and cells."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for line in islice(read_lines(self._path, self._encoding), self.header.line, None):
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
        """Tells whether a TSV quotes its cells. A script leaves quotes as mere text."""
        try:
            return not any(self._are_rows(lines) for lines, _ in self._split(quoted=True))
        except csv.Error:
            return False

    def _are_rows(self, lines: list[str]) -> bool:
        """Tells whether each line of a quoted row would do as a row. ", " is only text."""
        between = re.escape(self._delimiter) + ("" if self._delimiter == "\t" else "(?! )")
        widths = (1 + len(re.findall(between, line)) for line in lines if line.strip())
        least = self._min_width if self._min_width > 1 else self.header.width
        return len(lines) > 1 and least > 1 and min(widths) >= least

    def _check_quotes(self, line: int, lines: list[str], cells: list[str]) -> None:
        """Catches a stray quote that another closes rows later, which is still valid CSV."""

        def cell(row: list[str], key: str) -> str | None:
            column = self.header.indices.get(key, len(row))
            return fold(row[column]) if len(row) >= max(self._min_width, column + 1) else None

        self._speakers.add(cell(cells, "speaker"))
        are_rows = bool(lines[1:]) and self._are_rows(lines)
        if not (are_rows or self._has_sound_quotes):  # Whoever quotes such cells knows the rules.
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
        if are_rows and self.header.texts:
            self._stray_quotes = self._stray_quotes or error

    def _check_width(self, line: int, lines: list[str], cells: list[str]) -> None:
        """Catches a text that holds the delimiter, has no quotes, and so runs over."""
        width = self.header.width
        remedy = f"put quotes around a text that holds {self._delimiter!r}"
        if "".join(cells[width:]).strip():
            raise InputError(
                f"{self._path}, line {line}: {len(cells)} cells under {width} columns; {remedy}"
            )
        for column in self.header.unnamed:
            if text := "".join(cells[column : column + 1]).strip():
                raise InputError(
                    f"{self._path}, line {line}: {text[:40]!r} is under a column without a name; "
                    f"{remedy}, or name that column"
                )
        if self._delimiter in ",;" and len(cells) > self._min_width:
            for column in self.header.texts:
                if column + 1 < len(cells) and self._is_cut(lines[-1], cells, column):
                    heading = self.header.cells[column]
                    raise InputError(
                        f"{self._path}, line {line}: {heading} seems to be cut before "
                        f"{cells[column + 1][:40]!r}; {remedy}, or around it if it does end there"
                    )

    def _is_cut(self, line: str, cells: list[str], column: int) -> bool:
        """Tells whether the cell after the one in `column` reads as the rest of it."""
        text, rest = cells[column : column + 2]
        is_spaced = f"{text}{self._delimiter} {rest}" in line
        if not (text and rest and (is_spaced or f"{text}{self._delimiter}{rest}" in line)):
            return False
        has_ended = _SENTENCE_END.search(text[-3:]) and not _ABBREVIATION.search(text[-5:])
        rest_ends = _SENTENCE_END.search(rest[-3:])
        all_are_spaced = self._is_spaced or (column > 0 and f"{self._delimiter} {text}" in line)
        if is_spaced and not all_are_spaced:
            return bool(rest_ends or not has_ended)
        if has_ended:
            return False
        is_number = bool(_THOUSANDS.match(f"{text[-1]}{self._delimiter}{rest[:4]}"))
        if len(cells) < self.header.width:  # A program writes every cell of a row.
            return is_number or bool(rest_ends)
        required = set(self.header.required.values())
        if column + 1 in {self.header.indices.get("focus"), *self.header.texts} - required:
            return is_number or bool(rest_ends and not _SHORT_LABEL.fullmatch(rest))
        return is_number and column not in required and not rest.isdigit()


class _EarlierRows:
    """What the rows before the last have in common tells whether the last is whole."""

    def __init__(self, header: Header) -> None:
        self._width = header.width
        self._ends_in_name = header.width - 1 in map(header.indices.get, ("focus", "speaker"))
        self._widths = Counter[int]()
        self._names = set[str]()

    def add(self, cells: list[str]) -> None:
        self._widths[len(cells)] += 1
        if self._ends_in_name:
            self._names.add(cells[-1].strip())

    def suggest_cut(self, cells: list[str]) -> bool:
        last = cells[-1].strip() if cells else ""
        if len(cells) < self._width:
            are_whole = self._widths[self._width] == self._widths.total() > 1
            return are_whole and any(cells) and not _SENTENCE_END.search(last[-3:])
        is_new = bool(last) and last not in self._names
        return is_new and any(re.match(rf"{re.escape(last)}[^\W\d_]", n) for n in self._names)
