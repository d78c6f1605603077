"""This module applies the rule that a reply may hold a value only if it is known or standing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

import regex

from focusjax.corpus.records import Turn
from focusjax.corpus.words import BLANK, WORD, tokenize
from focusjax.facts.names import Usage
from focusjax.facts.patterns import (
    Kind,
    Value,
    find_patterns,
    implied_keys,
    loose_keys,
    phrase_key,
)

_CONTEXT_SIZES = 2, 3, 4, 6  # These are in words.
_SENTENCE_END = regex.compile(r"[.!?。！？]")
# This finds the value of a record's field, as in `name = Oak & Ash;` or `"name": "Oak & Ash"`.
_FIELD = regex.compile(
    r"""(?<== )[^;|=]{1,100}?(?=;| \||$)|(?<=["']: ?["'])[^"]{1,100}?(?=["'][,} ])"""
)
_BLANKS = regex.compile(r"__+(?: ?_+)*")
_MAX_CACHED_LENGTH = 1000
_CACHE_SIZE = 2048


@dataclass
class Known:
    """These are the values and words that a conversation holds."""

    values: list[Value] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    words: str = ""

    def add(self, other: "Known") -> None:
        self.values += other.values
        self.keys |= other.keys
        self.words += other.words

    def latest(self) -> list[str]:
        """Returns the text of each value once, from the latest turn back."""
        return list({value.key: value.text for value in reversed(self.values)}.values())

    def holds(self, value: Value) -> bool:
        if value.key in self.keys:
            return True
        if value.kind in (Kind.NUMBER, Kind.TIME):
            return False
        if f" {phrase_key(value.text)} " in self.words:
            return True
        # Two values that stand side by side look like one.
        whole = {known.key for known in self.values}
        words = value.key.split()
        halves = ((words[:cut], words[cut:]) for cut in range(1, len(words)))
        return any({" ".join(first), " ".join(second)} <= whole for first, second in halves)


def with_contexts(text: str, values: Sequence[Value]) -> Iterator[tuple[Value, list[str]]]:
    """Yields each value with the words of its sentence that lead up to it, in several lengths.

    The words after it make up for missing ones. Values are masked, so the words name nobody.
    """
    tokens: list[str] = []
    indices = []
    offset = 0
    for value in values:
        tokens += tokenize(text[offset : value.start])
        indices.append(len(tokens))
        tokens.append("_")
        offset = value.end
    tokens += tokenize(text[offset:])

    def sentence(words: Iterable[str]) -> list[str]:
        within = takewhile(lambda word: not _SENTENCE_END.match(word), words)
        return [word for word in within if word == "_" or word[0].isalnum()]

    reach = 2 * max(_CONTEXT_SIZES)
    for value, index in zip(values, indices, strict=True):
        before = sentence(tokens[max(0, index - reach) : index][::-1])
        after = sentence(tokens[index + 1 : index + 1 + reach])
        contexts = (
            " ".join([*before[:size][::-1], "*", *after[: max(0, size - len(before))]])
            for size in _CONTEXT_SIZES
        )
        yield value, list(dict.fromkeys(contexts))


@dataclass(frozen=True)
class FactChecker:
    """It knows only what several conversations share. An empty one goes by patterns alone."""

    usage: Usage = field(default_factory=Usage)
    # This is a value's key for each context.
    standing: Mapping[str, str] = field(default_factory=dict)
    # Any words may give these standing facts, such as a hotline.
    anywhere: frozenset[str] = frozenset()

    def values(self, text: str) -> Sequence[Value]:
        """Returns the text's values in their order, with none inside another."""
        return self.known_from(text).values

    def known_from(self, text: str) -> Known:
        """Returns what one turn makes known. It may be cached, so it must not be changed."""
        return self._read(text) if len(text) > _MAX_CACHED_LENGTH else self._cached_read(text)

    @cached_property
    def _cached_read(self) -> Callable[[str], Known]:
        return lru_cache(_CACHE_SIZE)(self._read)

    def _read(self, text: str) -> Known:
        values = self._find(text)
        keys = loose_keys(text, values).union(*map(implied_keys, values))
        return Known(values, keys, f" {phrase_key(text)} |")

    def _find(self, text: str) -> list[Value]:
        patterns = list(find_patterns(text))
        rest = masked(text, (value for value in patterns if value.kind != Kind.NAME))
        names = self.usage.find_names(rest)
        names += [value[:2] for value in patterns if value.kind == Kind.NAME]
        starts = {start for start, _ in names}
        names += [
            field.span()
            for field in _FIELD.finditer(text)
            if not (starts.isdisjoint(range(*field.span())) or field.group()[0].islower())
        ]
        found: list[Value] = []
        spans = [Value(start, end, "", Kind.NAME, "") for start, end in names]
        for value in sorted(spans + patterns, key=lambda value: (value.start, -value.end)):
            if found and value.start < found[-1].end:
                if value.end <= found[-1].end:
                    continue
                value = Value(found.pop().start, value.end, "", Kind.NAME, "")
            if not value.text:
                words = text[value.start : value.end]
                value = value._replace(text=words, key=phrase_key(words))
            found.append(value)
        return found

    def known(self, texts: Iterable[str]) -> Known:
        known = Known()
        for text in texts:
            known.add(self.known_from(text))
        return known

    def known_in(self, turns: Iterable[Turn]) -> Known:
        """Returns what the turns make known, which includes their speakers' names."""
        return self.known(text for turn in turns for text in (turn.speaker, turn.text))

    def standing_in(self, text: str) -> list[Value]:
        """Returns the values that are standing facts, in the words in which the lead gives them."""
        if not (values := self.values(text) if self.standing else ()):
            return []
        return [
            value
            for value, contexts in with_contexts(text, values)
            if any(self.standing.get(context) == value.key for context in contexts)
        ]

    def made_up(self, text: str, known: Known) -> list[Value]:
        unknown = [v for v in self.values(text) if not (known.holds(v) or v.key in self.anywhere)]
        standing = self.standing_in(text) if unknown else ()
        return [value for value in unknown if value not in standing]

    def blanked(self, text: str, known: Known, typed: int = 0) -> str:
        """Returns the text with a blank for each made-up value.

        Its first `typed` characters are the user's own. They stay, and their values are known.
        """
        parts = []
        offset = typed
        if typed:
            conversation = known
            known = self.known([text[:typed]])
            known.add(conversation)
        for value in self.made_up(text, known):
            if value.end > typed:
                start = max(value.start, typed)
                parts += [text[offset:start], " " + BLANK if text[start].isspace() else BLANK]
                offset = value.end
        return text[:typed] + _BLANKS.sub(BLANK, "".join([*parts, text[offset:]]))

    def safe_completion(self, typed: str, completion: str, known: Known) -> str:
        """Returns as much of the completion as comes before any blank."""
        blanked = self.blanked(typed + completion, known, len(typed))
        safe, blank, _ = blanked[len(typed) :].partition(BLANK)
        ends = [word.end() for word in WORD.finditer(safe) if word.group()[0].isalnum()]
        return safe[: max(ends, default=0)] if blank else safe


def masked(text: str, spans: Iterable[tuple[int, int, *tuple[Any, ...]]]) -> str:
    """Returns the text with the characters of each span masked, so that offsets stay the same."""
    letters = list(text)
    for start, end, *_ in spans:
        letters[start:end] = "_" * (end - start)
    return "".join(letters)
