"""Token arrays, in memory or mapped from files, and the padded batches that are cut from them."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.focuses.labeller import NO_FOCUS
from focusjax.tokens.vocabulary import PAD

Rows = Int[np.ndarray, " rows"]
Shape = tuple[int, int]  # These are the padded lengths of source and target.

UNLABELLED = 1  # This marks a reply without a focus. The first focus has the next mark.


class Batch(NamedTuple):
    """Token ids, padded on the right. A row that only fills the batch is all padding."""

    source: Int[Array, "batch source"]
    target: Int[Array, "batch target"]
    focus: Int[Array, " batch"]
    # A packed row holds many replies. This marks the tokens that they follow, with their focus.
    marks: Int[Array, "batch source"] | None = None
    # A backbone's frozen lower layers may have read the source already.
    lower_states: Float[Array, "batch 1 source hidden"] | None = None


@dataclass(frozen=True)
class Ragged:
    """Sequences of different lengths in one flat array."""

    tokens: Int[np.ndarray, " tokens"]
    bounds: Int[np.ndarray, " bounds"]  # These are offsets: one more than there are rows.

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Self:
        bounds = np.cumsum([0, *map(len, sequences)], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32), bounds)

    @property
    def lengths(self) -> Rows:
        return np.diff(self.bounds)

    def as_lists(self) -> list[list[int]]:
        return [row.tolist() for row in np.split(self.tokens, self.bounds[1:-1])]

    def lengths_at(self, rows: Rows) -> Rows:
        return self.bounds[rows + 1] - self.bounds[rows]

    def pad(self, rows: Rows, batch_size: int, width: int) -> Int[np.ndarray, "batch width"]:
        mask = np.arange(width) < self.lengths_at(rows)[:, None]
        padded = np.full((batch_size, width), PAD, np.int32)
        padded[: len(rows)][mask] = self.tokens[(self.bounds[rows, None] + np.arange(width))[mask]]
        return padded


@dataclass(frozen=True)
class Pairs:
    """Tokenized examples. The arrays may be memory-mapped, so avoid reading one whole."""

    source: Ragged
    target: Ragged
    focus: Rows
    marks: Ragged | None = None  # They are as in a `Batch`.

    @classmethod
    def of(cls, source: Ragged, target: Ragged, focuses: Sequence[int] | Rows) -> Self:
        return cls(source, target, np.array(focuses, np.int32))

    def __len__(self) -> int:
        return len(self.focus)

    @property
    def reply_lengths(self) -> Int[np.ndarray, " replies"]:
        if self.marks is None:
            return self.target.lengths
        edges = np.flatnonzero(np.diff(self.marks.tokens > 0, prepend=False, append=False))
        return edges[1::2] - edges[::2]

    def batch(self, rows: Rows, batch_size: int, shape: Shape) -> Batch:
        focus = np.pad(self.focus[rows], (0, batch_size - len(rows)), constant_values=NO_FOCUS)
        source = self.source.pad(rows, batch_size, shape[0])
        target = self.target.pad(rows, batch_size, shape[1])
        marks = self.marks and self.marks.pad(rows, batch_size, shape[0])
        return Batch._make((source, target, focus, marks, None))


_SIDES = ("source", "target")
_DTYPES = {
    "source": np.int32,
    "source_bounds": np.int64,
    "target": np.int32,
    "target_bounds": np.int64,
    "focus": np.int32,
    "marks": np.int32,
}


def write_pairs(folder: Path, parts: Iterable[Pairs]) -> None:
    folder.mkdir()
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in _DTYPES}

        def write(name: str, values: np.ndarray) -> None:
            files[name].write(values.astype(_DTYPES[name]).tobytes())

        written = dict.fromkeys(_SIDES, 0)
        for side in _SIDES:
            write(f"{side}_bounds", np.zeros(1))
        for pairs in parts:
            write("focus", pairs.focus)
            if pairs.marks:
                write("marks", pairs.marks.tokens)
            for side, ragged in zip(_SIDES, (pairs.source, pairs.target), strict=True):
                write(side, ragged.tokens)
                write(f"{side}_bounds", written[side] + ragged.bounds[1:])
                written[side] += len(ragged.tokens)


def map_pairs(folder: Path) -> Pairs:
    filled = (name for name in _DTYPES if (folder / name).stat().st_size)
    arrays = {name: np.memmap(folder / name, _DTYPES[name], "r") for name in filled}
    source, target = (Ragged(arrays[side], arrays[f"{side}_bounds"]) for side in _SIDES)
    marks = Ragged(arrays["marks"], source.bounds) if "marks" in arrays else None
    return Pairs(source, target, arrays["focus"], marks)
