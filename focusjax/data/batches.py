"""Token arrays, and the padded batches that are cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Int

from focusjax.data.vocabulary import NO_FOCUS, PAD

Rows = Int[np.ndarray, " rows"]
Shape = tuple[int, int]  # the padded lengths of source and target


class Batch(NamedTuple):
    """Padded on the right. A row that only fills the batch is all padding."""

    source: Int[Array, "batch source"]
    target: Int[Array, "batch target"]
    focus: Int[Array, " batch"]


@dataclass(frozen=True)
class Ragged:
    """Sequences of different lengths in one flat array."""

    tokens: Int[np.ndarray, " tokens"]
    starts: Rows
    lengths: Rows

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Self:
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        tokens = np.fromiter(chain.from_iterable(sequences), np.int32)
        return cls(tokens, lengths.cumsum() - lengths, lengths)

    def select(self, rows: Rows) -> Self:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def pad(self, rows: Rows, height: int, width: int) -> Int[np.ndarray, "height width"]:
        real = np.arange(width) < self.lengths[rows, None]
        padded = np.full((height, width), PAD, np.int32)
        padded[: len(rows)][real] = self.tokens[(self.starts[rows, None] + np.arange(width))[real]]
        return padded


@dataclass(frozen=True)
class Pairs:
    source: Ragged
    target: Ragged
    focus: Rows

    @classmethod
    def of(cls, source: Ragged, target: Ragged, focuses: Sequence[int]) -> Self:
        return cls(source, target, np.array(focuses, np.int32))

    def __len__(self) -> int:
        return len(self.focus)

    def labelled(self) -> "Pairs":
        rows = np.flatnonzero(self.focus != NO_FOCUS)
        return Pairs(self.source.select(rows), self.target.select(rows), self.focus[rows])

    def batch(self, rows: Rows, height: int, shape: Shape) -> Batch:
        focus = np.pad(self.focus[rows], (0, height - len(rows)), constant_values=NO_FOCUS)
        source = self.source.pad(rows, height, shape[0])
        target = self.target.pad(rows, height, shape[1])
        return Batch._make((source, target, focus))
