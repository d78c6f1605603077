"""Values as single tokens, for the models that copy.

A name, a sum or an address is one word outside the vocabulary. The pointer then copies it whole
and exactly, and the weights never learn it. A token before it tells its kind, unless it is a name.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from focusjax.corpus.words import BLANK, UNSPACED
from focusjax.facts.checker import FactChecker, masked
from focusjax.facts.patterns import Kind, Value, implied_keys

MARKERS = {kind: f"<{kind}>" for kind in Kind if kind != Kind.NAME}

_NO_SPACE_AFTER = regex.compile(
    rf"""[\s$£€¥#<(\[{{“‘/@~，。、：；！？（-]$|(?<!\S)["']$|{UNSPACED}$"""
)
_NO_SPACE_BEFORE = regex.compile(UNSPACED)
_BLANK = regex.compile(BLANK)


class ValuePiece(str):
    """The text of a value, as a piece of one example's vocabulary."""

    value: Value

    @classmethod
    def of(cls, value: Value) -> "ValuePiece":
        piece = cls(value.text)
        piece.value = value
        return piece


class Slot(NamedTuple):
    """A span of a text that is one token."""

    start: int
    end: int
    piece: str  # It is a value to copy, or the blank.


def space_between(before: str, value: str) -> str:
    return "" if _NO_SPACE_AFTER.search(before[-2:]) or _NO_SPACE_BEFORE.match(value) else " "


def blanks_in(text: str) -> list[Slot]:
    return [Slot(blank.start(), blank.end(), BLANK) for blank in _BLANK.finditer(text)]


def without_values(text: str, checker: FactChecker) -> str:
    """Removes the values, so that no learnt piece names anyone. Days and small numbers stay."""
    parts = []
    offset = 0
    standing = checker.standing_in(text)
    for value in checker.values(text):
        is_harmless = value.kind == Kind.DAY or (value.kind == Kind.NUMBER and len(value.key) <= 2)
        if not (is_harmless or value in standing):
            parts.append(text[offset : value.start].rstrip())
            offset = value.end
    return "".join([*parts, text[offset:]])


def slots_of_reply(reply: str, pieces: Iterable[str], checker: FactChecker) -> list[Slot]:
    """Returns the spans in which the reply copies one of the source's `pieces`, or has a blank.

    A standing fact is in neither, since the model is to write it.
    """
    source_values = [piece for piece in pieces if isinstance(piece, ValuePiece)][::-1]
    standing = checker.standing_in(reply)
    slots = _quoted_names(masked(reply, standing), source_values)
    for value in checker.values(masked(reply, [*standing, *slots]) if standing or slots else reply):
        matches = [piece for piece in source_values if _supports(piece.value, value)]
        if copy := _copy(value, matches):
            slots.append(copy)
        elif not (
            value.key in checker.anywhere or (matches and value.kind in (Kind.DAY, Kind.NUMBER))
        ):
            slots.append(Slot(value.start, value.end, BLANK))
    return sorted(slots + blanks_in(reply))


def _quoted_names(reply: str, source_values: Sequence[ValuePiece]) -> list[Slot]:
    """Finds names of several words, in any letter case, and the longest first."""
    slots = []
    names = (piece for piece in source_values if piece.value.kind == Kind.NAME and " " in piece)
    for name in sorted(names, key=len, reverse=True):
        if name.lower() in reply.lower():
            pattern = regex.compile(rf"(?i)(?<!\w){regex.escape(name)}(?!\w)", cache_pattern=False)
            slots += [Slot(match.start(), match.end(), name) for match in pattern.finditer(reply)]
            reply = masked(reply, slots)
    return slots


def _supports(source_value: Value, value: Value) -> bool:
    if source_value.kind == value.kind == Kind.NAME:
        is_major_part = source_value.key.startswith(value.key) or 2 * len(value.key) >= len(
            source_value.key
        )
        return is_major_part and f" {value.key} " in f" {source_value.key} "
    return value.key in implied_keys(source_value) or _is_hour_of(source_value, value)


def _is_hour_of(source_value: Value, value: Value) -> bool:
    """Whether the source's value is the hour of a time, as "11" is of "11 am"."""
    rest = value.text.removeprefix(source_value.text)
    return value.kind == Kind.TIME and rest != value.text and not any(map(str.isdigit, rest))


def _is_ordinal(text: str) -> bool:
    return bool(regex.fullmatch(r"\d+(?:st|nd|rd|th)", text))


def _copy(value: Value, matches: Sequence[ValuePiece]) -> Slot | None:
    """Picks the piece to copy, an exact match first. A date cannot stand in for its weekday."""
    for piece in sorted(matches, key=lambda piece: piece != value.text):
        is_alike = piece.value.kind == value.kind or piece.value.key == value.key
        is_alike |= _is_hour_of(piece.value, value)
        if is_alike and (_is_ordinal(value.text) or not _is_ordinal(piece)):
            return Slot(value.start, value.end, piece)
    return None
