"""Rows of one utterance each, or of one pair each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

from pydantic import ValidationError

from focusjax.core.config import Columns
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import (
    Fields,
    Items,
    Naming,
    Placed,
    as_cell,
    no_such_column,
    seen_from,
)
from focusjax.corpus.readers.order import Directions, Moment, checked_moment, in_order
from focusjax.corpus.readers.pairs import grouped
from focusjax.corpus.records import TURN, Record, Turn, describe
from focusjax.corpus.words import count_names, fold

UTTERANCES = ("conversation", "speaker", "text")
_OPTIONAL = ("focus", "turn", "history_only")
_NARROW_DIGITS = str.maketrans("０１２３４５６７８９", "0123456789")
_ROUNDED = re.compile(r"\d([.,]\d+)?[Ee]\+[1-9]\d")
_NO_NAME = re.compile(r"|#[A-Z/0]+[!?]|#?N/A|NaN|NULL", re.IGNORECASE)  # or a formula's error

Rows = Iterator[tuple[str, dict[str, str], Fields]]  # the cells by our keys, and all the fields


class _Row(NamedTuple):
    place: str
    moment: Moment | None
    turn: Turn


def layouts(responses: bool) -> Sequence[Sequence[str]]:
    return UTTERANCES, ("post", "response") if responses else ("post",)


def records(name: str, items: Items, columns: Columns, responses: bool) -> Placed:
    names = columns.model_dump(exclude_none=True)
    naming = Naming({key: [own] for key, own in names.items()})
    if (first := next(items, None)) is None:
        return
    has, (_, pair) = naming(first[1]).keys(), layouts(responses)
    layout = UTTERANCES if has >= {*UTTERANCES} or not has & {*pair} else pair
    # These may be absent, unless they were asked for by name.
    unseen = {key for key in _OPTIONAL if responses and names.get(key, key) != key}
    keys = {*layout, *(_OPTIONAL if layout == UTTERANCES else ())}
    for key in keys & has:
        if [*map(fold, first[1])].count(fold(names[key])) > 1:
            raise InputError(f"{first[0]}: {names[key]} must be one column; rename the other")

    def rows() -> Rows:
        for place, fields in chain([first], items):
            found = {key: own for key, own in naming(fields).items() if key in keys}
            unseen.difference_update(found)
            if missing := [key for key in layout if key not in found]:
                raise no_such_column(place, list(fields), names, missing)
            if odd := [key for key, own in found.items() if isinstance(own, list | dict | bytes)]:
                raise InputError(f"{place}: {names[odd[0]]} must be one column, of text or numbers")
            cells = {key: as_cell(own) for key, own in found.items()}
            if any(cells.values()) or layout == ("post",):  # whose answers must stay in line
                yield place, cells, fields
        if unseen and layout == UTTERANCES:
            raise no_such_column(first[0], list(first[1]), names, sorted(unseen))

    if layout == UTTERANCES:
        yield from _conversations(name, rows(), columns.turn)
    elif responses:
        yield from _by_post(rows())
    else:
        yield from ((place, Record(post=cells["post"])) for place, cells, _ in rows())


def _by_post(rows: Rows) -> Placed:
    """One record for each post, so that a reply is scored against all of its responses."""
    keyed = ((" ".join(own["post"].split()), (place, own["response"])) for place, own, _ in rows)
    for post, pairs in grouped(keyed):
        yield pairs[0][0], Record(post=post, responses=tuple(response for _, response in pairs))


def _conversations(name: str, rows: Rows, order: str | None) -> Placed:
    directions, ties, is_ordered = Directions(), 0, False

    def keyed() -> Iterator[tuple[str, _Row]]:
        for place, cells, fields in rows:
            directions.watch(cells["conversation"], fields, (cells["text"], cells.get("focus")))
            yield _one_spelling(cells["conversation"]), _row(place, cells)

    for conversation, own in grouped(keyed()):
        place, turns = own[0].place, [row.turn for row in own]
        if moments := [row.moment for row in own if row.moment]:
            if unordered := [row.place for row in own if not row.moment]:
                checked_moment(unordered[0], "")
            is_ordered, newest_first = True, fold(order) in map(fold, directions.backwards())
            own = [own[at] for at in in_order(place, moments, newest_first)]
            merged = [_merge(list(same)) for _, same in groupby(own, _number)]
            turns, ties = [turn for turn, _ in merged], ties + sum(tied for _, tied in merged)
        yield place, Record(id=conversation, turns=tuple(turns))
    if not is_ordered:
        directions.mention(name)
    if ties:
        console.print(f"{name}: left {counted(ties, 'turn')} unlabelled, as the labels were tied")


def _one_spelling(name: str) -> str:
    """Of a whole number, which may have been typed wide, or saved with a decimal point."""
    return re.sub(r"^(\d+)\.0$", r"\1", name.translate(_NARROW_DIGITS))


def _number(row: _Row) -> object:
    return row.place if row.moment is None or row.moment.is_time else row.moment


def _row(place: str, cells: dict[str, str]) -> _Row:
    for key in ("conversation", "speaker"):
        if _NO_NAME.fullmatch(cells[key]) and (key == "conversation" or not cells[key].isalpha()):
            raise InputError(f"{place}: no {key}; fill it in on every row")
        if _ROUNDED.fullmatch(cells[key]):
            raise InputError(
                f"{place}: the {key} {cells[key]} is a long number that was rounded, so several "
                "may have become one; export the original again, with that column as text"
            )
    moment = checked_moment(place, cells["turn"]) if "turn" in cells else None
    try:
        given = {key: cell for key, cell in cells.items() if cell or key == "text"}
        return _Row(place, moment, TURN.validate_python(given))
    except ValidationError as error:
        raise InputError(f"{place}: {describe(error)}; write yes or no") from None


def _merge(rows: list[_Row]) -> tuple[Turn, bool]:
    """One turn from its annotators' rows, and whether their labels were tied."""
    first = rows[0]
    for row in rows[1:]:
        if (fold(row.turn.speaker), row.turn.text) != (fold(first.turn.speaker), first.turn.text):
            number = row.moment.readings[0] if row.moment else 0
            raise InputError(
                f"{row.place}: {seen_from(row.place, first.place)} is turn {number:g} too, with "
                "other words; renumber one, or keep the file's order with data.columns.turn=null"
            )
    if len(rows) == 1:
        return first.turn, False
    votes = count_names(row.turn.focus for row in rows)
    winners = [label for label, count in votes.items() if count == max(votes.values())]
    focus = winners[0] if len(winners) == 1 else None
    return replace(first.turn, focus=focus), len(winners) > 1
