"""Checks that no field is passed over which the user meant to be read."""

import re
from collections.abc import Collection
from functools import lru_cache

from rapidfuzz.distance import OSA

from focusjax.core.config import Columns, Reading
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Fields, Naming, as_cell, letters_of, listed

_SLIPS = {"focus": 1, "history_only": 2}  # how many wrong letters still suggest the name
_IN_PLACE_OF_TEXT = {"tool_calls", "function_call", "refusal", "audio"}
# A field with such a name holds nothing that was said.
_NOT_WORDS = re.compile(
    "photo|image|video|audio|voice|sticker|gif|file|attach|share|media|thumb|call|reason"
    "|react|location|poll|type|status|time|date|edited|speaker|role|from|sender|author|focus"
    r"|conversation|(^|[_ ]|uu)(id|ip|at|name|model)$|(?-i:Id|At)$",
    re.IGNORECASE,
)


class _HeldOutColumns(Columns):
    """The names for a split that may have no label and no mark, though the training split has."""


def for_split(config: Reading, split: str) -> Reading:
    """Only the training split must have the fields that are named for labels and marks."""
    if split == "train":
        return config
    return config.model_copy(update={"columns": _HeldOutColumns(**config.columns.model_dump())})


def spellings(name: str | None) -> list[str | None]:
    """The names under which a column is found, in any letter case."""
    if name == "history_only":
        return [name, "history only", "history-only", "historyonly"]
    return [name]


def has_no_words(fields: Fields, speaker: object) -> bool:
    """Whether a turn without a text is a photo, a call or the like, with no words elsewhere."""
    if not _IN_PLACE_OF_TEXT.isdisjoint(fields):
        return True
    return len(fields) > 1 and not any(
        isinstance(value, str | list | dict)
        and value != speaker
        and any(map(str.isalpha, str(value)))
        and not _NOT_WORDS.search(field)
        for field, value in fields.items()
    )


class FieldNames:
    """Sees the fields of every item, to refuse a misspelt name and a key that names no field."""

    def __init__(self, columns: Columns, are_sparse: bool = False) -> None:
        """Fields `are_sparse` where an item has only those that hold something, as in JSON."""
        names = columns.model_dump(exclude_none=True)
        optional = _SLIPS.keys() if are_sparse and isinstance(columns, _HeldOutColumns) else ()
        self._unused = {k: name for k, name in names.items() if name != k and k not in optional}
        self._naming = Naming({key: [name] for key, name in self._unused.items()})
        self._usual = [key for key in _SLIPS if names.get(key) == key]
        self._misspelt = lru_cache(maxsize=256)(self._find_misspelt)
        self.seen = set[str]()

    def see(self, place: str, fields: Fields) -> None:
        self.seen.update(fields)
        for field, key in self._misspelt(tuple(fields)):
            if as_cell(fields[field]):
                raise InputError(
                    f"{place}: {field} looks like a misspelt {key}; "
                    f"correct it, or ignore it with data.columns.{key}=null"
                )
        if self._unused:
            for key, value in self._naming(fields).items():
                if key in self._unused and (value is not None or "." not in self._unused[key]):
                    del self._unused[key]

    def refuse_unused(self, file: str, keys: Collection[str] = Columns.model_fields) -> None:
        for key in filter(self._unused.__contains__, keys):
            raise InputError(
                f"{file}: no column {self._unused[key]} among {listed(sorted(self.seen))}; "
                f"name yours with data.columns.{key}=NAME, or give data.columns.{key}={key}"
            )

    def _find_misspelt(self, fields: tuple[str, ...]) -> list[tuple[str, str]]:
        return [
            (field, key)
            for field in fields
            for key in self._usual
            if is_misspelt(field, key, _SLIPS[key])
        ]


def is_misspelt(field: str, name: str, slips: int) -> bool:
    """`focus2` and `locus` are other names."""
    found, meant = letters_of(field), letters_of(name)
    return found.isalpha() and found[0] == meant[0] and 0 < OSA.distance(found, meant) <= slips
