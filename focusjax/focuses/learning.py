"""Learning a labeller: by clustering the replies, or from a few labels."""

from collections.abc import Iterable
from itertools import count, islice
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.utils.class_weight import compute_sample_weight

from focusjax.core.config import Config
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example
from focusjax.corpus.words import find_name
from focusjax.focuses.labeller import (
    DISCOVERED,
    NO_FOCUS,
    Labeller,
    Labels,
    Linear,
    Scores,
    TfIdf,
    Vectors,
    focus_ids,
)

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
    """The tightest of several spherical k-means. The anchors' focuses come first, then by size."""
    tries = (_cluster(vectors, anchors, count, [seed, start]) for start in range(_STARTS))
    _, best = max(tries, key=lambda tried: tried[0])
    sizes = np.bincount(best.scores(vectors).argmax(1), minlength=count)
    known = anchors.max() + 1
    order = [*range(known), *(known + np.argsort(-sizes[known:], kind="stable"))]
    return Linear(best.weights[:, order], best.bias[order])


_LABEL_WEIGHT = 10  # of a given label, against a guess
_SHARPNESS = 3  # a few labels give timid scores, whose softmax says little about the argmax
_MATCHING_ROUNDS = 30


def margins(linear: Linear, vectors: Vectors) -> Float[np.ndarray, " texts"]:
    """How far the best focus leads the next."""
    scores = np.sort(linear.scores(vectors), axis=1)
    return scores[:, -1] - scores[:, -2]


def _fit(vectors: Vectors, labels: Labels, importance: Float[np.ndarray, " texts"]) -> Linear:
    """`importance` is each text's weight times C, an argument that scikit-learn is dropping."""
    fitted = LogisticRegression(max_iter=500).fit(vectors, labels, importance)
    weights, bias = fitted.coef_.T, fitted.intercept_
    if len(bias) == 1:  # two classes are given as one difference
        weights, bias = np.hstack([-weights, weights]) / 2, np.hstack([-bias, bias]) / 2
    return Linear(weights.astype(np.float32), bias.astype(np.float32))


def _with_shares(linear: Linear, vectors: Vectors, labels: Labels) -> Linear:
    """Shifts the bias until each focus has the share that it has of the labels."""
    wanted, scores = np.bincount(labels) / len(labels), linear.scores(vectors)
    shift = np.zeros_like(linear.bias)
    for _ in range(_MATCHING_ROUNDS):
        shares = softmax(_SHARPNESS * (scores + shift), axis=1).mean(0)
        shift += np.log(wanted / shares) / _SHARPNESS
    return linear._replace(bias=linear.bias + shift)


def learn_from_few(vectors: Vectors, labels: Labels) -> Linear:
    """Logistic regression, trained again on its own surest guesses. It needs two focuses."""
    given = labels != NO_FOCUS
    first = _fit(
        vectors[given], labels[given], 100 * compute_sample_weight("balanced", labels[given])
    )
    first = _with_shares(first, vectors, labels[given])

    guesses, sureness = first.scores(vectors).argmax(1), margins(first, vectors)
    used = given.copy()
    for focus in np.unique(guesses):  # the surer half of each
        used |= (guesses == focus) & (sureness > np.median(sureness[guesses == focus]))
    targets, weights = np.where(given, labels, guesses), np.where(given, _LABEL_WEIGHT, 1)
    student = _fit(vectors[used], targets[used], 10 * weights[used])
    return _with_shares(student, vectors, labels[given])


_MOST_REPLIES = 30_000  # labelled ones, and as many without a label


class Replies(NamedTuple):
    """A sample of the examples, with the first reply of each as a vector."""

    examples: list[Example]
    terms: TfIdf
    vectors: Vectors
    labels: Labels

    @classmethod
    def of(cls, examples: Iterable[Example], focuses: tuple[str, ...], seed: int) -> Self:
        drawn = sample((e for e in examples if e.focus is not None), _MOST_REPLIES, seed)
        drawn += sample((e for e in examples if e.focus is None), _MOST_REPLIES, seed)
        # A focus too rare to be drawn still needs an example.
        drawn += {e.focus: e for e in examples if e.focus is not None}.values()
        drawn = list({example.id: example for example in drawn}.values())
        texts = [example.replies[0] for example in drawn]
        labels = focus_ids([e._replace(replies=e.replies[:1]) for e in drawn], focuses)
        terms = TfIdf.learn(texts)
        return cls(drawn, terms, terms.vectors(texts), labels)


def learn_labeller(
    examples: Iterable[Example], focuses: tuple[str, ...], config: Config
) -> tuple[Labeller, tuple[str, ...]]:
    """With the focuses that it tells apart: the labelled ones, and then any that it found."""
    wanted = config.data.discover or len(focuses)
    if wanted < 2:
        raise InputError(
            "data.label_rest needs labels of at least two focuses; add some, or use data.discover"
        )
    if wanted < len(focuses):
        raise InputError(
            f"train has labels of {len(focuses)} focuses, which count among "
            f"data.discover={wanted}; raise it, or hide the labels with data.max_labels=0"
        )
    replies = Replies.of(examples, focuses, config.seed)
    if wanted == len(focuses):
        return Labeller(replies.terms, learn_from_few(replies.vectors, replies.labels)), focuses

    linear = discover(replies.vectors, replies.labels, wanted, config.seed)
    guesses = linear.scores(replies.vectors).argmax(1)
    sizes = np.bincount(np.where(replies.labels < 0, guesses, replies.labels), minlength=wanted)
    if not sizes.all():
        raise InputError(
            f"the unlabelled replies are too few or too alike for data.discover={wanted}; "
            "lower it" + ", or hide the labels with data.max_labels=0" * bool(focuses)
        )
    console.print(f"found {wanted - len(focuses)} focuses; `focusjax focuses show` describes them")
    free = (name for name in map(DISCOVERED.format, count(1)) if not find_name(name, focuses))
    return Labeller(replies.terms, linear), (*focuses, *islice(free, wanted - len(focuses)))
