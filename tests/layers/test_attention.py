import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from focusjax.layers.attention import (
    CoverageAttention,
    SelfAttention,
    focus_constraint,
    same_speaker,
)
from focusjax.layers.masking import masked_log_softmax, masked_mean, masked_softmax
from tests.helpers import assert_close

scores = arrays("float32", 6, elements=st.floats(-50, 50, width=32))
masks = arrays(bool, 6)


@given(scores, masks)
def test_softmax_sums_to_one_over_real_positions(values, mask):
    for weights in (masked_softmax(values, mask), jnp.exp(masked_log_softmax(values, mask))):
        assert_close(weights.sum(), float(mask.any()))
        assert not np.asarray(weights)[~mask].any()


@jax.jit
@jax.grad
def gradient_through_masks(values, mask):
    weights = masked_softmax(values, mask) + jnp.exp(masked_log_softmax(values, mask))
    return weights @ jnp.arange(6.0) + masked_mean(values[:, None], mask)[0]


@given(scores, masks)
def test_masked_positions_have_no_gradient(values, mask):
    gradient = np.asarray(gradient_through_masks(values, mask))
    assert np.isfinite(gradient).all()
    assert not gradient[~mask].any()
    assert gradient.sum() == pytest.approx(float(mask.any()), abs=1e-4)  # the mean's share


SPEAKER_LAYER = SelfAttention(3)
SPEAKER_WEIGHTS = SPEAKER_LAYER.init(jax.random.key(0), np.ones((6, 4)), np.ones((6, 6), bool))


@given(arrays(int, 6, elements=st.integers(0, 2)), st.integers(0, 5), st.integers(0, 2**31))
def test_another_speakers_utterance_does_not_move_speaker_attention(speakers, changed, seed):
    before = np.random.default_rng(seed).normal(size=(6, 4)).astype("float32")
    after = before + (np.arange(6) == changed)[:, None]
    outputs = [
        SPEAKER_LAYER.apply(SPEAKER_WEIGHTS, states, same_speaker(speakers))[0]
        for states in (before, after)
    ]
    moved = np.asarray(outputs[0] != outputs[1]).any(-1)
    assert (moved == (speakers == speakers[changed])).all()


@pytest.mark.parametrize("coverage", ["pooled", "positional"])
def test_step_one_sees_no_coverage_and_step_three_the_sum_of_two(coverage):
    random = np.random.default_rng(0)
    states, queries = random.normal(size=(1, 4, 5)), random.normal(size=(1, 3, 5))

    def by_scan_and_by_hand(layer):
        source = layer.prepare(states, np.full((1, 4), 0.25), np.ones((1, 4), bool))
        first = layer(source, queries[:, :1], np.zeros((1, 1, 4)))
        second = layer(source, queries[:, 1:2], first)
        third = layer(source, queries[:, 2:], first + second)
        forgetful = layer(source, queries[:, 2:], second)
        return layer.unroll(source, queries), jnp.hstack([first, second, third]), forgetful

    layer = CoverageAttention(6, coverage)
    (scanned, by_hand, forgetful), _ = layer.init_with_output(
        jax.random.key(0), method=by_scan_and_by_hand
    )
    assert_close(scanned, by_hand)
    assert abs(scanned[:, 2:] - forgetful).max() > 1e-4


def test_focus_constraint_by_hand():
    attention = np.array([[1.0, 0.0], [0.6, 0.4], [0.0, 1.0]])
    steps, focus = np.array([True, True, False]), np.array([0.5, 0.5])
    assert_close(focus_constraint(attention, steps, focus), 0.18**0.5)
    assert_close(focus_constraint(attention, steps, focus, squared=True), 0.18)


def test_focus_constraint_has_a_finite_gradient_at_zero():
    value, gradient = jax.value_and_grad(focus_constraint)(
        np.ones((2, 1)), np.ones(2, bool), np.ones(1)
    )
    assert value == 0
    assert not gradient.any()
