"""Fits `frg_lm`'s final ranker, so that the checkpoint with the best text also ranks well.

It is a product of three: the ranker that was trained with the text, one that is fitted to frozen
states, and one that is fitted to the words of all of train. Valid decides how much each counts.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from focusjax.core.regression import fit_softmax, fit_standardized
from focusjax.corpus.choices import conversation_of
from focusjax.corpus.examples import Example
from focusjax.inference.final_ranker import FinalRanker, terms_of
from focusjax.models.base import Params

_LEAST_CONVERSATIONS = 5  # A rarer word could be someone's name, and an export holds these.
_STATES_PENALTY, _WORDS_PENALTY = 1000.0, 1.0
_EVEN_MIX = np.full(3, 0.5)


class Labelled(NamedTuple):
    examples: Sequence[Example]
    focuses: Int[np.ndarray, " turn"]
    states: Float[np.ndarray, "turn state"] | None = None


def fit_ranker(trained: Params, train: Labelled, read: Labelled, valid: Labelled) -> FinalRanker:
    """`read` is the part of train whose states are known, as those of `valid` are."""
    assert read.states is not None and valid.states is not None
    with_text = np.vstack([trained["kernel"], trained["bias"]])
    counts = np.bincount(train.focuses, minlength=with_text.shape[1]) + 1
    prior = np.log(counts / counts.sum())

    def from_prior(turns: Labelled) -> tuple[np.ndarray, np.ndarray]:
        return turns.focuses, np.tile(prior, (len(turns.focuses), 1))

    on_states = fit_standardized(read.states, *from_prior(read), _STATES_PENALTY)
    terms = _shared_terms(train.examples)
    on_words = fit_softmax(_vectors(train.examples, terms), *from_prior(train), _WORDS_PENALTY)

    with_text[-1] -= prior  # Each of the three then has only what it adds to the prior.
    states = np.column_stack([valid.states, np.ones(len(valid.states))])
    gains = states @ with_text, states @ on_states, _vectors(valid.examples, terms) @ on_words
    mix = _best_mix(np.stack(gains, -1), prior, valid.focuses)
    dense = mix[0] * with_text + mix[1] * on_states
    parts = dense[:-1], dense[-1] + prior, mix[2] * on_words
    kernel, bias, by_term = (part.astype(np.float32) for part in parts)
    return FinalRanker(kernel, bias, np.array(terms, str), by_term)


def accuracy(ranker: FinalRanker, turns: Labelled) -> float:
    """With few turns, it stays near a half."""
    assert turns.states is not None
    log_ranks = map(ranker.with_words, turns.states @ ranker.kernel + ranker.bias, turns.examples)
    hits = sum(own.argmax() == focus for own, focus in zip(log_ranks, turns.focuses, strict=True))
    return (hits + 1) / (len(turns.focuses) + 2)


def _shared_terms(examples: Sequence[Example]) -> list[str]:
    conversations = defaultdict(set)
    for example in examples:
        for term in terms_of(example):
            conversations[term].add(conversation_of(example))
    return sorted(term for term, ids in conversations.items() if len(ids) >= _LEAST_CONVERSATIONS)


def _vectors(examples: Sequence[Example], terms: Sequence[str]) -> Any:
    columns = {term: column for column, term in enumerate(terms)}
    entries = np.array(
        [
            (len(own) ** -0.5, row, columns[term])
            for row, own in enumerate(map(terms_of, examples))
            for term in own
            if term in columns
        ]
    ).reshape(-1, 3)
    return csr_array((entries[:, 0], entries[:, 1:].T.astype(int)), (len(examples), len(terms)))


def _best_mix(
    gains: Float[np.ndarray, "turn focus 3"],
    prior: Float[np.ndarray, " focus"],
    focuses: Int[np.ndarray, " turn"],
) -> Float[np.ndarray, " 3"]:
    """A small validation split moves the weights little from an even mix."""

    def loss(mix: np.ndarray) -> float:
        log_probs = log_softmax(prior + gains @ mix, axis=1)[np.arange(len(focuses)), focuses]
        return 4 * np.square(mix - _EVEN_MIX).sum() - log_probs.sum()

    return minimize(loss, _EVEN_MIX, bounds=[(0, None)] * len(_EVEN_MIX)).x
