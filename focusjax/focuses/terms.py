"""Texts as tf-idf vectors of their words and pairs of words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped

from focusjax.corpus.words import tokenize

Vectors = Any  # a SciPy sparse matrix of [texts, terms], whose rows have unit length

_MOST_TERMS = 20_000
_LONGEST_WORD = 30  # characters


def _terms(text: str) -> list[str]:
    words = [word[:_LONGEST_WORD] for word in tokenize(text)]
    return [*words, *map(" ".join, pairwise(words))]


def _vectorizer(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # a second that `generate` saves

    return TfidfVectorizer(analyzer=_terms, sublinear_tf=True, dtype=np.float32, **options)


@dataclass(frozen=True)
class Terms:
    names: Shaped[np.ndarray, " terms"]
    idf: Float[np.ndarray, " terms"]

    @classmethod
    def learn(cls, texts: Sequence[str]) -> Self:
        fitted = _vectorizer(max_features=_MOST_TERMS).fit(texts)
        return cls(fitted.get_feature_names_out().astype(str), fitted.idf_)

    def vectors(self, texts: Sequence[str]) -> Vectors:
        return self._fitted.transform(texts)

    @cached_property
    def _fitted(self) -> Any:
        vectorizer = _vectorizer(vocabulary=self.names.tolist())
        vectorizer.idf_ = self.idf
        return vectorizer
