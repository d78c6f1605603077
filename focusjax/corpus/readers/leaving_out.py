"""`data.leave_out`: rows, records and turns that are dropped for the value of a field."""

from typing import Any

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Fields, Items, Naming, as_cell
from focusjax.corpus.words import fold


def kept(name: str, items: Items, setting: str | None) -> Items:
    return _kept(name, items, setting) if setting else items


def _kept(name: str, items: Items, setting: str) -> Items:
    rules: dict[str, set[str | None]] = {}
    for column, _, values in (rule.partition("=") for rule in setting.split(";")):
        rules.setdefault(column.strip(), set()).update(map(fold, values.split("|")))
    naming, unseen, dropped = Naming({column: [column] for column in rules}), set(rules), 0

    def stays(fields: Any) -> bool:
        nonlocal dropped
        found = naming(fields) if isinstance(fields, dict) else {}
        unseen.difference_update(found)
        goes = any(fold(as_cell(value)) in rules[column] for column, value in found.items())
        dropped += goes
        return not goes

    def thinned(fields: Fields) -> Fields:
        lists = {key: own for key, own in fields.items() if isinstance(own, list)}
        return fields | {key: list(filter(stays, own)) for key, own in lists.items()}

    yield from ((place, thinned(fields)) for place, fields in items if stays(fields))
    if unseen:
        raise InputError(f"{name} has no column {min(unseen)}; correct or drop data.leave_out")
    console.print(f"{name}: left out {counted(dropped, 'row')}, for {setting}")
