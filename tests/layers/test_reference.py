"""The public layers against `layers.reference`, and under JAX's transformations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from focusjax import layers
from focusjax.layers import reference
from tests.helpers import assert_close

KEY = jax.random.key(0)
STATES, QUERIES = np.random.default_rng(0).normal(size=(2, 5, 5)).astype("float32")
FOCUS = np.array([0.1, 0.5, 0.3, 0.1, 0], "float32")
REAL = FOCUS > 0
SPEAKERS = np.array([1, 2, 1, 3, 0])
VISIBLE = reference.same_speaker(SPEAKERS) & REAL


def unroll(layer, states):
    return layer.unroll(layer.prepare(states, FOCUS, REAL), QUERIES)


def bound(layer, method):
    """Returns a layer as a function of the states, and its random weights."""
    shapes = jax.eval_shape(partial(layer.init, method=method), KEY, STATES)
    normal = np.random.default_rng(1).normal
    weights = jax.tree.map(lambda leaf: np.float32(normal(0, 0.5, leaf.shape)), shapes)
    return partial(layer.apply, weights, method=method, rngs={"dropout": KEY}), weights.get(
        "params"
    )


def mixture(states):
    return layers.pointer_mixture(
        states[None], states[None, 0], states.T[None], SPEAKERS[None] + 3, REAL[None]
    )[0]


def test_each_attention_equals_its_reference():
    assert (layers.same_speaker(SPEAKERS) == reference.same_speaker(SPEAKERS)).all()
    for given in (VISIBLE,), (REAL[None], VISIBLE):
        attend, params = bound(layers.SelfAttention(3), lambda own, x, given=given: own(x, *given))
        assert_close(attend(STATES), reference.self_attention(params, STATES, *given))
    score, params = bound(layers.AdditiveAttention(3), lambda own, x: own(x, QUERIES))
    assert_close(score(STATES), reference.additive_attention(params, STATES, QUERIES))
    for coverage in ("none", "pooled", "positional"):
        attend, params = bound(layers.CoverageAttention(3, coverage), unroll)
        expected = reference.coverage_attention(params, coverage, STATES, FOCUS, REAL, QUERIES)
        assert_close(attend(STATES), expected)
    given = expected, REAL, FOCUS
    assert_close(layers.focus_constraint(*given), reference.focus_constraint(*given))
    expected = reference.pointer_mixture(STATES, STATES[0], STATES.T, SPEAKERS + 3, REAL)
    assert_close(jnp.exp(mixture(STATES)), expected)


def divergence(layer, states):
    posterior, prior = layer(states), layer(states[::-1])
    draws = posterior.sample(jax.random.split(KEY, (5, 1)))
    return layers.kl_divergence(posterior, prior), draws


FUNCTIONS = {
    "self": lambda: bound(layers.SelfAttention(3), lambda own, x: own(x, VISIBLE))[0],
    "additive": lambda: bound(layers.AdditiveAttention(3), lambda own, x: own(x, x))[0],
    "coverage": lambda: bound(layers.CoverageAttention(3, "pooled"), unroll)[0],
    "lstm": lambda: bound(layers.LSTM(3), lambda own, x: own(x, REAL))[0],
    "gru": lambda: bound(layers.Bidirectional(layers.GRU, 3), lambda own, x: own(x, REAL))[0],
    "gaussian": lambda: bound(layers.GaussianNetwork(3), divergence)[0],
    "dropout": lambda: bound(layers.Dropout(0.5), lambda own, x: own(x))[0],
    "constraint": lambda: lambda x: layers.focus_constraint(x, REAL, FOCUS),
    "pointer": lambda: lambda x: jnp.exp(mixture(x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_works_under_jvp_grad_of_grad_and_vmap(name):
    function, step = FUNCTIONS[name](), 0.01 * QUERIES

    def total(states):
        return jnp.sin(ravel_pytree(function(states))[0]).sum()

    @jax.jit
    def derivatives(states):
        slope = jax.jvp(total, (states,), (step,))[1]
        curvature = jax.grad(lambda x: jnp.vdot(jax.grad(total)(x), step))(states)
        nearby = jax.vmap(jax.value_and_grad(total))(jnp.stack([states - step, states + step]))
        return (slope, curvature), nearby

    exact, nearby = derivatives(STATES)
    for found, (below, above) in zip(exact, nearby, strict=True):
        assert np.linalg.norm(found - (above - below) / 2) < 0.02 * np.linalg.norm(found) + 1e-6
