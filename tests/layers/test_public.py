"""`focusjax.layers` as a researcher meets it: its examples, and its refusals."""

import doctest

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from focusjax import layers
from tests.helpers import assert_close

KEY = jax.random.key(0)
STATES, REAL = np.ones((2, 5, 3), "float32"), np.ones((2, 5), bool)
ZERO = np.zeros((2, 4), "float32")


@pytest.mark.parametrize("name", sorted({*layers.__all__} - {"FocusedSource", "reference"}))
def test_its_example_gives_what_it_shows(name):
    names = {"jax": jax, "jnp": jnp, "nn": nn, **vars(layers)}
    test = doctest.DocTestParser().get_doctest(getattr(layers, name).__doc__, names, name, "", 0)
    failed, tried = doctest.DocTestRunner().run(test)
    assert tried and not failed


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.CoverageAttention(6, "Pooled"), "coverage must be one of"),
        (lambda: layers.CoverageAttention(6, True), "coverage must be one of"),
        (lambda: layers.SelfAttention(0), "size must be a whole number above 0, not 0"),
        (lambda: layers.AdditiveAttention(2.5), "size must be"),
        (lambda: layers.GaussianNetwork("4"), "size must be"),
        (lambda: layers.LSTM(-1), "LSTM: size must be"),
        (lambda: layers.Bidirectional(layers.GRU(4), 4), "the class LSTM or GRU"),
        (lambda: layers.Bidirectional(nn.GRUCell, 4), "the class LSTM or GRU"),
        (lambda: layers.Dropout(1.0), "at least 0 and below 1"),
    ],
)
def test_a_bad_setting_is_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def started(layer, method="__call__"):
    return lambda *arguments: layer.init(KEY, *arguments, method=method)


@pytest.mark.parametrize(
    ("function", "arguments", "named"),
    [
        (started(layers.SelfAttention(4)), (STATES, nn.make_attention_mask(REAL, REAL)), "visible"),
        (started(layers.SelfAttention(4)), (STATES, np.ones((2, 1, 5, 5), bool)), "visible"),
        (started(layers.SelfAttention(4)), (STATES, np.zeros((2, 5, 5), "float32")), "visible"),
        (started(layers.SelfAttention(4)), (np.ones((5, 5, 3)), np.ones((5, 5), bool)), "visible"),
        (started(layers.AdditiveAttention(4)), (STATES, ZERO), "queries"),
        (started(layers.AdditiveAttention(4)), (STATES, np.ones((3, 1, 3))), "queries"),
        (started(layers.CoverageAttention(4, "none"), "prepare"), (STATES, ZERO, REAL), "focus"),
        (started(layers.CoverageAttention(4, "none"), "unroll"), (STATES, STATES), "source"),
        (started(layers.GRU(4)), (STATES, np.array([5, 3])), "mask"),
        (started(layers.GRU(4)), (STATES, REAL, ZERO), "first"),
        (started(layers.LSTM(4)), (STATES, REAL, (ZERO,)), "carry"),
        (started(layers.GRU(2), "step"), (ZERO, (ZERO,)), "carry"),
        (started(layers.Bidirectional(layers.GRU, 4)), (STATES, REAL[:, :1]), "mask"),
        (layers.same_speaker, (["judge", "party"],), "speakers"),
        (layers.focus_constraint, (STATES, REAL, np.ones((2, 1, 3))), "focus"),
        (
            layers.kl_divergence,
            (layers.Gaussian(ZERO, ZERO), layers.Gaussian(ZERO, ZERO[0])),
            "prior",
        ),
        (layers.Gaussian(ZERO, ZERO).sample, (KEY,), "keys"),
        (layers.pointer_mixture, (STATES, STATES[..., :1], STATES, ZERO, REAL), "gate_logit"),
    ],
)
def test_a_wrong_argument_is_named(function, arguments, named):
    with pytest.raises(ValueError, match=rf"{named}\S* must be"):
        function(*arguments)


@pytest.mark.parametrize("shape", [(4000,), (50, 80), (5, 10, 80)])
def test_dropout_takes_any_number_of_axes(shape):
    values = layers.Dropout(0.25).apply({}, np.ones(shape), rngs={"dropout": KEY})
    assert values.shape == shape and abs((values == 0).mean() - 0.25) < 0.03


def test_the_pointer_mixture_equals_its_formula_and_has_finite_gradients():
    random = np.random.default_rng(0)
    logits, gate, scores = (random.normal(size=shape) for shape in ((2, 3, 5), (2, 3), (2, 3, 4)))
    source = np.array([[2, 5, 2, 0], [0, 0, 0, 0]])
    copied = np.exp(scores[0]) * (source[0] > 0) @ np.eye(9)[source[0]]
    generated = np.pad(np.exp(logits), ((0, 0), (0, 0), (0, 4)))
    generated, copied = (
        weights / weights.sum(-1, keepdims=True) for weights in (generated, copied)
    )
    share = 1 / (1 + np.exp(-gate[0, :, None]))
    expected = np.stack([share * generated[0] + (1 - share) * copied, generated[1]])

    def mixed(*floats):
        return jnp.exp(layers.pointer_mixture(*floats, source, source > 0))

    found, pull_back = jax.vjp(jax.jit(mixed), logits, gate, scores)
    assert_close(found, expected)
    assert all(np.isfinite(gradient).all() for gradient in pull_back(found))
