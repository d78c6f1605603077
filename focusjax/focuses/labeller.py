"""A linear classifier that tells a reply's focus from the reply itself.

A run keeps its own, so that its focuses mean the same on any machine that resumes it.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from focusjax.focuses.terms import Terms, Vectors

DISCOVERED = "focus-{}"  # numbered by size

Labels = Int[np.ndarray, " texts"]  # NO_FOCUS where there is none
Scores = Float[np.ndarray, "texts focuses"]


class Linear(NamedTuple):
    weights: Float[np.ndarray, "terms focuses"]
    bias: Float[np.ndarray, " focuses"]

    def scores(self, vectors: Vectors) -> Scores:
        return vectors @ self.weights + self.bias


@dataclass(frozen=True)
class Labeller:
    terms: Terms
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
        return cls(Terms(names, idf), Linear(*linear))
