from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from focusjax.data.batches import Pairs, Ragged
from focusjax.data.buckets import Batcher, choose_shapes
from tests.helpers import assert_close

lengths = st.lists(st.tuples(st.integers(1, 200), st.integers(1, 40)), min_size=1, max_size=60)


def pairs_of(lengths):
    """Pair n is made of the token n + 1."""
    sides = (Ragged.of([[n + 1] * both[side] for n, both in enumerate(lengths)]) for side in (0, 1))
    return Pairs.of(*sides, range(len(lengths)))


@given(lengths, st.integers(1, 8), st.integers(1, 9))
def test_an_epoch_holds_every_pair_once_and_whole(lengths, buckets, size):
    pairs = pairs_of(lengths)
    batcher = Batcher(pairs, choose_shapes(pairs, buckets), size)
    for epoch in (list(batcher), list(islice(batcher.shuffled([0], 0), len(batcher)))):
        assert len({(batch.source.shape, batch.target.shape) for batch in epoch}) <= buckets
        seen = [
            (focus, ((source == focus + 1).sum(), (target == focus + 1).sum()))
            for batch in epoch
            for source, target, focus in zip(*batch, strict=True)
            if source.any()
        ]
        assert sorted(seen) == list(enumerate(lengths))


@given(lengths, st.integers(0, 40))
def test_a_batch_depends_on_the_seed_and_step_alone(lengths, step):
    pairs = pairs_of(lengths)
    batcher = Batcher(pairs, choose_shapes(pairs, 3), 4)
    from_the_start = list(islice(batcher.shuffled([7], 0), step, step + 20))
    assert_close(list(islice(batcher.shuffled([7], step), 20)), from_the_start, 0)


def test_epochs_and_seeds_differ_in_order():
    batcher = Batcher(pairs_of([(5, 5)] * 40), [(5, 5)], 4)
    starts = [([0], 0), ([0], 10), ([1], 0)]
    assert len({tuple(next(batcher.shuffled(*start)).focus) for start in starts}) == 3


def test_buckets_cut_the_padding():
    pairs = pairs_of(np.random.default_rng(0).integers(1, [201, 21], (4000, 2)))
    batches = Batcher(pairs, choose_shapes(pairs, 8), 16)
    assert np.hstack([np.hstack(batch[:2]).ravel() > 0 for batch in batches]).mean() > 0.8
