"""A labeller from a few labels: logistic regression, trained again on its own surest guesses."""

import numpy as np
from jaxtyping import Float
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight

from focusjax.focuses.labeller import Labels, Linear
from focusjax.focuses.terms import Vectors
from focusjax.tokens.vocabulary import NO_FOCUS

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
    """The labels must hold each of at least two focuses."""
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
