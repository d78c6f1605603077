from itertools import islice
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from focusjax.tokens.batches import Pairs, Ragged
from focusjax.tokens.buckets import Batcher
from tests.helpers import assert_close

lengths = st.lists(st.tuples(st.integers(1, 200), st.integers(1, 40)), min_size=1, max_size=60)
shards = st.sampled_from([7, 1000])


def pairs_of(lengths):
    """Pair n is made of the token n + 1."""
    sides = (Ragged.of([[n + 1] * both[side] for n, both in enumerate(lengths)]) for side in (0, 1))
    return Pairs.of(*sides, range(len(lengths)))


def in_shards(shard, *arguments):
    with patch("focusjax.tokens.buckets._SHARD", shard):
        return Batcher(*arguments)


@given(lengths, st.integers(1, 8), st.integers(1, 9), shards)
def test_an_epoch_holds_every_pair_once_and_whole(lengths, buckets, size, shard):
    batcher = in_shards(shard, pairs_of(lengths), size, buckets)
    for epoch in (list(batcher), list(islice(batcher.shuffled([0], 0), len(batcher)))):
        assert len({(batch.source.shape, batch.target.shape) for batch in epoch}) <= buckets
        drawn = [
            (focus, ((source == focus + 1).sum(), (target == focus + 1).sum()))
            for batch in epoch
            for source, target, focus in zip(*batch[:3], strict=True)
            if source.any()
        ]
        assert sorted(drawn) == list(enumerate(lengths))


@given(lengths, st.integers(0, 40), shards)
def test_a_batch_depends_on_the_seed_and_step_alone(lengths, step, shard):
    batcher = in_shards(shard, pairs_of(lengths), 4, 3)
    from_the_start = list(islice(batcher.shuffled([7], 0), step, step + 20))
    assert_close(list(islice(batcher.shuffled([7], step), 20)), from_the_start, 0)


def test_epochs_and_seeds_differ_in_order():
    batcher = Batcher(pairs_of([(5, 5)] * 40), 4, 1)
    starts = [([0], 0), ([0], 10), ([1], 0)]
    assert len({tuple(next(batcher.shuffled(*start)).focus) for start in starts}) == 3


def test_buckets_cut_the_padding():
    pairs = pairs_of(np.random.default_rng(0).integers(1, [201, 21], (4000, 2)))
    batches = Batcher(pairs, 16, 8)
    assert np.hstack([np.hstack(batch[:2]).ravel() > 0 for batch in batches]).mean() > 0.8


def test_unlabelled_pairs_are_left_out_even_if_a_shard_has_no_other():
    pairs = pairs_of([(3, 3)] * 12)
    pairs.focus[[0, 3, 6, 9, 10]] = -1
    batcher = in_shards(4, pairs, 2, 1, True)
    for epoch in (batcher, islice(batcher.shuffled([0], 0), len(batcher))):
        drawn = [focus for batch in epoch for focus in batch.focus[batch.source.any(1)]]
        assert sorted(drawn) == [1, 2, 4, 5, 7, 8, 11]


@given(lengths, st.integers(1, 9), st.integers(2, 4))
def test_the_hosts_shares_make_up_the_batch(lengths, size, hosts):
    pairs = pairs_of(lengths)
    shares = [Batcher(pairs, size, 3, host=host, hosts=hosts) for host in range(hosts)]
    for whole, *parts in zip(Batcher(pairs, size, 3), *shares, strict=True):
        joined = np.concatenate([part.source for part in parts])
        assert (joined[:size] == whole.source).all() and not joined[size:].any()


def test_a_bounded_batcher_takes_pairs_from_all_over():
    batches = Batcher(pairs_of([(3, 2)] * 20), 1, 1, most_pairs=4)
    assert [batch.focus[0] for batch in batches] == [0, 5, 10, 15]
