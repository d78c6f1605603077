"""This module learns a labeller: by spherical k-means, or by self-training from a few labels."""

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

_RESTARTS = 10
_MAX_ITERATIONS = 30
_SHARE_BOUNDS = 0.25, 2.5  # These bound a focus's share, as multiples of an equal share.
_SWEEPS = 3


def centroids(vectors: Vectors, labels: Labels, count: int) -> Float[np.ndarray, "terms focuses"]:
    members = (labels[:, None] == np.arange(count)).astype(np.float32)
    return normalize(vectors.T @ members, axis=0)


def _balancing_bias(scores: Scores) -> Float[np.ndarray, " focuses"]:
    """Moves each focus that is nearly empty, or that dominates, to its bound."""
    count = scores.shape[1]
    least, most = _SHARE_BOUNDS[0] / count, min(_SHARE_BOUNDS[1] / count, 1.0)
    bias = np.zeros(count, np.float32)
    for focus in np.tile(np.arange(count), _SWEEPS):
        biased = scores + bias
        share = (biased.argmax(1) == focus).mean()
        if not least <= share <= most:
            margin = biased[:, focus] - np.delete(biased, focus, axis=1).max(1)
            bias[focus] -= np.quantile(margin, 1 - np.clip(share, least, most))
    return bias


def _spherical_kmeans(
    vectors: Vectors, anchors: Labels, count: int, seed: list[int]
) -> tuple[float, Linear]:
    """Returns the total similarity and the classifier. Labelled replies stay in their focus."""
    rng = np.random.default_rng(seed)
    known = anchors.max() + 1
    labels = anchors
    if known < count:  # The new focuses start as random shares of the rest.
        labels = np.where(anchors == NO_FOCUS, rng.integers(known, count, len(anchors)), anchors)
    for _ in range(_MAX_ITERATIONS):
        weights = centroids(vectors, labels, count)
        scores = vectors @ weights
        bias = _balancing_bias(scores)
        before = labels
        labels = np.where(anchors == NO_FOCUS, (scores + bias).argmax(1), anchors)
        if (labels == before).all():
            break
    return scores[np.arange(len(labels)), labels].sum(), Linear(weights, bias)


def discover(vectors: Vectors, anchors: Labels, count: int, seed: int) -> Linear:
    """Returns the best of several k-means. Labelled focuses come first, and the rest by size."""
    fits = (_spherical_kmeans(vectors, anchors, count, [seed, start]) for start in range(_RESTARTS))
    _, best = max(fits, key=lambda fit: fit[0])
    sizes = np.bincount(best.scores(vectors).argmax(1), minlength=count)
    known = anchors.max() + 1
    order = [*range(known), *(known + np.argsort(-sizes[known:], kind="stable"))]
    return Linear(best.weights[:, order], best.bias[order])


_LABEL_WEIGHT = 10  # A given label weighs this much against a pseudo-label.
# A few labels give timid scores, whose softmax says little about the argmax.
_INVERSE_TEMPERATURE = 3
_MATCHING_ROUNDS = 30


def margins(linear: Linear, vectors: Vectors) -> Float[np.ndarray, " texts"]:
    """Returns how far the best focus leads the next."""
    scores = np.sort(linear.scores(vectors), axis=1)
    return scores[:, -1] - scores[:, -2]


def _fit(vectors: Vectors, labels: Labels, sample_weight: Float[np.ndarray, " texts"]) -> Linear:
    """Fits a logistic regression. The weights include C, which scikit-learn is dropping."""
    fitted = LogisticRegression(max_iter=500).fit(vectors, labels, sample_weight)
    weights, bias = fitted.coef_.T, fitted.intercept_
    if len(bias) == 1:  # Two classes are given as one difference.
        weights, bias = np.hstack([-weights, weights]) / 2, np.hstack([-bias, bias]) / 2
    return Linear(weights.astype(np.float32), bias.astype(np.float32))


def _match_priors(linear: Linear, vectors: Vectors, labels: Labels) -> Linear:
    """Shifts the bias until each focus has the share that it has of the labels."""
    wanted = np.bincount(labels) / len(labels)
    scores = linear.scores(vectors)
    shift = np.zeros_like(linear.bias)
    for _ in range(_MATCHING_ROUNDS):
        shares = softmax(_INVERSE_TEMPERATURE * (scores + shift), axis=1).mean(0)
        shift += np.log(wanted / shares) / _INVERSE_TEMPERATURE
    return linear._replace(bias=linear.bias + shift)


def self_train(vectors: Vectors, labels: Labels) -> Linear:
    """Fits the labels, and again with its most confident pseudo-labels. It needs two focuses."""
    given = labels != NO_FOCUS
    balanced = compute_sample_weight("balanced", labels[given])
    teacher = _fit(vectors[given], labels[given], 100 * balanced)
    teacher = _match_priors(teacher, vectors, labels[given])

    guesses = teacher.scores(vectors).argmax(1)
    margin = margins(teacher, vectors)
    used = given.copy()
    for focus in np.unique(guesses):  # The more confident half of each focus is used.
        used |= (guesses == focus) & (margin > np.median(margin[guesses == focus]))
    targets = np.where(given, labels, guesses)
    weights = np.where(given, _LABEL_WEIGHT, 1)
    student = _fit(vectors[used], targets[used], 10 * weights[used])
    return _match_priors(student, vectors, labels[given])


_MOST_REPLIES = 30_000  # This many labelled replies are sampled, and as many without a label.


class Replies(NamedTuple):
    """This is a sample of the examples, with the first reply of each as a vector."""

    examples: list[Example]
    terms: TfIdf
    vectors: Vectors
    labels: Labels

    @classmethod
    def of(cls, examples: Iterable[Example], focuses: tuple[str, ...], seed: int) -> Self:
        sampled = sample((e for e in examples if e.focus is not None), _MOST_REPLIES, seed)
        sampled += sample((e for e in examples if e.focus is None), _MOST_REPLIES, seed)
        # A focus too rare to be drawn still needs an example.
        sampled += {e.focus: e for e in examples if e.focus is not None}.values()
        sampled = list({example.id: example for example in sampled}.values())
        texts = [example.replies[0] for example in sampled]
        labels = focus_ids([e._replace(replies=e.replies[:1]) for e in sampled], focuses)
        terms = TfIdf.learn(texts)
        return cls(sampled, terms, terms.vectors(texts), labels)


def learn_labeller(
    examples: Iterable[Example], focuses: tuple[str, ...], config: Config
) -> tuple[Labeller, tuple[str, ...]]:
    """Returns a labeller and its focuses: the labelled ones, and then any that it found."""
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
        return Labeller(replies.terms, self_train(replies.vectors, replies.labels)), focuses

    linear = discover(replies.vectors, replies.labels, wanted, config.seed)
    guesses = linear.scores(replies.vectors).argmax(1)
    sizes = np.bincount(np.where(replies.labels < 0, guesses, replies.labels), minlength=wanted)
    if not sizes.all():
        raise InputError(
            f"the unlabelled replies are too few or too alike for data.discover={wanted}; "
            "lower it" + (", or hide the labels with data.max_labels=0" if focuses else "")
        )
    console.print(f"found {wanted - len(focuses)} focuses; `focusjax focuses show` describes them")
    free = (name for name in map(DISCOVERED.format, count(1)) if not find_name(name, focuses))
    return Labeller(replies.terms, linear), (*focuses, *islice(free, wanted - len(focuses)))
