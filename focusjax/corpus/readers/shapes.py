"""Items that may nest: our own records, chats, ShareGPT's and Alpaca's, or else plain rows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from pydantic_core import from_json

from focusjax.core.config import Columns
from focusjax.core.errors import InputError
from focusjax.corpus.readers import tables
from focusjax.corpus.readers.columns import FieldNames, has_no_words, spellings
from focusjax.corpus.readers.directions import Order, find_order, given_order
from focusjax.corpus.readers.fields import Fields, Items, Naming, Placed, as_cell, listed, peek
from focusjax.corpus.readers.leaving_out import LeftOut
from focusjax.corpus.readers.marks import YES, Marks, without_reasoning
from focusjax.corpus.readers.order import in_order
from focusjax.corpus.readers.pairs import grouped
from focusjax.corpus.records import Record, Turn, checked_record, text_of_parts

_WATCHED_RECORDS = 200
_PASSED_ON = "id", "prefix"
_OUR_FIELDS = {*Record.__annotations__, *Turn.__annotations__}
_CHAT_FIELDS = {"messages", "role", "content", "conversations", "from", "value"}
_REPLIES = "response", "completion", "output", "answer", "reply", "chosen"


def records(name: str, items: Items, columns: Columns, responses: bool = True) -> Placed:
    """The first item tells rows from records."""
    first, items = peek(items, _WATCHED_RECORDS)
    if not first:
        return
    shaper = _Shaper(name, columns, responses)
    found = shaper.of_record(first[0])
    if _is_row(found, responses):
        yield from tables.records(name, items, columns, responses)
        return
    shaped = shaper.records(first, items)
    yield from _by_post(shaped) if responses and _is_alpaca(found) else shaped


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
    """`data.columns.conversation` names a record's turns, or else its id."""
    turns = found["conversation"] if isinstance(found.get("conversation"), list | dict) else None
    turns = found.get("turns") if turns is None else turns
    if isinstance(turns, str):  # a column may hold them as JSON
        with suppress(ValueError):
            turns = from_json(turns)
    if isinstance(turns, dict) and all(isinstance(own, list) for own in turns.values()):
        # A Hugging Face dataset may hold a list for each field.
        return [dict(zip(turns, own, strict=True)) for own in zip_longest(*turns.values())]
    return turns if isinstance(turns, list) else None


def _by_post(records: Placed) -> Placed:
    """As rows of pairs are."""
    for _, same in grouped((record.post or place, (place, record)) for place, record in records):
        place, first = same[0]
        responses = tuple(text for _, record in same for text in record.responses or ())
        yield place, replace(first, responses=responses) if first.responses else first


class _Shaper:
    """Where an item lacks a name of `data.columns`, the usual ones are tried."""

    def __init__(self, name: str, columns: Columns, responses: bool) -> None:
        fixed = ("responses", "instruction", "output", "history", "system", *_PASSED_ON)
        names: dict[str, list[str | None]] = {key: [key] for key in fixed}
        names |= {key: [getattr(columns, key)] for key in (*tables.UTTERANCES, "response")}
        names["input"] = ["input", "context"]
        names["history_only"] = spellings(columns.history_only)
        names["post"] = [columns.post, "post"]
        names["turns"] = ["turns", "messages", "conversations"]
        self.of_record = Naming(names)
        history_only = spellings(columns.history_only and "history_only")
        self._turn_names: dict[str, list[str | None]] = {
            "speaker": [columns.speaker, "speaker", "role", "from", "sender_name"],
            "text": [columns.text, "text", "content", "value", "parts"],
            "focus": [columns.focus, columns.focus and "focus"],
            "history_only": [columns.history_only, *history_only],
        }
        self._of_turn = Naming(self._turn_names)
        self._name, self._columns, self._responses = name, columns, responses
        self._marks = Marks(columns)
        self._field_names = FieldNames(columns, are_sparse=True)
        self._left_out = LeftOut()
        self._order = Order()

    def records(self, first: list[Fields], items: Items) -> Placed:
        """`first` are the fields of the first items, which tell the order of the turns."""
        self._order = self._find_order(first)
        self._of_turn = Naming(self._turn_names | {"turn": [self._order.column]})
        has_ids = True
        has_text = False
        for place, fields in items:
            if record := self._record(place, fields):
                has_ids &= record.id is not None
                has_text = has_text or bool(record.spoken)
                yield place, record
        self._left_out.report(self._name)
        seen = self._field_names.seen
        if not self._responses:  # an input has no reply, and may well have no label or time
            if not seen <= _OUR_FIELDS | _CHAT_FIELDS:
                self._field_names.refuse_unused(self._name, ["text", "post"])
            return
        self._marks.refuse_if_unclear(self._name)
        # What `data split` and `--record` write has our names, whatever the source called them.
        if not (has_ids and seen <= _OUR_FIELDS):
            self._field_names.refuse_unused(self._name)
        if not has_text:
            raise InputError(
                f"{self._name} has no text left to read among its fields "
                f"{listed(sorted(seen))}; name yours with data.columns.text=NAME"
            )

    def _find_order(self, first: list[Fields]) -> Order:
        turns = (
            (number, turn)
            for number, fields in enumerate(first)
            for turn in _turns_in(self.of_record(fields)) or ()
            if isinstance(turn, dict)
        )
        if (column := self._columns.turn) is None:
            return Order()
        if column != "turn":
            naming = Naming({"turn": [column]})
            return given_order(column, ((n, naming(turn).get("turn")) for n, turn in turns))
        known = [name for names in self._turn_names.values() for name in names if name]
        return find_order(self._name, turns, known)

    def _record(self, place: str, fields: Fields) -> Record | None:
        """A rejected pair gives none."""
        self._field_names.see(place, fields)
        found = self.of_record(fields)
        shaped: Fields = {key: found.get(key) for key in _PASSED_ON}
        shaped |= self._shaped(place, fields, found)
        self._marks.see_label(fields)
        mark = self._marks.rejecting(fields, is_reply="post" in shaped)
        if as_cell(found.get("history_only")).lower() in YES:
            mark = self._columns.history_only
        if mark and self._responses and "post" in shaped:
            self._left_out.add(place, "response", f"marked as rejected in {mark}")
            return None
        if mark and self._responses:
            self._left_out.add(place, "conversation", f"marked as rejected in {mark}")
            shaped["turns"] = [turn | {"history_only": True} for turn in shaped["turns"]]
        for turn in shaped.get("turns", ()):
            turn["text"] = self._spoken(place, text_of_parts(turn["text"]), turn["speaker"])
        if isinstance(replies := shaped.get("responses"), list):
            shaped["responses"] = [self._spoken(place, reply) for reply in replies]
        try:
            return checked_record(shaped)
        except InputError as error:
            raise InputError(f"{place}: {error}; docs/data.md has the formats") from None

    def _spoken(self, place: str, text: Any, speaker: object = None) -> Any:
        if isinstance(text, str) and (spoken := without_reasoning(text, speaker)) != text:
            self._left_out.add(place, "passage", "of a model's reasoning")
            return spoken
        return text

    def _shaped(self, place: str, fields: Fields, found: Fields) -> Fields:
        if (turns := _turns_in(found)) is not None:
            system = _system(found) if "conversations" in fields else []  # as in ShareGPT's form
            shaped: Fields = {"turns": system + self._turns(place, turns)}
            name = found.get("conversation")
            if isinstance(name, str | int | float) and self._columns.conversation != "conversation":
                shaped["id"] = name
            for field in filter(fields.get, _REPLIES):
                if fields[field] is not turns and not isinstance(fields[field], bool):
                    self._left_out.add(place, "field", f"named {field}, outside the list of turns")
            return shaped
        if _is_alpaca(found):
            return _of_alpaca(place, found)
        if "post" in found:
            post = as_cell(found["post"]) if _is_scalar(found["post"]) else found["post"]
            return {
                "post": post,
                "responses": _texts(found.get("responses", found.get("response"))),
            }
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
        groups = in_order([place] * len(turns), positions, self._order.newest_first)
        return [turns[at] for at in chain.from_iterable(groups)]

    def _each_turn(self, place: str, given: list[Any]) -> Iterator[Fields]:
        for number, fields in enumerate(given):
            if not isinstance(fields, dict):
                raise InputError(f"{place}: turn {number} needs a speaker and a text, as fields")
            self._field_names.see(place, fields)
            found = self._of_turn(fields)
            turn = {key: v for key, v in found.items() if v is not None and v == v}  # nor NaN
            is_wordless = "text" not in found and has_no_words(fields, turn.get("speaker"))
            if "speaker" not in turn and (
                "speaker" in found or is_wordless or ("text" in found and not turn.get("text"))
            ):  # a deleted account, or an event such as someone joining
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
            if mark := self._marks.rejecting(fields, is_reply=True):
                self._left_out.add(place, "turn", f"marked as rejected in {mark}")
                turn["history_only"] = True
            yield {"text": ""} | turn


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | dict | bool | bytes)


def _texts(replies: Any) -> Any:
    """A null among them is a blank."""
    if not isinstance(replies, list):
        return replies if replies is None else _texts([replies])
    return [as_cell(own) if _is_scalar(own) else own for own in replies]


def _system(found: Fields) -> list[Fields]:
    return [{"speaker": "system", "text": found["system"]}] if found.get("system") else []


def _of_alpaca(place: str, found: Fields) -> Fields:
    """A pair, unless it has a system prompt or earlier exchanges."""
    asked = " ".join(as_cell(found.get(key)) for key in ("instruction", "input"))
    reply, earlier = found.get("output", found.get("response")), found.get("history") or []
    if not (earlier or found.get("system")):
        return {
            "post": asked,
            "responses": _texts(reply) if found.keys() & {"output", "response"} else None,
        }
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in earlier):
        raise InputError(f"{place}: history must be a list of [instruction, response] pairs")
    texts = [*chain.from_iterable(earlier), asked, reply]
    speakers = ("user", "assistant") * (len(earlier) + 1)
    turns = [{"speaker": who, "text": text} for who, text in zip(speakers, texts, strict=True)]
    return {"turns": [*_system(found), *turns]}
