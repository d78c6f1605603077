"""The labeller is a linear classifier that tells a reply's focus from its TF-IDF vector.

A run keeps its own, so that its focuses mean the same on any machine that resumes it.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import regex
from jaxtyping import Float, Int, Shaped

from focusjax.corpus.examples import Example
from focusjax.corpus.words import fold

Vectors = Any  # This is a SciPy sparse matrix of [texts, terms], whose rows have unit length.

_MAX_TERMS = 20_000
_MAX_WORD_LENGTH = 30
# Stored labellers have weights for these words, so they must not follow the scores' own.
_WORD = regex.compile(r"\p{Han}|[[\p{L}\p{M}\p{N}]--\p{Han}]+|\S", regex.VERSION1)


def _terms(text: str) -> list[str]:
    words = [word[:_MAX_WORD_LENGTH] for word in _WORD.findall(text.lower())]
    return [*words, *map(" ".join, pairwise(words))]


def _vectorizer(**options: Any) -> Any:
    # Importing it here saves `generate` a second.
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=_terms, sublinear_tf=True, dtype=np.float32, **options)


@dataclass(frozen=True)
class TfIdf:
    names: Shaped[np.ndarray, " terms"]
    idf: Float[np.ndarray, " terms"]

    @classmethod
    def learn(cls, texts: Sequence[str]) -> Self:
        fitted = _vectorizer(max_features=_MAX_TERMS).fit(texts)
        return cls(fitted.get_feature_names_out().astype(str), fitted.idf_)

    def vectors(self, texts: Sequence[str]) -> Vectors:
        return self._fitted.transform(texts)

    @cached_property
    def _fitted(self) -> Any:
        vectorizer = _vectorizer(vocabulary=self.names.tolist())
        vectorizer.idf_ = self.idf
        return vectorizer


NO_FOCUS = -1
DISCOVERED = "focus-{}"  # Discovered focuses are numbered by size.

Labels = Int[np.ndarray, " texts"]  # It holds NO_FOCUS where there is no label.
Scores = Float[np.ndarray, "texts focuses"]


class Linear(NamedTuple):
    weights: Float[np.ndarray, "terms focuses"]
    bias: Float[np.ndarray, " focuses"]

    def scores(self, vectors: Vectors) -> Scores:
        return vectors @ self.weights + self.bias


@dataclass(frozen=True)
class Labeller:
    terms: TfIdf
    linear: Linear

    def label(self, replies: Sequence[str]) -> Labels:
        return self.linear.scores(self.terms.vectors(replies)).argmax(1)

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, self.terms.names, self.terms.idf, *self.linear)
        return content.getvalue()

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as saved:
            names, idf, *linear = saved.values()
        return cls(TfIdf(names, idf), Linear(*linear))


def focus_ids(
    examples: Sequence[Example], names: Sequence[str], labeller: Labeller | None = None
) -> Labels:
    """Returns each reply's focus: its label's index among the names, or the labeller's guess."""
    ids = {fold(name): index for index, name in enumerate(names)}
    given = np.array([ids.get(fold(e.focus), NO_FOCUS) for e in examples for _ in e.replies], int)
    if labeller is None:
        return given
    guesses = labeller.label([reply for example in examples for reply in example.replies])
    return np.where(given == NO_FOCUS, guesses, given)
