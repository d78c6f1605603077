"""This module makes records of nested items: our own form, chats, ShareGPT's and Alpaca's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from typing import Any

from pydantic_core import from_json

from focusjax.core.config import Columns
from focusjax.core.errors import InputError
from focusjax.corpus.readers import tables
from focusjax.corpus.readers.columns import (
    FieldNameCheck,
    has_no_words,
    spellings,
    turn_field_names,
)
from focusjax.corpus.readers.fields import (
    FieldLookup,
    Fields,
    Items,
    PlacedRecords,
    as_cell,
    listed,
    peek,
)
from focusjax.corpus.readers.order import sort_turns
from focusjax.corpus.readers.order_detection import Order, find_order
from focusjax.corpus.readers.pairs import group_on_disk
from focusjax.corpus.readers.rejections import ReplyFilter
from focusjax.corpus.records import Record, Turn, checked_record, text_of_parts

_SAMPLED_RECORDS = 200
_PASSED_ON = "id", "prefix"
_OUR_FIELDS = {*Record.__annotations__, *Turn.__annotations__}
_CHAT_FIELDS = {"messages", "role", "content", "conversations", "from", "value"}
_REPLIES = "response", "completion", "output", "answer", "reply", "chosen"


def records(name: str, items: Items, columns: Columns, responses: bool = True) -> PlacedRecords:
    """Yields the items' records. If the first item is a flat row, all are read as a table."""
    first, items = peek(items, _SAMPLED_RECORDS)
    if not first:
        return
    parser = _RecordParser(name, columns, responses)
    found = parser.record_lookup(first[0])
    if _is_row(found, responses):
        yield from tables.records(name, items, columns, responses)
        return
    converted = parser.records(first, items)
    yield from _by_post(converted) if responses and _is_alpaca(found) else converted


def _is_row(found: Fields, responses: bool) -> bool:
    if _turns_in(found) is not None or "responses" in found or _is_alpaca(found):
        return False
    if found.keys() >= {*tables.UTTERANCES}:
        return True
    if "post" in found:
        return responses and "response" in found and not isinstance(found["response"], list)
    return "turns" not in found and bool(found.keys() & {"response", *tables.UTTERANCES})


def _is_alpaca(found: Fields) -> bool:
    return "instruction" in found and "post" not in found and _turns_in(found) is None


def _turns_in(found: Fields) -> list[Any] | None:
    """Returns a record's list of turns. `data.columns.conversation` names that, or else its id."""
    turns = found["conversation"] if isinstance(found.get("conversation"), list | dict) else None
    turns = found.get("turns") if turns is None else turns
    if isinstance(turns, str):  # A column may hold them as JSON.
        with suppress(ValueError):
            turns = from_json(turns)
    if isinstance(turns, dict) and all(isinstance(column, list) for column in turns.values()):
        # A Hugging Face dataset may hold a list for each field.
        return [dict(zip(turns, row, strict=True)) for row in zip_longest(*turns.values())]
    return turns if isinstance(turns, list) else None


def _by_post(records: PlacedRecords) -> PlacedRecords:
    """Merges the records that have the same post, as the rows of pairs are merged."""
    keyed = ((record.post or place, (place, record)) for place, record in records)
    for _, same in group_on_disk(keyed):
        place, first = same[0]
        responses = tuple(text for _, record in same for text in record.responses or ())
        yield place, replace(first, responses=responses) if first.responses else first


class _RecordParser:
    """It parses one file's items. Where one lacks a name of `data.columns`, the usual are tried."""

    def __init__(self, name: str, columns: Columns, responses: bool) -> None:
        fixed = ("responses", "instruction", "output", "history", "system", *_PASSED_ON)
        names: dict[str, list[str | None]] = {key: [key] for key in fixed}
        names |= {key: [getattr(columns, key)] for key in (*tables.UTTERANCES, "response")}
        names["input"] = ["input", "context"]
        names["history_only"] = spellings(columns.history_only)
        names["post"] = [columns.post, "post"]
        names["turns"] = ["turns", "messages", "conversations"]
        self.record_lookup = FieldLookup(names)
        self._turn_names = turn_field_names(columns)
        self._name = name
        self._columns = columns
        self._responses = responses
        self._filter = ReplyFilter(columns)
        self._field_names = FieldNameCheck(columns, are_sparse=True)
        self._left_out = self._filter.left_out

    def records(self, first: list[Fields], items: Items) -> PlacedRecords:
        """Yields the records. The `first` items' fields tell the order of the turns."""
        self._order = self._find_order(first)
        self._turn_lookup = FieldLookup(self._turn_names | {"turn": [self._order.column]})
        has_ids = True
        has_text = False
        for place, fields in items:
            if record := self._record(place, fields):
                has_ids &= record.id is not None
                has_text = has_text or bool(record.spoken)
                yield place, record
        self._left_out.report(self._name)
        found_names = self._field_names.found_names
        if not self._responses:  # An input has no reply, and may well have no label or time.
            if not found_names <= _OUR_FIELDS | _CHAT_FIELDS:
                self._field_names.refuse_unused(self._name, ["text", "post"])
            return
        self._filter.refuse_if_unclear(self._name)
        # What `data split` and `--record` write has our names, whatever the source called them.
        if not (has_ids and found_names <= _OUR_FIELDS):
            self._field_names.refuse_unused(self._name)
        if not has_text:
            raise InputError(
                f"{self._name} has no text left to read among its fields "
                f"{listed(sorted(found_names))}; name yours with data.columns.text=NAME"
            )

    def _find_order(self, first: list[Fields]) -> Order:
        turns = (
            (number, turn)
            for number, fields in enumerate(first)
            for turn in _turns_in(self.record_lookup(fields)) or ()
            if isinstance(turn, dict)
        )
        if (column := self._columns.turn) is None:
            return Order()
        known = [name for names in self._turn_names.values() for name in names if name]
        return find_order(self._name, turns, None if column == "turn" else column, known)

    def _record(self, place: str, fields: Fields) -> Record | None:
        """Returns the item's record, or None for a rejected pair."""
        self._field_names.check(place, fields)
        found = self.record_lookup(fields)
        converted: Fields = {key: found.get(key) for key in _PASSED_ON}
        converted |= self._to_our_form(place, fields, found)
        is_pair = "post" in converted
        noun = "response" if is_pair else "conversation"
        flag = found.get("history_only")
        if self._responses and self._filter.rejects(place, noun, fields, is_pair, flag):
            if is_pair:
                return None
            converted["turns"] = [turn | {"history_only": True} for turn in converted["turns"]]
        without_reasoning = partial(self._filter.without_reasoning, place)
        for turn in converted.get("turns", ()):
            turn["text"] = without_reasoning(text_of_parts(turn["text"]), turn["speaker"])
        if isinstance(replies := converted.get("responses"), list):
            converted["responses"] = list(map(without_reasoning, replies))
        try:
            return checked_record(converted)
        except InputError as error:
            raise InputError(f"{place}: {error}; docs/data.md has the formats") from None

    def _to_our_form(self, place: str, fields: Fields, found: Fields) -> Fields:
        if (turns := _turns_in(found)) is not None:
            # ShareGPT's form has this field.
            system = _system_turn(found) if "conversations" in fields else []
            converted: Fields = {"turns": system + self._turns(place, turns)}
            name = found.get("conversation")
            if isinstance(name, str | int | float) and self._columns.conversation != "conversation":
                converted["id"] = name
            for field in filter(fields.get, _REPLIES):
                if fields[field] is not turns and not isinstance(fields[field], bool):
                    self._left_out.add(place, "field", f"named {field}, outside the list of turns")
            return converted
        if _is_alpaca(found):
            return _from_alpaca(place, found)
        if "post" in found:
            post = as_cell(found["post"]) if _is_scalar(found["post"]) else found["post"]
            replies = found.get("responses", found.get("response"))
            return {"post": post, "responses": _texts(replies)}
        if found.get("turns") is not None:
            raise InputError(f"{place}: its turns are no list; docs/data.md has the formats")
        raise InputError(
            f'{place}: a record needs "turns", "messages", "conversations", "post" or '
            f'"instruction", and this has {listed(list(fields)) or "nothing"}; name its list '
            "of turns with data.columns.conversation=NAME, or a pair with "
            "data.columns.post=NAME data.columns.response=NAME. "
            "If a field holds all the records, save that list alone"
        )

    def _turns(self, place: str, given: list[Any]) -> list[Fields]:
        turns = list(self._each_turn(place, given))
        if not any("turn" in turn for turn in turns):
            return turns
        positions = [as_cell(turn.get("turn")) for turn in turns]
        groups = sort_turns([place] * len(turns), positions, self._order.newest_first)
        return [turns[i] for i in chain.from_iterable(groups)]

    def _each_turn(self, place: str, given: list[Any]) -> Iterator[Fields]:
        for number, fields in enumerate(given):
            if not isinstance(fields, dict):
                raise InputError(f"{place}: turn {number} needs a speaker and a text, as fields")
            self._field_names.check(place, fields)
            found = self._turn_lookup(fields)
            # Only NaN differs from itself.
            turn = {key: v for key, v in found.items() if v is not None and v == v}
            is_wordless = "text" not in found and has_no_words(fields, turn.get("speaker"))
            is_blank = "text" in found and not turn.get("text")
            if "speaker" not in turn and ("speaker" in found or is_wordless or is_blank):
                # This is a deleted account, or an event such as someone joining.
                self._left_out.add(place, "message", "without a speaker")
                continue
            if "speaker" not in turn or not ("text" in found or is_wordless):
                key = "text" if "speaker" in turn else "speaker"
                raise InputError(
                    f"{place}: turn {number} has no {key} among {listed(list(fields))}; "
                    f"name yours with data.columns.{key}=NAME"
                )
            if is_wordless:
                self._left_out.add(place, "message", "without text")
            if self._filter.rejects(place, "turn", fields, is_reply=True):
                turn["history_only"] = True
            yield {"text": ""} | turn


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | dict | bool | bytes)


def _texts(replies: Any) -> Any:
    """Returns the replies as a list of texts. A null among them is a blank."""
    if not isinstance(replies, list):
        return replies if replies is None else _texts([replies])
    return [as_cell(reply) if _is_scalar(reply) else reply for reply in replies]


def _system_turn(found: Fields) -> list[Fields]:
    return [{"speaker": "system", "text": found["system"]}] if found.get("system") else []


def _from_alpaca(place: str, found: Fields) -> Fields:
    """Converts Alpaca's form to a pair, or to turns if it has a system prompt or a history."""
    asked = " ".join(as_cell(found.get(key)) for key in ("instruction", "input"))
    reply = found.get("output", found.get("response"))
    earlier = found.get("history") or []
    if not (earlier or found.get("system")):
        has_reply = found.keys() & {"output", "response"}
        return {"post": asked, "responses": _texts(reply) if has_reply else None}
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in earlier):
        raise InputError(f"{place}: history must be a list of [instruction, response] pairs")
    turns = _system_turn(found)
    for prompt, answer in [*earlier, (asked, reply)]:
        turns += [{"speaker": "user", "text": prompt}, {"speaker": "assistant", "text": answer}]
    return {"turns": turns}
