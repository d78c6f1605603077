"""This module applies `data.leave_out`, and counts what a reader leaves out for other reasons."""

from collections import Counter
from typing import Any

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import FieldLookup, Fields, Items, as_cell
from focusjax.corpus.words import fold


class LeftOut:
    """Counts what is left out of one file, by its kind and the reason."""

    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str]]()
        self._first: dict[tuple[str, str], str] = {}

    def add(self, place: str, noun: str, reason: str) -> None:
        self._counts[noun, reason] += 1
        self._first.setdefault((noun, reason), place)

    def report(self, file: str) -> None:
        for (noun, reason), count in self._counts.items():
            where = self._first[noun, reason].removeprefix(f"{file}, ")
            console.print(
                f"{file}: left out {counted(count, noun)} {reason} "
                f"({'first at ' if count > 1 else ''}{where})"
            )


def apply_leave_out(name: str, items: Items, setting: str | None) -> Items:
    """Drops the items that `data.leave_out` names, and also such turns within an item."""
    if not setting:
        yield from items
        return
    rules: dict[str, set[str | None]] = {}
    for column, _, values in (rule.partition("=") for rule in setting.split(";")):
        rules.setdefault(column.strip(), set()).update(map(fold, values.split("|")))
    lookup = FieldLookup({column: [column] for column in rules})
    unseen = set(rules)
    dropped = 0

    def stays(fields: Any) -> bool:
        nonlocal dropped
        found = lookup(fields) if isinstance(fields, dict) else {}
        unseen.difference_update(found)
        goes = any(fold(as_cell(value)) in rules[column] for column, value in found.items())
        dropped += goes
        return not goes

    def thinned(fields: Fields) -> Fields:
        lists = {key: value for key, value in fields.items() if isinstance(value, list)}
        return fields | {key: list(filter(stays, values)) for key, values in lists.items()}

    yield from ((place, thinned(fields)) for place, fields in items if stays(fields))
    if unseen:
        raise InputError(f"{name} has no column {min(unseen)}; correct or drop data.leave_out")
    console.print(f"{name}: left out {counted(dropped, 'row')}, for {setting}")
