"""Focuses as clusters of replies: k-means on the sphere, with anchors and bounds on the shares."""

import numpy as np
from jaxtyping import Float
from sklearn.preprocessing import normalize

from focusjax.focuses.labeller import Labels, Linear, Scores
from focusjax.focuses.terms import Vectors
from focusjax.tokens.vocabulary import NO_FOCUS

_STARTS = 10
_ROUNDS = 30
_SHARES = 0.25, 2.5  # the least and the most for a focus, as multiples of an equal share
_SWEEPS = 3


def centres(vectors: Vectors, labels: Labels, count: int) -> Float[np.ndarray, "terms focuses"]:
    members = (labels[:, None] == np.arange(count)).astype(np.float32)
    return normalize(vectors.T @ members, axis=0)


def _balancing_bias(scores: Scores) -> Float[np.ndarray, " focuses"]:
    """Moves each focus that is nearly empty, or that dominates, to its bound."""
    count = scores.shape[1]
    least, most = _SHARES[0] / count, min(_SHARES[1] / count, 1.0)
    bias = np.zeros(count, np.float32)
    for focus in np.tile(np.arange(count), _SWEEPS):
        biased = scores + bias
        share = (biased.argmax(1) == focus).mean()
        if not least <= share <= most:
            lead = biased[:, focus] - np.delete(biased, focus, axis=1).max(1)
            bias[focus] -= np.quantile(lead, 1 - np.clip(share, least, most))
    return bias


def _cluster(
    vectors: Vectors, anchors: Labels, count: int, seed: list[int]
) -> tuple[float, Linear]:
    random, known = np.random.default_rng(seed), anchors.max() + 1
    labels = anchors
    if known < count:  # the new focuses start as random shares of the rest
        labels = np.where(anchors == NO_FOCUS, random.integers(known, count, len(anchors)), anchors)
    for _ in range(_ROUNDS):
        weights = centres(vectors, labels, count)
        scores = vectors @ weights
        bias, before = _balancing_bias(scores), labels
        labels = np.where(anchors == NO_FOCUS, (scores + bias).argmax(1), anchors)
        if (labels == before).all():
            break
    return scores[np.arange(len(labels)), labels].sum(), Linear(weights, bias)


def discover(vectors: Vectors, anchors: Labels, count: int, seed: int) -> Linear:
    """The tightest of several clusterings. The anchors' focuses come first, then the largest."""
    tries = (_cluster(vectors, anchors, count, [seed, start]) for start in range(_STARTS))
    _, best = max(tries, key=lambda tried: tried[0])
    sizes = np.bincount(best.scores(vectors).argmax(1), minlength=count)
    known = anchors.max() + 1
    order = [*range(known), *(known + np.argsort(-sizes[known:], kind="stable"))]
    return Linear(best.weights[:, order], best.bias[order])
