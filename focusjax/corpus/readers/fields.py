"""An item is what a row, a JSON object or a transcript holds, under the user's own names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from focusjax.core.errors import InputError
from focusjax.corpus.records import Record
from focusjax.corpus.words import fold

Fields = dict[str, Any]
# Each item or record comes with its place, such as "talks.csv, line 7".
Items = Iterator[tuple[str, Fields]]
PlacedRecords = Iterator[tuple[str, Record]]

_MISSING = {"None", "nan", "NaT", "<NA>"}  # Python, NumPy and pandas print a missing value so.
EXACT_LIMIT = 1e15  # A spreadsheet keeps 15 digits of a number.
_FORMULA_ERROR = re.compile(r"#(NAME\?|N/A|(REF|VALUE|NUM|NULL|DIV/0|SPILL|CALC|ERROR)!)")
_LONG_NUMBER = re.compile(r"\d([.,]\d+)?E\+1[1-9]")


def relative_place(place: str, other: str) -> str:
    """Returns the place `other`, without its file if that is the file of `place`."""
    file, _, rest = other.rpartition(", ")
    return rest if place.startswith(f"{file}, ") else other


def peek(items: Items, count: int) -> tuple[list[Fields], Items]:
    """Returns the fields of the first items, and all the items again."""
    first = list(islice(items, count))
    return [fields for _, fields in first], chain(first, items)


def to_json_value(value: Any) -> Any:
    """Converts the values of NumPy, pandas and pyarrow to those that JSON would hold."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_json_value(inner) for key, inner in value.items()}
    if isinstance(value := value.tolist() if hasattr(value, "tolist") else value, list | tuple):
        return list(map(to_json_value, value))
    if isinstance(value, float) and value.is_integer():  # Integers with gaps are stored as floats.
        return int(value) if abs(value) < EXACT_LIMIT else f"{value:.15E}"
    return value if isinstance(value, str) or str(value) not in _MISSING else None


def as_cell(value: Any) -> str:
    if isinstance(value, timedelta):  # It is written as a spreadsheet shows it.
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return "" if (value := to_json_value(value)) is None else str(value).strip()


def refuse_if_mangled(place: str, column: str, cell: str, is_label: bool = False) -> None:
    """Refuses what a spreadsheet has put in the place of a text. `#N/A` is a missing label."""
    if _FORMULA_ERROR.fullmatch(cell) and not (is_label and cell == "#N/A"):
        fault = "a formula's error"
    elif _LONG_NUMBER.fullmatch(cell):
        fault = "a long number that was rounded"
    else:
        return
    raise InputError(f"{place}: {column} is {cell}, {fault}; type it again as text, or remove it")


def alphanumeric(name: str) -> str:
    """Keeps only letters and digits, so `Sent at`, `sent_at` and `sentAt` give `sentat`."""
    return "".join(filter(str.isalnum, fold(name) or ""))


def listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:20]).strip()


def no_such_column(
    place: str, found: Sequence[str], columns: Mapping[str, str], keys: Sequence[str]
) -> InputError:
    missing = " or ".join(columns[key] for key in keys)
    remedy = " ".join(f"data.columns.{key}=NAME" for key in keys)
    if {"conversation", "speaker", "text"} <= set(keys):
        remedy += ", or for pairs with data.columns.post=NAME data.columns.response=NAME"
    return InputError(
        f"{place}: no column {missing} among {listed(found)}; name yours with {remedy}"
    )


class FieldLookup:
    """Finds an item's fields, in any letter case. `author.name` is a field within a field."""

    def __init__(self, names: Mapping[str, Sequence[str | None]]) -> None:
        """`names` holds, for each of our keys, the names to try in turn."""
        self._names = [
            (key, name) for key, options in names.items() for name in filter(None, options)
        ]
        self._paths = lru_cache(maxsize=256)(self._find)

    def __call__(self, fields: Fields) -> Fields:
        """Returns the values by our keys. A null yields to the next name, as datasets pad items."""
        found: Fields = {}
        for key, field, inner in self._paths(tuple(fields)):
            if found.get(key) is None:
                value = fields[field]
                for step in inner:
                    value = value.get(step) if isinstance(value, dict) else None
                found[key] = value
        return found

    def _find(self, fields: tuple[str, ...]) -> list[tuple[str, str, list[str]]]:
        known = {fold(field): field for field in reversed(fields)}
        paths = []
        for key, name in self._names:
            outer, *inner = [name] if fold(name) in known else name.split(".")
            if fold(outer) in known:
                paths.append((key, outer if outer in fields else known[fold(outer)], inner))
        return paths
