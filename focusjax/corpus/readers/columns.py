"""This module checks that no field is passed over which the user meant to be read."""

import re
from collections.abc import Collection
from functools import lru_cache

from rapidfuzz.distance import OSA

from focusjax.core.config import Columns, Reading
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import FieldLookup, Fields, alphanumeric, as_cell, listed

_MAX_TYPOS = {"focus": 1, "history_only": 2}  # This many wrong letters still suggest the name.
_IN_PLACE_OF_TEXT = {"tool_calls", "function_call", "refusal", "audio"}
# A field with such a name holds nothing that was said.
_NOT_WORDS = re.compile(
    "photo|image|video|audio|voice|sticker|gif|file|attach|share|media|thumb|call|reason"
    "|react|location|poll|type|status|time|date|edited|speaker|role|from|sender|author|focus"
    r"|conversation|(^|[_ ]|uu)(id|ip|at|name|model)$|(?-i:Id|At)$",
    re.IGNORECASE,
)


class _HeldOutColumns(Columns):
    """These are the names for a split that may lack the training split's labels and marks."""


def for_split(config: Reading, split: str) -> Reading:
    """Returns the settings for a split. Only train must have the fields of labels and marks."""
    if split == "train":
        return config
    return config.model_copy(update={"columns": _HeldOutColumns(**config.columns.model_dump())})


def spellings(name: str | None) -> list[str | None]:
    """Returns the names under which a column is found, in any letter case."""
    if name == "history_only":
        return [name, "history only", "history-only", "historyonly"]
    return [name]


def turn_field_names(columns: Columns) -> dict[str, list[str | None]]:
    """Returns the names to try for each field of a turn: the user's own, and then the usual."""
    history_only = spellings(columns.history_only and "history_only")
    return {
        "speaker": [columns.speaker, "speaker", "role", "from", "sender_name"],
        "text": [columns.text, "text", "content", "value", "parts"],
        "focus": [columns.focus, columns.focus and "focus"],
        "history_only": [columns.history_only, *history_only],
    }


def has_no_words(fields: Fields, speaker: object) -> bool:
    """Tells whether a turn without a text is a photo, a call or the like, with no other words."""
    if not _IN_PLACE_OF_TEXT.isdisjoint(fields):
        return True
    return len(fields) > 1 and not any(
        isinstance(value, str | list | dict)
        and value != speaker
        and any(map(str.isalpha, str(value)))
        and not _NOT_WORDS.search(field)
        for field, value in fields.items()
    )


class FieldNameCheck:
    """It watches every item, to refuse a misspelt field and a setting that names no field."""

    def __init__(self, columns: Columns, are_sparse: bool = False) -> None:
        """Fields `are_sparse` where an item has only those that hold something, as in JSON."""
        names = columns.model_dump(exclude_none=True)
        optional = _MAX_TYPOS.keys() if are_sparse and isinstance(columns, _HeldOutColumns) else ()
        self._unused = {k: name for k, name in names.items() if name != k and k not in optional}
        self._lookup = FieldLookup({key: [name] for key, name in self._unused.items()})
        self._default_keys = [key for key in _MAX_TYPOS if names.get(key) == key]
        self._misspelt = lru_cache(maxsize=256)(self._find_misspelt)
        self.found_names = set[str]()

    def check(self, place: str, fields: Fields) -> None:
        self.found_names.update(fields)
        for field, key in self._misspelt(tuple(fields)):
            if as_cell(fields[field]):
                raise InputError(
                    f"{place}: {field} looks like a misspelt {key}; "
                    f"correct it, or ignore it with data.columns.{key}=null"
                )
        if self._unused:
            for key, value in self._lookup(fields).items():
                if key in self._unused and (value is not None or "." not in self._unused[key]):
                    del self._unused[key]

    def refuse_unused(self, file: str, keys: Collection[str] = Columns.model_fields) -> None:
        for key in filter(self._unused.__contains__, keys):
            raise InputError(
                f"{file}: no column {self._unused[key]} among {listed(sorted(self.found_names))}; "
                f"name yours with data.columns.{key}=NAME, or give data.columns.{key}={key}"
            )

    def _find_misspelt(self, fields: tuple[str, ...]) -> list[tuple[str, str]]:
        return [
            (field, key)
            for field in fields
            for key in self._default_keys
            if is_misspelt(field, key, _MAX_TYPOS[key])
        ]


def is_misspelt(field: str, name: str, typos: int) -> bool:
    """Tells whether a field is a few typos from a name. `focus2` and `locus` are other names."""
    found, meant = alphanumeric(field), alphanumeric(name)
    return found.isalpha() and found[0] == meant[0] and 0 < OSA.distance(found, meant) <= typos
