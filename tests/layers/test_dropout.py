import jax
import numpy as np
import pytest

from focusjax.layers.dropout import Dropout
from tests.helpers import assert_close

ONES = np.ones((16, 32, 512), "float32")


def dropped_out(rate, seed):
    return np.asarray(Dropout(rate).apply({}, ONES, rngs={"dropout": jax.random.key(seed)}))


@pytest.mark.parametrize("rate", [0.005, 0.5])
def test_it_drops_its_share_and_scales_the_rest(rate):
    values = dropped_out(rate, 0)
    assert_close(np.unique(values), np.array([0, 1 / (1 - rate)]))
    assert abs((values == 0).mean() - rate) < 4 * np.sqrt(rate * (1 - rate) / values.size)


def test_no_offset_relates_a_mask_to_itself_or_to_the_next_keys():
    first, second = (np.fft.fftn(dropped_out(0.5, seed) - 1) for seed in (0, 1))
    for other in (first, second):
        correlations = np.fft.ifftn(first * other.conj()).real.ravel() / ONES.size
        assert abs(correlations[int(other is first) :]).max() < 6 / np.sqrt(ONES.size)


def test_without_a_key_it_does_nothing():
    assert (Dropout(0.5).apply({}, ONES) == 1).all()
