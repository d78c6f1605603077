"""Length buckets: a few padded shapes, and the order in which batches of them are drawn."""

from collections.abc import Iterator, Sequence
from itertools import count, product

import numpy as np
from jaxtyping import Bool, Int

from focusjax.focuses.labeller import NO_FOCUS
from focusjax.tokens.batches import Batch, Pairs, Rows, Shape

Lengths = Int[np.ndarray, "rows 2"]

_GRID = 16  # This many candidate lengths are tried on each side.
_LEAST_SAVING = 0.02  # A shape that saves less padding than this is not worth compiling.
_SHARD = 2**17  # This many pairs are shuffled at once, so memory does not grow with the corpus.


def _fits(lengths: Lengths, shapes: Int[np.ndarray, "shapes 2"]) -> Bool[np.ndarray, "rows shapes"]:
    return np.all(lengths[:, None] <= shapes[None], axis=-1)


def _choose_shapes(lengths: Lengths, max_shapes: int) -> list[Shape]:
    """Greedily picks the shapes that save the most padding, and returns the smallest first."""
    spacing = -(-lengths.max(0) // _GRID)
    rounded = np.minimum(-(-lengths // spacing) * spacing, lengths.max(0))
    distinct, counts = np.unique(rounded, axis=0, return_counts=True)
    candidates = np.array(list(product(np.unique(distinct[:, 0]), np.unique(distinct[:, 1]))))
    costs = np.where(_fits(distinct, candidates), candidates.sum(1), np.inf)

    chosen = [len(candidates) - 1]  # The largest holds every pair.
    while len(chosen) < max_shapes:
        current = costs[:, chosen].min(1)
        totals = counts @ np.minimum(costs, current[:, None])
        if totals.min() > (1 - _LEAST_SAVING) * (counts @ current):
            break
        chosen.append(int(totals.argmin()))
    return sorted(((source, target) for source, target in candidates[chosen].tolist()), key=sum)


class Batcher:
    """Cuts pairs into batches of similar length. No pair is dropped, and a last batch is padded.

    A large corpus is taken in shards. Each holds every nth pair, and so is a fair sample of it.
    Of several hosts, each builds only its own rows of a batch.
    """

    def __init__(
        self,
        pairs: Pairs,
        batch_size: int,
        buckets: int,
        labelled_only: bool = False,
        host: int = 0,
        hosts: int = 1,
        most_pairs: int | None = None,
    ) -> None:
        """With `most_pairs`, it takes every nth pair, so that there are about that many at most."""
        self._stride = -(-len(pairs) // most_pairs) if most_pairs and len(pairs) else 1
        self._host = host
        self._host_batch_size = -(-batch_size // hosts)
        self._pairs = pairs
        self._batch_size = batch_size
        self._labelled_only = labelled_only
        self._shards = -(-len(pairs) // _SHARD)
        sizes = []
        longest = np.zeros(2, int)
        sample = np.zeros((0, 2), int)
        for shard in range(self._shards):
            lengths = self._lengths(self._rows(shard))
            sizes.append(len(lengths))
            longest = np.maximum(longest, lengths.max(0, initial=0))
            sample = max(sample, lengths, key=len)
        self.examples = sum(sizes)
        self.shapes = _choose_shapes(np.vstack([sample, longest]), buckets) if len(sample) else []
        self._batch_counts = [-(-size // batch_size) for size in sizes]

    def __len__(self) -> int:
        return sum(self._batch_counts)

    def __iter__(self) -> Iterator[Batch]:
        """Yields every pair once, in a fixed order."""
        for shard in np.flatnonzero(self._batch_counts):
            yield from map(self._batch, self._group(self._rows(int(shard))))

    def shuffled(self, seed: Sequence[int], start: int) -> Iterator[Batch]:
        """Yields batches endlessly from update `start` on. Each depends only on seed and step."""
        first_epoch, skip = divmod(start, len(self))
        for epoch in count(first_epoch):
            for shard, batches in enumerate(self._batch_counts):
                if skip < batches:
                    rng = np.random.default_rng([*seed, epoch, shard])
                    groups = self._group(rng.permutation(self._rows(shard)))
                    for index in rng.permutation(batches)[skip:]:
                        yield self._batch(groups[index])
                skip = max(0, skip - batches)

    def longest(self) -> Batch:
        """Returns a batch of padding in the largest shape."""
        return self._pairs.batch(np.zeros(0, int), self._host_batch_size, self.shapes[-1])

    def _rows(self, shard: int) -> Rows:
        rows = np.arange(shard, len(self._pairs), self._shards)
        rows = rows[self._pairs.focus[rows] != NO_FOCUS] if self._labelled_only else rows
        return rows[:: self._stride]

    def _lengths(self, rows: Rows) -> Lengths:
        sides = self._pairs.source, self._pairs.target
        return np.stack([side.lengths_at(rows) for side in sides], axis=1)

    def _fits(self, rows: Rows) -> Bool[np.ndarray, "rows shapes"]:
        return _fits(self._lengths(rows), np.array(self.shapes))

    def _group(self, rows: Rows) -> list[Int[np.ndarray, " _"]]:
        by_bucket = rows[np.argsort(self._fits(rows).argmax(1), kind="stable")]
        return np.split(by_bucket, range(self._batch_size, len(rows), self._batch_size))

    def _batch(self, rows: Rows) -> Batch:
        shape = self.shapes[self._fits(rows).all(0).argmax()]
        host_rows = rows[self._host * self._host_batch_size :][: self._host_batch_size]
        return self._pairs.batch(host_rows, self._host_batch_size, shape)
