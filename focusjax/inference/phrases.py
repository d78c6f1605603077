"""The lead's set phrases, as an n-gram model that completion mixes with the network.

A small network is unsure of a long phrase that it has seen a few times, and counts are not. Only
n-grams that several conversations share are kept, so none gives away what one person was told.
The phrases of the conversation at hand count too, as in a cache model (Kuhn and De Mori 1990).
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from focusjax.tokens.vocabulary import PAD, START, UNK

_ORDER = 6
_LEAST_CONVERSATIONS = 3
_DISCOUNT = 0.75  # Each count gives up this much to the shorter context.
_PRIOR = 2  # The shorter context is worth this many conversations more.
_WEIGHT = 0.6  # The counts have this share of the mixture.
# After so many tokens that the conversation has had, what followed them there has this share.
_RECALLED_WEIGHTS = {3: 0.4, 2: 0.2, 1: 0.05}

Gram = tuple[int, ...]
Probabilities = Float[np.ndarray, " extended"]
Mixer = Callable[[Gram, Probabilities], Probabilities]


@dataclass(frozen=True)
class Phrases:
    """An n-gram counts once in a conversation, however often it is said there."""

    contexts: Int[np.ndarray, "gram context"]  # They are sorted, with padding in front.
    tokens: Int[np.ndarray, " gram"]
    shares: Float[np.ndarray, " gram"]  # What a context's shares leave goes to the shorter one.
    vocabulary: int  # A later id is a copied value. All of those count as the unknown token.

    @classmethod
    def count(cls, conversations: Iterable[Iterable[Sequence[int]]], vocabulary: int) -> Self:
        """Takes each conversation's replies."""
        grams, contexts = Counter[Gram](), Counter[Gram]()
        for replies in conversations:
            found = {
                padded[start:end]
                for padded in (_started(reply, vocabulary) for reply in replies)
                for end in range(2, len(padded) + 1)
                for start in range(max(0, end - _ORDER), end - 1)
            }
            grams.update(found)
            contexts.update(gram[:-1] for gram in found)
        shared = sorted(
            (_padded(gram[:-1]), gram[-1], (count - _DISCOUNT) / (contexts[gram[:-1]] + _PRIOR))
            for gram, count in grams.items()
            if count >= _LEAST_CONVERSATIONS
        )
        return cls(
            np.array([context for context, _, _ in shared], np.int32).reshape(-1, _ORDER - 1),
            np.array([token for _, token, _ in shared], np.int32),
            np.array([share for _, _, share in shared], np.float32),
            vocabulary,
        )

    def mixer(self, turns: Iterable[Gram]) -> Mixer:
        """Returns `mixed`, with the phrases of one conversation's turns mixed in as well."""
        following = defaultdict[Gram, list[int]](list)
        for turn in turns:
            for length in _RECALLED_WEIGHTS:
                for end in range(length, len(turn)):
                    following[turn[end - length : end]].append(turn[end])

        def mix(before: Gram, network: Probabilities) -> Probabilities:
            mixed = self.mixed(before, network)
            for length, weight in _RECALLED_WEIGHTS.items():
                if len(before) >= length and (tokens := following.get(before[-length:])):
                    # The value that followed then may be out of date, so none is recalled.
                    words = [token for token in tokens if UNK != token < self.vocabulary]
                    shares = np.bincount(words, minlength=len(mixed)) * weight / len(tokens)
                    return (mixed * (1 - shares.sum()) + shares).astype(mixed.dtype)
            return mixed

        return mix

    def mixed(self, before: Sequence[int], network: Probabilities) -> Probabilities:
        """Returns the next token's probabilities. The counts back off to the network's."""
        counted, padded = network, _started(before, self.vocabulary)
        for length in range(1, min(_ORDER, len(padded) + 1)):
            if (rows := self._rows.get(_padded(padded[-length:]))) is None:
                break
            tokens, shares = self.tokens[rows], self.shares[rows]
            is_value = tokens == UNK  # Only the network knows which value it is.
            counted = counted * (1 - shares.sum()) + network * shares[is_value].sum()
            counted[tokens[~is_value]] += shares[~is_value]
        return network + _WEIGHT * (counted - network)

    @cached_property
    def _rows(self) -> dict[Gram, slice]:
        rows, start = {}, 0
        for context, same in groupby(map(tuple, self.contexts.tolist())):
            rows[context] = slice(start, start := start + len(list(same)))
        return rows


def _started(reply: Sequence[int], vocabulary: int) -> Gram:
    return START, *(token if token < vocabulary else UNK for token in reply)


def _padded(context: Gram) -> Gram:
    return (PAD,) * (_ORDER - 1 - len(context)) + context
