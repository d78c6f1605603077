import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from focusjax.layers import pointer
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.masking import LOG_ZERO
from tests.helpers import assert_close


def floats(*shape):
    return arrays("float32", shape, elements=st.floats(-20, 20, width=32))


def one_word(gate, logits, scores, source, word):
    generated = jax.numpy.append(jax.nn.log_softmax(logits[0]), np.full(4, LOG_ZERO))[word]
    terms = pointer.mixture(gate, scores, source > 0)
    return pointer.target_log_probability(terms, generated, source, jax.numpy.array([word]))[0]


@jax.jit
def both_forms(gate, logits, scores, source):
    terms = pointer.mixture(gate, scores, source > 0)
    one_by_one = jax.vmap(lambda word: one_word(gate, logits, scores, source, word))
    first = pointer.first_positions(source[None])
    next_token = pointer.next_token(terms, NextToken.softmax(logits), source[None], first)
    return next_token.dense()[0, :9], one_by_one(np.arange(9))


@given(floats(1), floats(1, 5), floats(1, 4), arrays(int, 4, elements=st.integers(0, 8)))
def test_the_mixture_sums_to_one_and_its_two_forms_agree(gate, logits, scores, source):
    dense, one_by_one = np.exp(both_forms(gate, logits, scores, source))
    assert_close(dense.sum(), 1.0)
    assert_close(dense, one_by_one)
    assert not dense[[word for word in range(5, 9) if word not in source]].any()


def test_a_repeated_word_collects_all_its_attention():
    scores = np.log([[0.1, 0.2, 0.3, 0.4]])
    dense, _ = both_forms(np.zeros(1), np.zeros((1, 5)), scores, np.array([2, 5, 2, 6]))
    assert_close(np.exp(dense), np.array([0.1, 0.1, 0.3, 0.1, 0.1, 0.1, 0.2, 0, 0]))


@pytest.mark.parametrize(
    ("gate", "target", "expected", "slope"), [(100.0, 5, 2, 1.0), (-100.0, 3, 5, -1.0)]
)
def test_a_saturated_gate_can_still_learn(gate, target, expected, slope):
    source = np.array([2, 5])

    def loss(gate, logits, scores):
        return -one_word(gate, logits, scores, source, target)

    arguments = np.array([gate]), np.zeros((1, 5)), np.zeros((1, 2))
    value, gradients = jax.value_and_grad(loss, (0, 1, 2))(*arguments)
    assert_close(value, 100 + np.log(expected))
    assert_close(both_forms(*arguments, source)[0][target], -value)
    assert_close(gradients[0], slope)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
