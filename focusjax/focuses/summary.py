"""This module describes each focus: its share, its characteristic words and its typical replies."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import regex
from jaxtyping import Float
from sklearn.metrics import normalized_mutual_info_score

from focusjax.core.streams import sample
from focusjax.corpus.examples import Example
from focusjax.corpus.words import fold
from focusjax.focuses.labeller import NO_FOCUS, Labeller, Labels, TfIdf
from focusjax.focuses.learning import centroids

_MOST_EXAMPLES = 30_000
_NUM_WORDS = 8
_NUM_REPLIES = 3
_WORDLIKE = regex.compile(r"[\w ]{2,}")  # This leaves out marks and single Han characters.
_SPACE_IN_HAN = regex.compile(r"(?<=\p{Han}) (?=\p{Han})")


def describe(
    examples: Iterable[Example], label: Callable[[list[Example]], Labels], names: Sequence[str]
) -> list[dict[str, Any]]:
    sampled = sample(examples, _MOST_EXAMPLES, seed=0)
    texts = [reply for example in sampled for reply in example.replies]
    labels = label(sampled)
    terms = TfIdf.learn(texts)
    vectors = terms.vectors(texts)
    means = centroids(vectors, labels, len(names))
    described = []
    for number, (name, mean) in enumerate(zip(names, means.T, strict=True)):
        rows = np.flatnonzero(labels == number)
        nearest = rows[np.argsort(-(vectors[rows] @ mean), kind="stable")]
        described.append(
            {
                "name": name,
                "share": len(rows) / max(int((labels != NO_FOCUS).sum()), 1),
                "words": _characteristic(terms, mean - means.mean(1)),
                "replies": list(dict.fromkeys(texts[row] for row in nearest))[:_NUM_REPLIES],
            }
        )
    return described


def _characteristic(terms: TfIdf, excess: Float[np.ndarray, " terms"]) -> list[str]:
    """Returns the terms of most excess weight, but for those that overlap an earlier one."""
    chosen: list[set[str]] = []
    shown = []
    for term in terms.names[np.argsort(-excess, kind="stable")[: (excess > 0).sum()]].tolist():
        words = set(term.split())
        if _WORDLIKE.fullmatch(term) and not any(words <= old or old <= words for old in chosen):
            chosen.append(words)
            shown.append(_SPACE_IN_HAN.sub("", term))
        if len(shown) == _NUM_WORDS:
            break
    return shown


def agreement(labeller: Labeller | None, examples: Iterable[Example]) -> float | None:
    """Returns the normalised mutual information of the labeller's guesses and the given labels."""
    labelled = sample((e for e in examples if e.focus), _MOST_EXAMPLES, seed=0)
    if not (labeller and labelled):
        return None
    guesses = labeller.label([example.replies[0] for example in labelled])
    return float(normalized_mutual_info_score([fold(e.focus) for e in labelled], guesses))
