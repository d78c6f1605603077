"""Going on from what was typed, which may end in the middle of a token."""

import heapq
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Int
from rapidfuzz.distance import Prefix

from focusjax.corpus.words import UNSPACED
from focusjax.facts.checker import Known
from focusjax.inference.continuations import MOST_TYPED, Continuations, Tokens
from focusjax.tokens.codec import Codec, Source
from focusjax.tokens.vocabulary import UNK

LEAST_SURE = 0.1  # no less likely a completion is looked for
_NEARLY_AS_SURE = 0.8  # a longer offer risks the whole, to save one more key
_BACK = 3  # so many of the last tokens might be other ones, once the word is finished
_MOST_CUTS, _NEGLIGIBLE = 12, 0.02
_IN_A_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}'’]--{UNSPACED}]", regex.VERSION1)
_LAST = "\U0010ffff"


class Offer(NamedTuple):
    text: str = ""
    probability: float = 0.0


class Cut(NamedTuple):
    """One way to read a typed text: some tokens, and the beginning of one more."""

    stem: Tokens
    rest: str
    fitting: Int[np.ndarray, " token"]  # which go on from `rest`
    odds: float  # of the stem, against those of the other cuts


class Spellings:
    """The text of every piece, to look up by its beginning."""

    def __init__(self, codec: Codec) -> None:
        self.codec, vocabulary, nothing = codec, codec.vocabulary, Source([], {})
        ids = range(vocabulary.first_piece, vocabulary.size)
        spelt = sorted((codec.spell(codec.pieces([own], nothing)[0]), own) for own in ids)
        self.texts, self.ids = [text for text, _ in spelt], np.array([own for _, own in spelt])
        self.joins: Bool[np.ndarray, " vocab"] = np.zeros(vocabulary.size, bool)
        self.joins[self.ids] = [bool(_IN_A_WORD.match(text)) for text in self.texts]


class Typing:
    """Of a reply to one input."""

    def __init__(
        self,
        continuations: Continuations,
        spellings: Spellings,
        source: Source,
        copies: bool,
        known: Known | None,
    ) -> None:
        """Completions are screened against what is `known`, unless that is None."""
        self._known = known
        self.after, self._spellings, codec = continuations.after, spellings, spellings.codec
        self._codec = codec
        self.source = source if copies else source._replace(unknown={})
        self._copyable = [
            (token, codec.spell(piece)) for piece, token in self.source.unknown.items()
        ]
        if codec.copies_values:  # A value has no space of its own, and may follow one.
            self._copyable += [(token, f" {text}") for token, text in self._copyable]

    def _longer(self, rest: str) -> Int[np.ndarray, " token"]:
        texts = self._spellings.texts
        first = bisect_right(texts, rest) if rest else 0  # a byte of a character has no text yet
        copied = list({n for n, text in self._copyable if text.startswith(rest) and text != rest})
        return np.append(
            self._spellings.ids[first : bisect_left(texts, rest + _LAST)], copied
        ).astype(int)

    def _within(self, rest: str) -> list[tuple[int, str]]:
        """The tokens with which `rest` begins, each with what it leaves."""
        texts, found = self._spellings.texts, []
        for length in range(1, len(rest) + 1):
            if texts[(place := bisect_left(texts, rest[:length])) : place + 1] == [rest[:length]]:
                found.append((int(self._spellings.ids[place]), rest[length:]))
        return found

    def cuts(self, typed: str) -> list[Cut]:
        """The likely ways to read it. There are none if it is too long."""
        text = " ".join(typed.split())
        tokens = self._codec.spelt(text, self.source)
        ids = tuple(token for token, _ in tokens)
        spelt = [spelling for _, spelling in tokens]
        space = " " if text and typed[-1].isspace() else ""
        if len(ids) >= MOST_TYPED - 1:
            return []
        sure = len(ids)
        while not space and sure and (len(ids) - sure < _BACK or not spelt[sure - 1]):
            sure -= 1
            if spelt[sure].startswith(" "):
                break
        usual = np.prod(
            [self.after(ids[:n]).next_token[ids[n]] for n in range(sure, len(ids))], dtype=float
        )
        waiting = {ids[:sure]: (-1.0, "".join(spelt[sure:]) + space), ids: (-usual, space)}
        as_typed = Cut(ids, "", self._longer(""), float(usual))
        if ids[-1:] == (UNK,) and not space:  # more likely half of a known word
            del waiting[ids]
        heap, cuts, total = sorted((*own, stem) for stem, own in waiting.items()), list[Cut](), 0.0
        while heap and len(cuts) < _MOST_CUTS and -heap[0][0] >= _NEGLIGIBLE * total:
            less_odds, rest, stem = heapq.heappop(heap)
            cuts.append(cut := Cut(stem, rest, self._longer(rest), -less_odds))
            total += self.odds(cut)
            for token, left in self._within(rest) if len(stem) < MOST_TYPED - 1 else ():
                if (longer := (*stem, token)) not in waiting:
                    own = less_odds * float(self.after(stem).next_token[token])
                    heapq.heappush(heap, (own, left, longer))
        return [cut for cut in cuts if len(cut.fitting)] or [as_typed]

    def odds(self, cut: Cut) -> float:
        """That the reply begins so."""
        if not cut.rest:
            return cut.odds
        return cut.odds * float(self.after(cut.stem).next_token[cut.fitting].sum())

    def probability(self, before: str, text: str, least: float = 0.0) -> float:
        """That a reply which begins with `before` goes on to `text`. It is 0 below `least`."""
        given, ids = ([n for n, _ in self._codec.spelt(t, self.source)] for t in (before, text))
        probability = 0.0 if len(ids) >= MOST_TYPED else 1.0
        for place in range(Prefix.similarity(given, ids), len(ids)):
            if probability <= least:
                break
            probability *= float(self.after(tuple(ids[:place])).next_token[ids[place]])
        return probability if probability > least else 0.0

    def rest_of(self, tokens: Tokens, cut: Cut) -> str | None:
        """What a reply adds to the typed text, unless it does not go on from it."""
        pieces = self._codec.pieces(tokens, self.source)[len(cut.stem) :]
        text = "".join(map(self._codec.spell, pieces))
        if tokens[: len(cut.stem)] != cut.stem or not text.startswith(cut.rest):
            return None
        text = regex.sub(r"\s+", " ", text)[len(cut.rest) :]
        return text if cut.stem or cut.rest else text.lstrip()

    def _likeliest(self, stem: Tokens, among: Int[np.ndarray, " token"]) -> tuple[Tokens, float]:
        odds = self.after(stem).next_token[among]
        return (*stem, int(among[odds.argmax()])), float(odds.max())

    def _word_ends(self, tokens: Tokens, text: str) -> float:
        """The probability that what comes next is another word."""
        if not _IN_A_WORD.match(text[-1]):
            return 1.0
        joins = self._spellings.joins
        return 1 - float(self.after(tokens).next_token[: len(joins)] @ joins)

    def offer(self, typed: str, least: float = LEAST_SURE) -> Offer:
        """The likeliest word, and those after it that are nearly certain."""
        cuts = self.cuts(typed)
        if not (total := sum(map(self.odds, cuts))):
            return Offer()
        firsts = [(cut, *self._likeliest(cut.stem, cut.fitting)) for cut in cuts]
        cut, tokens, chance = max(firsts, key=lambda own: own[0].odds * own[2])
        chance, best, every = chance * cut.odds / total, Offer(), self._longer("")
        while chance >= max(least, _NEARLY_AS_SURE * best.probability) and len(tokens) < MOST_TYPED:
            text = self.rest_of(tokens, cut) or ""
            if len(text) > 1 and not text[-1].isspace():  # one character would save no key
                whole = chance * self._word_ends(tokens, text)
                if whole >= max(least, _NEARLY_AS_SURE * best.probability):
                    best = Offer(text, max(whole, best.probability))
            tokens, odds = self._likeliest(tokens, every)
            chance *= odds
        if self._known is None or not best.text:
            return best
        safe = self._codec.checker.safe_completion(typed, best.text, self._known)
        return best._replace(text=safe) if len(safe) > 1 else Offer()
