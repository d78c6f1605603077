"""This module finds what is not to be learnt: rejected replies, and a model's reasoning."""

import re
from functools import lru_cache
from typing import Any

from focusjax.core.config import Columns
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Fields, alphanumeric, as_cell
from focusjax.corpus.readers.leaving_out import LeftOut
from focusjax.corpus.words import fold

YES = frozenset({"true", "yes", "y", "t", "on", "1", "x"})
_NO = frozenset({"false", "no", "0"})
_DOWN = frozenset({"thumbsdown", "thumbdown", "👎", "downvote", "downvoted", "dislike", "disliked"})
_BAD = _DOWN | {"rejected", "reject", "undesirable", "unhelpful", "nothelpful"}
_WEIGHT_FIELDS = "weight|train|training|trainable|loss"  # Fine-tuning tools use these names.

# These are the names of fields, with the values by which they reject a reply.
_REJECTIONS = {
    "weight|train|trainable|ktotag": _NO,
    "(is|was)?(accepted|approved|chosen|desirable|preferred|good)": _NO,
    "(is|was)?(helpful|thumbsup)": {"false", "no"},  # A 0 may be a count of votes.
    "(is|was)?(rejected|undesirable|bad|disliked|downvoted|thumbsdown)": YES,
    # Other labels may be classes.
    "label": {"false", "rejected", "undesirable", "thumbsdown", "👎"},
    "(user)?(feedback|rating|vote|thumbs?|verdict|annotation)": _BAD
    | {"bad", "down", "negative", "false", "-1"},
}
# Beside a whole conversation these may be about its subject, such as a claim that was rejected.
_REPLY_REJECTIONS = {_WEIGHT_FIELDS: _NO, "status|review": _BAD}
# Feedback may be an object with these.
_FEEDBACK_FIELDS = "rating", "value", "type", "vote", "thumbs"

_TAG = "think|thinking|thought|reasoning"
_OPENING = rf"<(?:{_TAG})>|<\|begin_of_thought\|>|\[THINK\]|◁think▷"
_CLOSING = rf"</(?:{_TAG})>|<\|end_of_thought\|>|\[/THINK\]|◁/think▷"
_ANY_TAG = re.compile(f"{_OPENING}|{_CLOSING}", re.IGNORECASE)
_BLOCK = re.compile(rf"({_OPENING})(.*?)({_CLOSING}|\Z)", re.DOTALL | re.IGNORECASE)
# Where the prompt opened the block, the reply holds only its end.
_AFTER_REASONING = re.compile(rf"(?<!\w )(?:{_CLOSING})|(?:{_CLOSING})(?! \w)", re.IGNORECASE)
_LEADING_BLOCK = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_PROMPTERS = {"user", "human", "system", "developer"}


class ReplyFilter:
    """Finds what is not to be learnt, and counts it in `left_out`.

    With `data.columns.history_only=null`, only a weight rejects a reply.
    """

    def __init__(self, columns: Columns) -> None:
        self.left_out = LeftOut()
        self._history_only = columns.history_only
        self._taken = set(map(fold, columns.model_dump().values()))
        self._labels = set[str]()
        self._rules = lru_cache(maxsize=256)(self._find_rules)

    def rejects(
        self, place: str, noun: str, fields: Fields, is_reply: bool, history_only: Any = None
    ) -> bool:
        """Tells whether a response, a turn or a conversation is marked as rejected.

        `is_reply` says that the fields cannot be about the whole conversation.
        """
        mark = None
        for field, values in self._rules(tuple(fields), is_reply):
            if noun != "turn" and fold(field) == "label" and len(self._labels) <= 3:
                self._labels.add(as_cell(fields[field]))
            if not (mark or values.isdisjoint(_words_of(fields[field]))):
                mark = field
        if as_cell(history_only).lower() in YES:
            mark = self._history_only
        if mark:
            self.left_out.add(place, noun, f"marked as rejected in {mark}")
        return bool(mark)

    def without_reasoning(self, place: str, text: Any, speaker: object = None) -> Any:
        if isinstance(text, str) and (spoken := _without_reasoning(text, speaker)) != text:
            self.left_out.add(place, "passage", "of a model's reasoning")
            return spoken.strip()
        return text

    def refuse_if_unclear(self, file: str) -> None:
        """Refuses a label that is always 0 or 1, which may be a verdict or a class."""
        if self._labels - {""} == {"0", "1"}:
            raise InputError(
                f"{file}: label is 0 or 1, which may mark rejected replies; if so add "
                "data.leave_out=label=0, and if not, data.columns.history_only=null"
            )

    def _find_rules(self, fields: tuple[str, ...], is_reply: bool) -> list[tuple[str, set[str]]]:
        rules = _REJECTIONS | _REPLY_REJECTIONS if is_reply else _REJECTIONS
        if self._history_only is None:
            rules = {_WEIGHT_FIELDS: _NO} if is_reply else {}
        return [
            (field, set(values))
            for field in fields
            for names, values in rules.items()
            if fold(field) not in self._taken and re.fullmatch(names, alphanumeric(field))
        ]


def _words_of(value: Any) -> list[str]:
    values = [value.get(key) for key in _FEEDBACK_FIELDS] if isinstance(value, dict) else [value]
    cells = (as_cell(inner).lower() for inner in values)
    return [re.sub(r"\.0+$|[ _]|(?<=[a-z])-|[\U0001f3fb-\U0001f3ff]", "", c[:40]) for c in cells]


def _without_reasoning(text: str, speaker: object) -> str:
    """Removes reasoning. A prompt may mention such tags, and so may a reply within a sentence."""
    if not (tag := _ANY_TAG.search(text)):
        return text
    if str(speaker).lower() in _PROMPTERS:
        return _LEADING_BLOCK.sub("", text)
    if end := _AFTER_REASONING.match(text, tag.start()):
        text = text[end.end() :]
    return _BLOCK.sub(_unless_quoted, text)


def _unless_quoted(block: re.Match[str]) -> str:
    before = block.string[max(0, block.start() - 2) : block.start()]
    is_within_sentence = re.search(r"\w $|[`'\"“(]$", before) and not before.endswith("\n")
    is_only_tags = len(block[2].split()) < 2 or not block[3]
    return block[0] if is_within_sentence and is_only_tags else " "
