"""The fast forms, against the plain formulas."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from focusjax.layers.kernels.forms import form
from focusjax.layers.kernels.output import log_softmax_at, sum_over_real_rows
from focusjax.models.lm.attention import attend
from focusjax.models.lm.blockwise import attend_causally
from focusjax.models.lm.llama import KVCache, linear
from focusjax.models.lm.remat import rematerialized
from tests.helpers import assert_close


@pytest.mark.parametrize(("earlier", "chosen"), [(0, "cpu"), (70, "cpu"), (70, "batched")])
def test_attention_in_blocks_has_the_plain_values_and_gradients(earlier, chosen):
    chance, length = np.random.default_rng(0), 300
    queries, cotangent = chance.normal(size=(2, 2, 1, 2, 3, length, 4)).astype("float32")
    keys = KVCache(*chance.normal(size=(2, 2, 1, 2, earlier + length, 4)).astype("float32"))
    visible = np.tri(length, earlier + length, earlier, bool)
    visible = visible & (chance.random((2, *visible.shape)) < 0.5)
    visible |= np.eye(length, earlier + length, earlier, bool)

    def plain(queries, keys, visible):
        scores = jnp.einsum("bngmtd,bngsd->bngmts", queries, keys.keys) / 2
        weights = jax.nn.softmax(scores, where=visible[:, None, None, None])
        return jnp.einsum("bngmts,bngsd->bngmtd", weights, keys.values)

    def with_gradients(attend):
        mixed, pull = jax.vjp(lambda *inputs: attend(*inputs, visible), queries, keys)
        return mixed, pull(cotangent)

    ours = partial(attend_causally, dtype=jnp.float32)
    with form(chosen):
        assert_close(*(jax.jit(with_gradients, static_argnums=0)(own) for own in (ours, plain)))


def test_a_cache_in_bfloat16_is_written_taken_and_read_without_a_copy_of_the_whole():
    chance = np.random.default_rng(0)
    plain = chance.normal(size=(2, 1, 2, 1, 8192, 16)).astype(jnp.bfloat16)
    new = KVCache(*chance.normal(size=(2, 1, 2, 1, 3, 16)).astype(jnp.bfloat16))
    queries = chance.normal(size=(1, 2, 1, 1, 1, 16)).astype("float32")
    swap, visible = np.array([[1, 0]]), np.arange(8192)[None, None, None] < 300

    cache = KVCache(*jnp.array(plain)).update(new, 297).of_branches(swap)
    plain[..., 297:300, :] = new
    keys, values = plain[:, :, ::-1].astype("float32")
    np.testing.assert_array_equal(np.array(cache, "float32"), [keys, values])
    expected = jax.nn.softmax(queries[:, :, :, 0] @ keys.mT / 4, where=visible) @ values
    np.testing.assert_allclose(attend(queries, cache, visible)[:, :, :, 0], expected, atol=0.005)

    program = jax.jit(attend).lower(queries, cache, visible).compile()
    assert program.memory_analysis().temp_size_in_bytes < cache.keys.nbytes / 2


def test_a_backward_pass_keeps_one_product_of_each_layer_and_has_the_plain_gradient():
    chance, layers, tokens, hidden, wide = np.random.default_rng(0), 8, 256, 16, 512
    states = chance.normal(size=(tokens, hidden)).astype("float32")
    kernel = chance.normal(size=(wide, hidden)).astype("float32") / 4
    shapes = {"down": (hidden, 4), "up": (4, wide)}
    loras = [
        {name: chance.normal(size=shape).astype("float32") / 4 for name, shape in shapes.items()}
        for _ in range(layers)
    ]

    def layer(weights, states):
        return jnp.tanh(linear(states, weights)) @ kernel / wide + states

    @partial(jax.jit, static_argnums=1)
    @jax.grad
    def gradient(loras, layer):
        return reduce(lambda x, lora: layer(lora | {"kernel": kernel}, x), loras, states).mean()

    ours = rematerialized(layer, is_frozen=True)
    assert_close(gradient(loras, ours), gradient(loras, layer))
    needed = gradient.lower(loras, ours).compile().memory_analysis().temp_size_in_bytes
    assert needed < (layers + 4) * tokens * wide * 4


@pytest.mark.parametrize("count", [0, 5, 192, 193, 400])
def test_a_loss_in_blocks_has_the_plain_value_and_gradient(count):
    chance = np.random.default_rng(0)
    features, kernel = (chance.normal(size=s).astype("float32") for s in [(400, 3), (3, 7)])
    words = np.where(np.arange(400) < count, chance.integers(1, 7, 400), 0)

    def loss(features, words):
        return jnp.where(words > 0, log_softmax_at(features @ kernel, words), 0.0)

    def in_blocks(features):
        return sum_over_real_rows(loss, features, words, count)

    expected = jax.value_and_grad(lambda features: loss(features, words).sum())(features)
    assert_close((in_blocks(features), jax.grad(in_blocks)(features)), expected, 1e-4)


@pytest.mark.parametrize("chosen", ["cpu", "batched"])
@pytest.mark.parametrize("tokens", [1, 40])
def test_a_projection_is_the_same_for_few_rows_and_many(chosen, tokens):
    chance = np.random.default_rng(0)
    inputs, kernel = (chance.normal(size=s).astype("float32") for s in [(3, tokens, 5), (7, 5)])
    with form(chosen):
        assert_close(linear(inputs, {"kernel": kernel}), inputs @ kernel.T)
