"""Completion of typed text, with token healing, since the text may end in the middle of a token."""

import heapq
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Int
from rapidfuzz.distance import Prefix

from focusjax.corpus.words import UNSPACED
from focusjax.inference.continuations import Continuations
from focusjax.inference.engine import LONGEST_PREFIX, Tokens
from focusjax.inference.screen import Screen
from focusjax.tokens.codec import Codec, Source
from focusjax.tokens.vocabulary import UNK

_LEAST_PROBABILITY = 0.1  # No less likely a completion is looked for.
_NEARLY_AS_SURE = 0.8  # A longer offer risks the whole, to save one more key.
_HEALED_TOKENS = 3  # So many of the last tokens might be other ones, once the word is finished.
_MOST_CUTS = 12
_MOST_OFFERED_TOKENS = 32  # A model that is stuck in a loop stays sure of every token.
_NEGLIGIBLE_SHARE = 0.02
_IN_A_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}'’]--{UNSPACED}]", regex.VERSION1)
_LAST = "\U0010ffff"


class Offer(NamedTuple):
    text: str = ""
    probability: float = 0.0


class Cut(NamedTuple):
    """One way to read a typed text: some tokens, and the beginning of one more."""

    stem: Tokens
    rest: str
    fitting: Int[np.ndarray, " token"]  # These tokens go on from `rest`.
    stem_prob: float  # It leaves out the tokens that all cuts share.


class Spellings:
    """The text of every piece, to look up by its beginning."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        vocabulary = codec.vocabulary
        ids = range(vocabulary.first_piece, vocabulary.size)
        spelt = sorted((codec.spell(codec.pieces([n], Source([], {}))[0]), n) for n in ids)
        self.texts = [text for text, _ in spelt]
        self.ids = np.array([token for _, token in spelt])
        self.joins: Bool[np.ndarray, " vocab"] = np.zeros(vocabulary.size, bool)
        self.joins[self.ids] = [bool(_IN_A_WORD.match(text)) for text in self.texts]


class Completer:
    """Completes replies to one input."""

    def __init__(
        self, continuations: Continuations, spellings: Spellings, source: Source, screen: Screen
    ) -> None:
        self.after = continuations.after
        self.source = source
        self._spellings = spellings
        self._codec = codec = spellings.codec
        self._screen = screen
        self._copyable = [
            (token, codec.spell(piece)) for piece, token in self.source.unknown.items()
        ]
        if codec.copies_values:  # A value has no space of its own, and may follow one.
            self._copyable += [(token, f" {text}") for token, text in self._copyable]

    def _longer(self, rest: str) -> Int[np.ndarray, " token"]:
        texts = self._spellings.texts
        first = bisect_right(texts, rest) if rest else 0  # A byte of a character has no text yet.
        copied = list({n for n, text in self._copyable if text.startswith(rest) and text != rest})
        return np.append(
            self._spellings.ids[first : bisect_left(texts, rest + _LAST)], copied
        ).astype(int)

    def _begins_a_value(self, rest: str) -> bool:
        return bool(rest) and any(
            text.startswith(rest) and text != rest for _, text in self._copyable
        )

    def _within(self, rest: str) -> list[tuple[int, str]]:
        """Returns the tokens with which `rest` begins, each with what it leaves."""
        texts, found = self._spellings.texts, []
        for length in range(1, len(rest) + 1):
            if texts[(place := bisect_left(texts, rest[:length])) : place + 1] == [rest[:length]]:
                found.append((int(self._spellings.ids[place]), rest[length:]))
        return found

    def cuts(self, typed: str) -> list[Cut]:
        """Returns the likely ways to read the text as tokens. There are none if it is too long."""
        text = " ".join(typed.split())
        tokens = self._codec.spelt(text, self.source)
        ids = tuple(token for token, _ in tokens)
        spelt = [spelling for _, spelling in tokens]
        space = " " if text and typed[-1].isspace() else ""
        if len(ids) >= LONGEST_PREFIX - 1:
            return []
        sure = len(ids)
        while not space and sure and (len(ids) - sure < _HEALED_TOKENS or not spelt[sure - 1]):
            sure -= 1
            if spelt[sure].startswith(" "):
                break
        # A value is one token however many words it has, so it may have begun further back.
        begun = (n for n in range(sure) if self._begins_a_value("".join(spelt[n:]) + space))
        sure = next(begun, sure)
        usual = np.prod(
            [self.after(ids[:n]).next_token[ids[n]] for n in range(sure, len(ids))], dtype=float
        )
        waiting = {ids[:sure]: (-1.0, "".join(spelt[sure:]) + space), ids: (-usual, space)}
        as_typed = Cut(ids, "", self._longer(""), float(usual))
        if ids[-1:] == (UNK,) and not space:  # It is more likely half of a known word.
            del waiting[ids]
        heap = sorted((*entry, stem) for stem, entry in waiting.items())
        cuts: list[Cut] = []
        total = 0.0
        while heap and len(cuts) < _MOST_CUTS and -heap[0][0] >= _NEGLIGIBLE_SHARE * total:
            negative_prob, rest, stem = heapq.heappop(heap)
            cuts.append(cut := Cut(stem, rest, self._longer(rest), -negative_prob))
            total += self.probability_of(cut)
            for token, left in self._within(rest) if len(stem) < LONGEST_PREFIX - 1 else ():
                if (longer := (*stem, token)) not in waiting:
                    token_prob = float(self.after(stem).next_token[token])
                    heapq.heappush(heap, (negative_prob * token_prob, left, longer))
        return [cut for cut in cuts if len(cut.fitting)] or [as_typed]

    def probability_of(self, cut: Cut) -> float:
        """Returns the probability that the reply begins so."""
        if not cut.rest:
            return cut.stem_prob
        return cut.stem_prob * float(self.after(cut.stem).next_token[cut.fitting].sum())

    def probability(self, before: str, text: str, least: float = 0.0) -> float:
        """Returns p(a reply begins with `text` | it begins with `before`), or 0 below `least`."""
        given, ids = ([n for n, _ in self._codec.spelt(t, self.source)] for t in (before, text))
        probability = 0.0 if len(ids) >= LONGEST_PREFIX else 1.0
        for place in range(Prefix.similarity(given, ids), len(ids)):
            if probability <= least:
                break
            probability *= float(self.after(tuple(ids[:place])).next_token[ids[place]])
        return probability if probability > least else 0.0

    def rest_of(self, tokens: Tokens, cut: Cut) -> str | None:
        """Returns what a reply adds to the typed text, or None if it does not go on from it."""
        pieces = self._codec.pieces(tokens, self.source)[len(cut.stem) :]
        text = "".join(map(self._codec.spell, pieces))
        if self._codec.copies_values and not text.startswith(cut.rest):
            # A value or a blank has no space of its own, so what was typed decides.
            text = text.lstrip() if text.startswith(" ") else f" {text}"
        if tokens[: len(cut.stem)] != cut.stem or not text.startswith(cut.rest):
            return None
        text = regex.sub(r"\s+", " ", text)[len(cut.rest) :]
        return text if cut.stem or cut.rest else text.lstrip()

    def _likeliest(self, stem: Tokens, among: Int[np.ndarray, " token"]) -> tuple[Tokens, float]:
        probs = self.after(stem).next_token[among]
        return (*stem, int(among[probs.argmax()])), float(probs.max())

    def _word_ends(self, tokens: Tokens, text: str) -> float:
        """Returns the probability that what comes next is another word."""
        if not _IN_A_WORD.match(text[-1]):
            return 1.0
        joins = self._spellings.joins
        return 1 - float(self.after(tokens).next_token[: len(joins)] @ joins)

    def offer(self, typed: str, least: float = _LEAST_PROBABILITY) -> Offer:
        """Offers the likeliest word, and those after it that are nearly certain."""
        cuts = self.cuts(typed)
        if not (total := sum(map(self.probability_of, cuts))):
            return Offer()
        firsts = [(cut, *self._likeliest(cut.stem, cut.fitting)) for cut in cuts]
        cut, tokens, prob = max(firsts, key=lambda first: first[0].stem_prob * first[2])
        prob *= cut.stem_prob / total
        best = Offer()
        every_token = self._longer("")
        longest = min(LONGEST_PREFIX, len(tokens) + _MOST_OFFERED_TOKENS)
        while prob >= max(least, _NEARLY_AS_SURE * best.probability) and len(tokens) < longest:
            text = self.rest_of(tokens, cut) or ""
            if len(text) > 1 and not text[-1].isspace():  # One character would save no key.
                whole = prob * self._word_ends(tokens, text)
                if whole >= max(least, _NEARLY_AS_SURE * best.probability):
                    best = Offer(text, max(whole, best.probability))
            tokens, token_prob = self._likeliest(tokens, every_token)
            prob *= token_prob
        screened = self._screen.completion(typed, best.text)
        return best._replace(text=screened) if len(screened) > 1 else Offer()
