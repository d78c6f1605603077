"""This module makes records of flat rows, each of which is one utterance or one pair."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic import ValidationError

from focusjax.core.config import Columns
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.columns import FieldNameCheck, has_no_words, spellings
from focusjax.corpus.readers.fields import (
    FieldLookup,
    Fields,
    Items,
    PlacedRecords,
    as_cell,
    no_such_column,
    peek,
    refuse_if_mangled,
    relative_place,
)
from focusjax.corpus.readers.order import sort_turns
from focusjax.corpus.readers.order_detection import SAMPLED_TURNS, Order, find_order
from focusjax.corpus.readers.pairs import group_on_disk
from focusjax.corpus.readers.rejections import ReplyFilter
from focusjax.corpus.records import TURN, Record, Turn, describe
from focusjax.corpus.words import count_names, fold

UTTERANCES = ("conversation", "speaker", "text")
_OPTIONAL = ("focus", "turn", "history_only")
_NARROW_DIGITS = str.maketrans("０１２３４５６７８９", "0123456789")
_ROUNDED = re.compile(r"\d([.,]\d+)?[Ee]\+[1-9]\d")
# A missing value is no name, and nor is a formula's error.
_NO_NAME = re.compile(r"|#[A-Z/0]+[!?]|#?N/A|NaN|NULL", re.IGNORECASE)

Rows = Iterator[tuple[str, dict[str, str]]]  # Each row has its place, and its cells by our keys.


class _Row(NamedTuple):
    place: str
    position: str | None  # This is its cell in the column that orders the turns.
    turn: Turn


def layouts(responses: bool) -> Sequence[Sequence[str]]:
    return UTTERANCES, ("post", "response") if responses else ("post",)


def records(name: str, items: Items, columns: Columns, responses: bool) -> PlacedRecords:
    first, items = peek(items, SAMPLED_TURNS)
    if not first:
        return
    table = _RowParser(name, first, columns, responses)
    rows = table.rows(items)
    if table.layout == UTTERANCES:
        yield from _conversations(name, rows, table.order)
    elif responses:
        yield from _by_post(rows)
    else:
        yield from ((place, Record(post=cells["post"])) for place, cells in rows)


class _RowParser:
    """It parses one table, whose first rows tell its layout and the order of its turns."""

    def __init__(self, name: str, first: list[Fields], columns: Columns, responses: bool) -> None:
        self._name = name
        self._responses = responses
        self._names = columns.model_dump(exclude_none=True)
        self._filter = ReplyFilter(columns)
        self._field_names = FieldNameCheck(columns)
        lookup = FieldLookup({key: spellings(column) for key, column in self._names.items()})
        present = lookup(first[0]).keys()
        _, pair = layouts(responses)
        self.layout = UTTERANCES if present >= {*UTTERANCES} or not present & {*pair} else pair
        keys = [*self.layout, *(_OPTIONAL if self.layout == UTTERANCES else ["history_only"])]
        headings = list(map(fold, first[0]))
        names = (self._names[key] for key in present & keys)
        self._duplicated = [name for name in names if headings.count(fold(name)) > 1]
        self.order = Order()
        if self.layout == UTTERANCES and columns.turn:
            found = [lookup(fields) for fields in first]
            is_named = columns.turn != "turn" or any("turn" in cells for cells in found)
            turns = zip((as_cell(cells.get("conversation")) for cells in found), first, strict=True)
            known = [self._names.get(key, key) for key in (*UTTERANCES, "focus", "history_only")]
            self.order = find_order(name, turns, columns.turn if is_named else None, known)
        used = self._names | {"turn": self.order.column}
        self._lookup = FieldLookup({key: spellings(used.get(key)) for key in keys})

    def rows(self, items: Items) -> Rows:
        for place, fields in items:
            self._field_names.check(place, fields)
            cells = self._cells(place, fields)
            # Inputs are all kept, so that their answers stay in line.
            is_input = self.layout == ("post",)
            if is_input or (any(cells.values()) and self._filter_row(place, cells, fields)):
                yield place, cells
        self._filter.left_out.report(self._name)
        self._filter.refuse_if_unclear(self._name)
        if self._responses:
            self._field_names.refuse_unused(self._name)

    def _cells(self, place: str, fields: Fields) -> dict[str, str]:
        if self._duplicated:
            raise InputError(f"{place}: {self._duplicated[0]} must be one column; rename the other")
        found = self._lookup(fields)
        missing = [key for key in self.layout if key not in found]
        if missing == ["text"] and has_no_words(fields, found["speaker"]):
            self._filter.left_out.add(place, "message", "without text")
            found["text"] = ""
        elif missing:
            raise no_such_column(place, list(fields), self._names, missing)
        for key, value in found.items():
            if isinstance(value, list | dict | bytes):
                column = self._names[key]
                raise InputError(f"{place}: {column} must be one column, of text or numbers")
        return {key: as_cell(value) for key, value in found.items()}

    def _filter_row(self, place: str, cells: dict[str, str], fields: Fields) -> bool:
        """Takes out of `cells` what is not to be learnt. Returns whether the row stays."""
        is_pair = "response" in cells
        if is_pair:
            if self._filter.rejects(place, "response", fields, True, cells.get("history_only")):
                return False
        elif self._filter.rejects(place, "turn", fields, is_reply=False):
            cells["history_only"] = "yes"
        for key in ("text", "post", "response", "focus"):
            if key in cells:
                refuse_if_mangled(place, self._names[key], cells[key], is_label=key == "focus")
        key = "response" if is_pair else "text"
        cells[key] = self._filter.without_reasoning(place, cells[key], cells.get("speaker"))
        return True


def _by_post(rows: Rows) -> PlacedRecords:
    """Yields one record for each post, so that a reply is scored against all of its responses."""
    keyed = ((" ".join(row["post"].split()), (place, row["response"])) for place, row in rows)
    for post, pairs in group_on_disk(keyed):
        yield pairs[0][0], Record(post=post, responses=tuple(response for _, response in pairs))


def _conversations(name: str, rows: Rows, order: Order) -> PlacedRecords:
    ties = 0
    keyed = ((_normalized_id(cells["conversation"]), _row(place, cells)) for place, cells in rows)
    for conversation, group in group_on_disk(keyed):
        turns = [row.turn for row in group]
        if order.column and any(row.position is not None for row in group):
            places = [row.place for row in group]
            positions = [row.position or "" for row in group]
            ordered = sort_turns(places, positions, order.newest_first)
            merged = [_merge([group[i] for i in sorted(indices)]) for indices in ordered]
            turns = [turn for turn, _ in merged]
            ties += sum(is_tied for _, is_tied in merged)
        yield group[0].place, Record(id=conversation, turns=tuple(turns))
    if ties:
        console.print(f"{name}: left {counted(ties, 'turn')} unlabelled, as the labels were tied")


def _normalized_id(name: str) -> str:
    """Normalizes a whole number, which may have been typed wide or saved with a decimal point."""
    return re.sub(r"^(\d+)\.0$", r"\1", name.translate(_NARROW_DIGITS))


def _row(place: str, cells: dict[str, str]) -> _Row:
    for key in ("conversation", "speaker"):
        if _NO_NAME.fullmatch(cells[key]) and (key == "conversation" or not cells[key].isalpha()):
            raise InputError(f"{place}: no {key}; fill it in on every row")
        if _ROUNDED.fullmatch(cells[key]):
            raise InputError(
                f"{place}: the {key} {cells[key]} is a long number that was rounded, so several "
                "may have become one; export the original again, with that column as text"
            )
    try:
        given = {key: cell for key, cell in cells.items() if cell or key == "text"}
        return _Row(place, cells.get("turn"), TURN.validate_python(given))
    except ValidationError as error:
        raise InputError(f"{place}: {describe(error)}; write yes or no") from None


def _merge(rows: list[_Row]) -> tuple[Turn, bool]:
    """Returns one turn for its annotators' rows, and whether their labels were tied."""
    first = rows[0]
    for row in rows[1:]:
        if (fold(row.turn.speaker), row.turn.text) != (fold(first.turn.speaker), first.turn.text):
            raise InputError(
                f"{row.place}: {relative_place(row.place, first.place)} is turn {row.position} "
                "too, with other words; renumber one, or keep the file's order with "
                "data.columns.turn=null"
            )
    if len(rows) == 1:
        return first.turn, False
    votes = count_names(row.turn.focus for row in rows)
    winners = [label for label, count in votes.items() if count == max(votes.values())]
    focus = winners[0] if len(winners) == 1 else None
    history_only = any(row.turn.history_only for row in rows)
    return replace(first.turn, focus=focus, history_only=history_only), len(winners) > 1
