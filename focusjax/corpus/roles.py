"""Turns a chat's messages, which have roles, into the input of a run, which knows speakers."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any

from focusjax.core.errors import InputError
from focusjax.corpus.records import text_of_parts
from focusjax.corpus.words import find_name

_TOOL_ROLES = "tool", "function"
_INSTRUCTING_ROLES = "system", "developer"
_LOOKUP_NAMES = "lookup", *_TOOL_ROLES


def has_roles(turns: Any) -> bool:
    return isinstance(turns, Sequence) and all(
        isinstance(turn, Mapping) and "role" in turn and turn.keys().isdisjoint({"speaker", "text"})
        for turn in turns
    )


def input_of(
    messages: Sequence[Mapping[str, Any]], lead: str | None, others: Sequence[str]
) -> dict[str, Any]:
    """Returns a record's fields: its "turns", or for a run without a lead, the latest "post"."""
    speakers = ((_speaker_of(m, lead or "assistant", others), m.get("content")) for m in messages)
    turns = [{"speaker": name, "text": text_of_parts(text)} for name, text in speakers if name]
    if lead is not None:
        return {"turns": turns}

    def is_reply(turn: dict[str, Any]) -> bool:
        return turn["speaker"] == "assistant"

    latest = takewhile(lambda turn: not is_reply(turn), dropwhile(is_reply, reversed(turns)))
    return {"post": " ".join(reversed([str(turn["text"]) for turn in latest]))}


def _speaker_of(message: Mapping[str, Any], lead: str, others: Sequence[str]) -> str | None:
    """A name or a role that the run knows as a speaker comes first. Instructions have none."""
    role = message.get("role")
    if not isinstance(role, str):
        raise InputError("each message needs a role, such as user or assistant")
    for name in (message.get("name"), role):
        if isinstance(name, str) and (known := find_name(name, [lead, *others])):
            return known
    lookups = [name for name in others if find_name(name, _LOOKUP_NAMES)]
    if role in _TOOL_ROLES:
        return next(iter(lookups), _LOOKUP_NAMES[0])
    if role == "user":
        is_person = (n for n in others if not find_name(n, (*_LOOKUP_NAMES, *_INSTRUCTING_ROLES)))
        return next(is_person, role)
    return None if role in _INSTRUCTING_ROLES else lead if role == "assistant" else role
