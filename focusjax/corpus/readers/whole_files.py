"""A file whose rows or turns name no conversation is one conversation, under the file's name."""

import re
from collections.abc import Iterator
from itertools import chain, groupby, islice
from pathlib import Path

from focusjax.core.config import Columns
from focusjax.core.errors import InputError
from focusjax.corpus.readers.columns import turn_field_names
from focusjax.corpus.readers.fields import FieldLookup, Fields, Items, as_cell
from focusjax.corpus.readers.lines import suffix_of

LAYOUT = "speaker", "text"

_SAMPLED_ROWS = 5000
_GROUPING = re.compile(
    r"(?i)conv|dialog|session|chat|thread|ticket|case|visit|call|hearing|meeting|interview"
    r"|episode|transcript|channel|room|file|^(?:\w?id|d?no)$|对话|会话|對話"
)
_WITHIN_A_CONVERSATION = re.compile(r"(?i)turn|round|exchange|page|line|minute")
_DATE = re.compile(r"\d[:/]\d|\d[.-]\d\d?[.-]\d")


def id_of(folder: Path, path: Path) -> str:
    """Returns the file's path within the folder, without its suffix."""
    name = path.relative_to(folder).as_posix()
    return name[: name.lower().rindex(suffix_of(path))]


def rows_of(conversation: str, rows: Items, columns: Columns) -> Items:
    """Returns a table's rows, with a column of conversations if it has none."""
    first = list(islice(rows, _SAMPLED_ROWS))
    if not _are_bare_turns(first, columns):
        return chain(first, rows)
    return _with_column(conversation, chain(first, rows), columns)


def items_of(conversation: str, items: Items, columns: Columns, needs_ids: bool) -> Items:
    """Yields a file's objects. With `needs_ids`, a record without an id takes the file's name."""
    first = list(islice(items, 1))
    if first and _is_turn(first[0][1], columns):
        first += islice(items, _SAMPLED_ROWS)
    items = chain(first, items)
    if not _are_bare_turns(first, columns):
        yield from _with_ids(conversation, items) if needs_ids else items
    elif FieldLookup({"turn": [columns.turn]})(first[0][1]):  # By default, it orders only tables.
        yield from _with_column(conversation, items, columns)
    else:
        turns = [fields for _, fields in items]
        yield first[0][0].rpartition(", ")[0], {"id": conversation, "turns": turns}


def _with_column(conversation: str, rows: Items, columns: Columns) -> Items:
    for place, fields in rows:
        is_blank = not any(map(as_cell, fields.values()))
        yield place, fields | {columns.conversation: "" if is_blank else conversation}


def _with_ids(conversation: str, items: Items) -> Items:
    first = list(islice(items, 2))
    lookup = FieldLookup({"id": ["id"]})
    for number, (place, fields) in enumerate(chain(first, items), start=1):
        name = f"{conversation}/{number}" if first[1:] else conversation
        yield place, fields | {"id": name} if lookup(fields).get("id") is None else fields


def _is_turn(fields: Fields, columns: Columns) -> bool:
    """Tells whether an item is a bare turn. It is not if a column of conversations was named."""
    is_named = columns.conversation != Columns().conversation
    of_record = [columns.conversation, columns.post, "turns", "messages", "conversations"]
    found = FieldLookup(turn_field_names(columns) | {"record": [*of_record]})(fields)
    return not is_named and "record" not in found and found.keys() >= {*LAYOUT}


def _are_bare_turns(first: list[tuple[str, Fields]], columns: Columns) -> bool:
    if not (first and _is_turn(first[0][1], columns)):
        return False
    for column in _grouping_columns([fields for _, fields in first], columns):
        raise InputError(
            f"{first[0][0]}: no column {columns.conversation}, but {column} may tell several "
            f"conversations apart. If it does, add data.columns.conversation={column}; "
            "if the file is one conversation, remove that column"
        )
    return True


def _grouping_columns(rows: list[Fields], columns: Columns) -> Iterator[str]:
    """Yields the columns whose values each cover an exchange, or that are named as ids are."""
    lookup = FieldLookup(turn_field_names(columns))
    speakers = [as_cell(lookup(fields).get("speaker")) for fields in rows]
    for column in dict.fromkeys(chain.from_iterable(rows)):
        if column.casefold() in (str(name).casefold() for name in columns.model_dump().values()):
            continue
        cells = [as_cell(fields.get(column)) for fields in rows]
        filled = [cell for cell in cells if cell]
        if len(set(filled)) < 2 or _DATE.search(filled[0]) or _WITHIN_A_CONVERSATION.match(column):
            continue
        runs = [
            {speaker for _, speaker in run}
            for cell, run in groupby(zip(cells, speakers, strict=True), lambda pair: pair[0])
            if cell
        ]
        exchanges = sum(len(run) > 1 for run in runs)
        pairs = set(zip(cells, speakers, strict=True))
        is_shared = len(pairs) > len(set(cells))
        if (len(runs) == len(set(filled)) and 2 * exchanges > len(runs)) or (
            is_shared and _GROUPING.search(column)
        ):
            yield column
