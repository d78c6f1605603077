"""Items that may nest: our own records, chats, ShareGPT's and Alpaca's, or else plain rows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from pydantic_core import from_json

from focusjax.core.config import Columns
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.readers import tables
from focusjax.corpus.readers.fields import Fields, Items, Naming, Placed, as_cell, listed
from focusjax.corpus.readers.order import Directions, checked_moment, in_order
from focusjax.corpus.readers.pairs import grouped
from focusjax.corpus.records import Record, Turn, checked_record

_WITHOUT_WORDS = {"tool_calls", "function_call", "refusal", "audio"}  # may stand in for a text
_WHETHER_LEARNT = "weight", "train", "training", "loss"  # as fine-tuning tools call it
_NO = "0", "false"
_REASONING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_PASSED_ON = "id", "prefix"
_OUR_OWN = {*Record.__annotations__, *Turn.__annotations__}


def records(name: str, items: Items, columns: Columns, responses: bool = True) -> Placed:
    """The first item tells rows from records."""
    if (first := next(items, None)) is None:
        return
    shaper, items = _Shaper(columns), chain([first], items)
    found = shaper.of_record(first[1])
    if _is_row(found, responses):
        yield from tables.records(name, items, columns, responses)
        return
    shaped = ((place, shaper.record(place, fields)) for place, fields in items)
    yield from _by_post(shaped) if responses and _is_alpaca(found) else shaped
    shaper.finish(name)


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
    for _, same in grouped((own.post or place, (place, own)) for place, own in records):
        place, first = same[0]
        responses = tuple(text for _, own in same for text in own.responses or ())
        yield place, replace(first, responses=responses) if first.responses else first


class _Shaper:
    """Where an item lacks a name of `data.columns`, the usual ones are tried."""

    def __init__(self, columns: Columns) -> None:
        own = ("responses", "instruction", "output", "history", "system", *_PASSED_ON)
        self.of_record = Naming(
            {key: [key] for key in own}
            | {key: [getattr(columns, key)] for key in (*tables.UTTERANCES, "response")}
            | {"input": ["input", "context"]}
            | {"post": [columns.post, "post"], "turns": ["turns", "messages", "conversations"]}
        )
        self._of_turn = Naming(
            {
                "speaker": [columns.speaker, "speaker", "role", "from"],
                "text": [columns.text, "text", "content", "value", "parts"],
                "focus": [columns.focus, columns.focus and "focus"],
                "history_only": [columns.history_only, columns.history_only and "history_only"],
                "turn": [columns.turn] if columns.turn != "turn" else [],
                "learnt": _WHETHER_LEARNT,
            }
        )
        self._columns, self._directions, self._is_ordered = columns, Directions(), False
        self._seen = set[str]()  # the names of fields, in records and in turns

    def record(self, place: str, fields: Fields) -> Record:
        self._seen.update(fields)
        found = self.of_record(fields)
        shaped = {key: found.get(key) for key in _PASSED_ON}
        if (turns := _turns_in(found)) is not None:
            is_sharegpt = "conversations" in fields
            shaped["turns"] = _system(found) * is_sharegpt + self._turns(place, turns)
            name = found.get("conversation")
            if isinstance(name, str | int) and self._columns.conversation != "conversation":
                shaped["id"] = name
        elif _is_alpaca(found):
            shaped |= _of_alpaca(place, found)
        elif "post" in found:
            replies = found.get("responses", found.get("response"))
            shaped["post"] = as_cell(found["post"]) if _is_scalar(found["post"]) else found["post"]
            shaped["responses"] = _texts(replies)
        elif found.get("turns") is not None:
            raise InputError(f"{place}: its turns are no list; docs/data.md has the formats")
        else:
            raise InputError(
                f'{place}: a record needs "turns", "messages", "conversations", "post" or '
                f'"instruction", and this has {listed(list(fields)) or "nothing"}; name its list '
                "of turns with data.columns.conversation=NAME, or a pair with "
                "data.columns.post=NAME data.columns.response=NAME. "
                "If a field holds all the records, save that list alone"
            )
        try:
            return checked_record(shaped)
        except InputError as error:
            raise InputError(f"{place}: {error}; docs/data.md has the formats") from None

    def finish(self, name: str) -> None:
        if not self._is_ordered:
            self._directions.mention(name)
        if not self._seen <= _OUR_OWN:  # such as `data split` writes, whatever it has read
            named = {
                k: [own] for k, own in self._columns.model_dump().items() if own not in (k, None)
            }
            found = Naming(named)(dict.fromkeys(self._seen))
            for key in sorted(named.keys() - found.keys()):
                console.print(
                    f"{name} has no field {named[key][0]}, so data.columns.{key} is not used, and "
                    f"the usual names are; it has {listed(sorted(self._seen))}"
                )

    def _turns(self, place: str, given: list[Any]) -> list[Fields]:
        turns = list(self._each_turn(place, given))
        if any("turn" in own for own in turns):
            moments = [checked_moment(place, as_cell(own.get("turn"))) for own in turns]
            newest_first = self._columns.turn in self._directions.backwards()
            self._is_ordered = True
            return [turns[at] for at in in_order(place, moments, newest_first)]
        return turns

    def _each_turn(self, place: str, given: list[Any]) -> Iterator[Fields]:
        conversation = object()
        for number, fields in enumerate(given):
            if not isinstance(fields, dict):
                raise InputError(f"{place}: turn {number} needs a speaker and a text, as fields")
            self._seen.update(fields)
            found = self._of_turn(fields)
            turn = {key: own for key, own in found.items() if own is not None and own == own}
            learnt = turn.pop("learnt", None)
            self._directions.watch(conversation, fields, (learnt, turn.get("focus")))
            if "speaker" not in turn and "text" in found and not turn.get("text"):
                continue  # an event, such as someone joining
            has_text = "text" in found or not _WITHOUT_WORDS.isdisjoint(fields)
            if "speaker" not in turn or not has_text:
                key = "text" if "speaker" in turn else "speaker"
                raise InputError(
                    f"{place}: turn {number} has no {key} among {listed(list(fields))}; "
                    f"name yours with data.columns.{key}=NAME"
                )
            if learnt is not None and as_cell(learnt).lower() in _NO:
                turn["history_only"] = True
            if isinstance(turn.get("text"), str):
                turn["text"] = _REASONING.sub("", turn["text"])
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
