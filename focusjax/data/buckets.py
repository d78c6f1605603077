"""Length buckets: a few padded shapes, and the order in which batches of them are drawn."""

from collections.abc import Iterator, Sequence
from itertools import count, product

import numpy as np
from jaxtyping import Bool, Int

from focusjax.data.batches import Batch, Pairs, Rows, Shape

Lengths = Int[np.ndarray, "rows 2"]

_GRID = 16  # candidate lengths on each side
_LEAST_SAVING = 0.02  # a shape that saves less padding than this is not worth its compilation


def _lengths(pairs: Pairs) -> Lengths:
    return np.stack([pairs.source.lengths, pairs.target.lengths], axis=1)


def _fits(lengths: Lengths, shapes: Lengths) -> Bool[np.ndarray, "rows shapes"]:
    return np.all(lengths[:, None] <= shapes[None], axis=-1)


def choose_shapes(pairs: Pairs, most: int) -> list[Shape]:
    """At most `most` shapes, the smallest first, each added for the padding that it saves."""
    lengths = _lengths(pairs)
    cell = -(-lengths.max(0) // _GRID)
    rounded = np.minimum(-(-lengths // cell) * cell, lengths.max(0))
    needs, counts = np.unique(rounded, axis=0, return_counts=True)
    candidates = np.array(list(product(np.unique(needs[:, 0]), np.unique(needs[:, 1]))))
    costs = np.where(_fits(needs, candidates), candidates.sum(1), np.inf)

    chosen = [len(candidates) - 1]  # the largest holds every pair
    while len(chosen) < most:
        current = costs[:, chosen].min(1)
        totals = counts @ np.minimum(costs, current[:, None])
        if totals.min() > (1 - _LEAST_SAVING) * (counts @ current):
            break
        chosen.append(int(totals.argmin()))
    return sorted(((source, target) for source, target in candidates[chosen].tolist()), key=sum)


class Batcher:
    """Cuts pairs into batches of like length. No pair is dropped; the last batch is filled up."""

    def __init__(self, pairs: Pairs, shapes: Sequence[Shape], batch_size: int) -> None:
        self.pairs = pairs
        self.shapes = shapes
        self.batch_size = batch_size
        self._fits = _fits(_lengths(pairs), np.array(shapes))

    def __len__(self) -> int:
        return -(-len(self.pairs) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        """Every pair once, in a fixed order."""
        return map(self._batch, self._group(np.arange(len(self.pairs))))

    def shuffled(self, seed: Sequence[int], start: int) -> Iterator[Batch]:
        """Endless epochs from update `start` on. A batch depends on the seed and step alone."""
        first_epoch, skip = divmod(start, len(self))
        for epoch in count(first_epoch):
            random = np.random.default_rng([*seed, epoch])
            groups = self._group(random.permutation(len(self.pairs)))
            for index in random.permutation(len(groups))[skip:]:
                yield self._batch(groups[index])
            skip = 0

    def _group(self, rows: Rows) -> list[Rows]:
        by_bucket = rows[np.argsort(self._fits[rows].argmax(1), kind="stable")]
        return np.split(by_bucket, range(self.batch_size, len(rows), self.batch_size))

    def _batch(self, rows: Rows) -> Batch:
        shape = self.shapes[self._fits[rows].all(0).argmax()]
        return self.pairs.batch(rows, self.batch_size, shape)
