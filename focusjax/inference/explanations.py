"""What the model looked at while it wrote a reply, in the words that people see and click."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, takewhile
from typing import Any, NamedTuple, Self

import numpy as np
import regex
from jaxtyping import Float, Int, Real

from focusjax.core.candidates import Candidate
from focusjax.corpus.words import WORD, spans
from focusjax.inference.decoding import Trace
from focusjax.tokens.codec import Codec, Source
from focusjax.tokens.vocabulary import PAD

_LONGEST_PHRASE, _MOST_PHRASES = 6, 3
_ONE_WORD = " |"  # It holds a mark's place in the text.
# It includes the space before, which may be a token of its own.
_NAME_OR_NUMBER = regex.compile(
    r"(?:(?<![\p{LC}\d])| )(?:\p{LC}*+\d(?:[\p{LC}\d]|[.,:/-](?=\d))*|\p{Lu}[\p{LC}\p{M}]+)"
)


class Word(NamedTuple):
    text: str  # It includes the space before it.
    is_mark: bool  # A mark stands for a speaker or a block.


@dataclass(frozen=True)
class Wording:
    tokens: list[Word]

    @classmethod
    def of(cls, codec: Codec, ids: Sequence[int], source: Source) -> Self:
        pieces = zip(map(codec.is_text, ids), codec.pieces(ids, source), strict=True)
        return cls(
            [Word(codec.spell(p) if is_text else f" {p}", not is_text) for is_text, p in pieces]
        )

    @cached_property
    def words(self) -> list[Word]:
        lasts = np.searchsorted(self._token_ends, [stop for _, stop in self._word_places])
        return [
            self.tokens[last] if self.tokens[last].is_mark else Word(self._text[start:stop], False)
            for (start, stop), last in zip(self._word_places, lasts.tolist(), strict=True)
        ]

    def sum_by_word(self, values: Float[np.ndarray, " token"]) -> Float[np.ndarray, " word"]:
        """A token's value is shared among the words that it spans."""
        lengths = np.diff(self._token_ends, prepend=0).clip(1)
        return self._shared @ (values / lengths)

    def mean_by_word(self, values: Float[np.ndarray, " token"]) -> Float[np.ndarray, " word"]:
        return self._shared @ values / self._shared.sum(1)

    def heaviest(self, focus: Float[np.ndarray, " token"]) -> tuple[str, ...]:
        """Joins the words with half of the top weight into phrases, unless the focus is flat."""
        weights = self.mean_by_word(focus)
        top = weights.max(initial=0)
        if not top or (
            weights.all() and len(weights) > _LONGEST_PHRASE and top < 2 * weights.mean()
        ):
            return ()
        runs = groupby(zip(weights, self.words, strict=True), lambda pair: pair[0] >= top / 2)
        phrases = [list(run) for is_heavy, run in runs if is_heavy]
        phrases.sort(key=lambda run: -max(weight for weight, _ in run))
        return tuple(
            "".join(word.text for _, word in run).strip() for run in phrases[:_MOST_PHRASES]
        )

    def marked(self, phrases: Sequence[str]) -> list[bool]:
        """Marks the tokens of the phrases, which are found as whole words in any letter case."""
        places = [(at.start, at.stop) for phrase in phrases for at in spans(self._text, phrase)]
        touched = self._overlap(places).sum(0).tolist()
        return [
            hit > 0 and not token.is_mark and not token.text.isspace()
            for hit, token in zip(touched, self.tokens, strict=True)
        ]

    def lacking(self, turns: Sequence[str]) -> list[int]:
        """Returns the places of the turns that are not here whole. The first may be pinned."""
        left = "".join(
            "".join(token.text.split()) for token in self.tokens if not token.is_mark
        ).lower()
        texts = ["".join(text.lower().split()) for text in turns]
        while texts and (start := left.rfind(texts[-1])) >= 0:
            left = left[:start]
            texts.pop()
        pinned = takewhile(lambda text: f":{text}" in left, texts[:-1])  # It follows a name.
        return list(range(len(list(pinned)), len(texts)))

    def continues_word(self) -> list[bool]:
        """Tells whether each token goes on with a name or a number that began before it."""
        inside = self._overlap([word.span() for word in _NAME_OR_NUMBER.finditer(self._text)]) > 0
        return [False, *((inside[:, 1:] & inside[:, :-1]).sum(0) > 0).tolist()][: len(self.tokens)]

    @cached_property
    def _texts(self) -> list[str]:
        return [_ONE_WORD if token.is_mark else token.text for token in self.tokens]

    @cached_property
    def _text(self) -> str:
        return "".join(self._texts)

    @cached_property
    def _token_ends(self) -> np.ndarray:
        return np.cumsum([len(text) for text in self._texts], dtype=int)

    @cached_property
    def _word_places(self) -> list[tuple[int, int]]:
        return list(pairwise([0, *(word.end() for word in WORD.finditer(self._text))]))

    @cached_property
    def _shared(self) -> Real[np.ndarray, "word token"]:
        return self._overlap(self._word_places)

    def _overlap(self, places: list[tuple[int, int]]) -> Real[np.ndarray, "place token"]:
        """Counts shared characters. An empty token is a part of the character that follows it."""
        starts, stops = np.reshape(places, (-1, 2)).T[..., None]
        ends = self._token_ends
        begins = ends - np.diff(ends, prepend=0)
        return (np.minimum(stops, np.maximum(ends, begins + 1)) - np.maximum(starts, begins)).clip(
            0
        )


class Reply(NamedTuple):
    candidate: Candidate
    source: Source
    tokens: Int[np.ndarray, " length"]
    trace: Callable[[], Trace] | None  # Most drafts are never shown, so it waits to be called.
    fit: float = 0.0  # These are the judge's log-odds.


@dataclass(frozen=True)
class Explanation:
    candidate: Candidate
    source: Wording
    reply: Wording
    attention: Float[np.ndarray, "steps source"]  # The last row is the end token's.
    copied: Float[np.ndarray, " reply"]  # This is the pointer's share in each token.
    focus: Float[np.ndarray, " source"] | None  # This is the CVAE's Eq. 3.

    @classmethod
    def of_each(cls, replies: Sequence[Reply], codec: Codec) -> list[Self]:
        """Explains one input's replies, which share its wording."""
        if not replies:
            return []
        read = Wording.of(codec, replies[0].source.ids, replies[0].source)
        return [cls._of(reply, read, codec) for reply in replies]

    @classmethod
    def _of(cls, reply: Reply, read: Wording, codec: Codec) -> Self:
        candidate, source, tokens, traced, _ = reply
        ids, width = tokens[tokens != PAD].tolist(), len(source.ids)
        nothing: Any = np.zeros((len(ids) + 1, width))  # No search found a triggered row.
        trace = traced() if traced else Trace(nothing, nothing[:, 0], None)
        attention, copied = trace.attention[: len(ids) + 1, :width], trace.copied[: len(ids)]
        wording = Wording.of(codec, ids, source)
        if codec.text(ids, source) != candidate.text:  # The text is not what was decoded.
            wording = Wording([Word(candidate.text, False)])
            attention, copied = attention.mean(0, keepdims=True).repeat(2, 0), nothing[0, :1]
        return cls(
            candidate,
            read,
            wording,
            np.array(attention, float),
            np.array(copied, float),
            None if trace.word_focus is None else np.array(trace.word_focus[:width], float),
        )

    @property
    def coverage(self) -> Float[np.ndarray, " source"]:
        return self.attention.mean(0)
