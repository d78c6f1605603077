import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from focusjax.layers import pointer
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.masking import LOG_ZERO
from tests.helpers import assert_close

SOURCE_LENGTH, COUNT = 12, 4


@jax.jit
def readings(logits, scores, source, removed):
    terms = pointer.mixture(np.zeros((2, 1)), scores, source >= 0)
    first = pointer.first_positions(source)
    whole = pointer.next_token(terms, NextToken.softmax(logits), source, first)
    every_id = np.tile(np.arange(logits.shape[-1] + SOURCE_LENGTH), (2, 1, 1))
    rest = whole.without(removed)
    return whole.at(every_id), rest.dense(), *rest.shortlist(COUNT)


@pytest.mark.parametrize("size", [5, 203, 400])
@given(seed=st.integers(0, 2**31))
def test_every_reading_equals_the_plain_distribution(size, seed):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (2, 1, size)).astype("float32")
    scores = random.normal(0, 4, (2, 1, SOURCE_LENGTH)).astype("float32")
    source = random.integers(size - 5, size + 3, (2, SOURCE_LENGTH))  # repeats, and unknown words
    removed = np.stack([logits.argmax(-1), source[:, :1]], axis=-1)
    at, dense, values, ids = jax.device_get(readings(logits, scores, source, removed))
    for row in range(2):
        plain = np.append(softmax(logits[row, 0]), np.zeros(SOURCE_LENGTH)) / 2
        np.add.at(plain, source[row], softmax(scores[row, 0]) / 2)
        assert_close(np.exp(at[row, 0]), plain)
        plain[removed[row, 0]] = 0
        assert_close(np.exp(dense[row, 0]), plain)
        best = np.argsort(-values[row, 0])[:COUNT]
        assert_close(np.exp(values[row, 0, best]), np.sort(plain)[::-1][:COUNT])
        possible = values[row, 0] > LOG_ZERO / 2
        assert_close(np.exp(values[row, 0, possible]), plain[ids[row, 0, possible]])
        assert len(set(ids[row, 0, possible])) == possible.sum()


def test_far_apart_logits_keep_their_log_probabilities():
    logits = np.linspace(-900, 300, 203, dtype="float32")[None]
    assert_close(NextToken.softmax(logits).dense(), log_softmax(logits, axis=-1))
