import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import rnn

from focusjax.layers.kernels.forms import form, reverse_mode_only
from focusjax.layers.rnn import GRU, LSTM, Bidirectional
from tests.helpers import assert_close

SIZE = 4
LENGTHS = np.array([5, 2, 1])
MASK = np.arange(5) < LENGTHS[:, None]
INPUTS = np.random.default_rng(0).normal(size=(3, 5, 3)).astype("float32")


def weights(layer):
    shapes = jax.eval_shape(layer.init, jax.random.key(0), INPUTS, MASK)
    random = np.random.default_rng(1)
    return jax.tree.map(lambda leaf: random.normal(0, 0.6, leaf.shape).astype("float32"), shapes)


def as_flax_cell(kind, ours):
    """Flax keeps each gate apart, and has one bias where two would only be added."""
    gates = "ifgo" if kind is LSTM else "rzn"
    arrays = ours["input"]["kernel"], ours["input"]["bias"], ours["kernel"], ours["bias"]
    theirs = {}
    split = (jnp.split(array, len(gates), axis=-1) for array in arrays)
    for gate, w, b, u, c in zip(gates, *split, strict=True):
        if kind is LSTM:
            theirs |= {f"i{gate}": {"kernel": w}, f"h{gate}": {"kernel": u, "bias": b + c}}
        elif gate == "n":
            theirs |= {"in": {"kernel": w, "bias": b}, "hn": {"kernel": u, "bias": c}}
        else:
            theirs |= {f"i{gate}": {"kernel": w, "bias": b + c}, f"h{gate}": {"kernel": u}}
    return {"params": {"cell": theirs}}


@pytest.mark.parametrize(("reverse", "chosen"), [(False, "cpu"), (True, "cpu"), (True, "batched")])
@pytest.mark.parametrize("kind", [LSTM, GRU])
def test_values_and_gradients_equal_flax_cells(kind, reverse, chosen):
    layer = kind(SIZE, reverse=reverse)
    cell = nn.LSTMCell(SIZE) if kind is LSTM else nn.GRUCell(SIZE)
    flax_layer = nn.RNN(cell, return_carry=True, reverse=reverse, keep_order=True)

    def ours(params, inputs, first):
        return layer.apply(params, inputs, MASK, first)

    def theirs(params, inputs, first):
        last, outputs = flax_layer.apply(
            as_flax_cell(kind, params["params"]),
            inputs,
            initial_carry=first[::-1] if kind is LSTM else first[0],
            seq_lengths=LENGTHS,
        )
        return outputs * MASK[..., None], last[::-1] if kind is LSTM else (last,)

    def with_gradients(function):
        def objective(*arguments):
            result = function(*arguments)
            return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(result)), result

        first = tuple(
            np.full((3, SIZE), 0.3 * (n + 1), "float32") for n in range(kind.carry_length)
        )
        return jax.jit(jax.grad(objective, (0, 1, 2), has_aux=True))(weights(layer), INPUTS, first)

    expected = with_gradients(theirs)
    with form(chosen):
        assert_close(with_gradients(ours), expected)
        with reverse_mode_only():
            assert_close(with_gradients(ours), expected)


def with_gradients_in(chosen, layer):
    def both(params):
        result, pull_back = jax.vjp(lambda *given: layer.apply(*given, MASK), params, INPUTS)
        return result, pull_back(jax.tree.map(jnp.cos, result))

    params = weights(layer)
    with form(chosen), reverse_mode_only():
        return jax.jit(both)(params), str(jax.make_jaxpr(both)(params))


@pytest.mark.parametrize("kind", [LSTM, GRU])
def test_the_pallas_kernels_have_the_scans_values_and_gradients(kind):
    found, program = with_gradients_in("pallas", Bidirectional(kind, 16))
    assert "pallas_call" in program
    assert_close(found, with_gradients_in("cpu", Bidirectional(kind, 16))[0], 1e-4)


def test_cudnn_is_given_our_weights_in_its_own_layout(monkeypatch):
    """JAX's reference for cuDNN stands in for the GPU."""

    def reference(x, h, c, flat, lengths, inputs, size, layers, dropout, bidirectional, _):
        unpacked = rnn.unpack_lstm_weights(flat, inputs, size, layers, bidirectional)
        calls.append(flat.shape)
        return rnn.lstm_ref(x, h, c, *unpacked, lengths, inputs, size, layers, dropout, True)

    calls, layer = [], Bidirectional(LSTM, SIZE)
    monkeypatch.setattr(rnn, "lstm", reference)
    assert_close(with_gradients_in("cudnn", layer)[0], with_gradients_in("cpu", layer)[0])
    assert calls


BIDIRECTIONAL = {kind: Bidirectional(kind, SIZE) for kind in (LSTM, GRU)}
APPLY = {kind: (jax.jit(layer.apply), weights(layer)) for kind, layer in BIDIRECTIONAL.items()}


@pytest.mark.parametrize("kind", [LSTM, GRU])
def test_one_scan_equals_a_scan_for_each_direction(kind):
    def apart(params, inputs):
        forward, backward = (
            kind(SIZE, reverse=name == "backward").apply({"params": half}, inputs, MASK)
            for name, half in sorted(params["params"].items(), reverse=True)
        )
        return jax.tree.map(lambda *two: jnp.concatenate(two, -1), forward, backward)

    def with_gradients(function):
        result, pull_back = jax.vjp(function, APPLY[kind][1], INPUTS)
        return result, pull_back(jax.tree.map(jnp.cos, result))

    together = with_gradients(lambda params, inputs: APPLY[kind][0](params, inputs, MASK))
    assert_close(together, with_gradients(jax.jit(apart)))


@given(st.sampled_from([LSTM, GRU]), st.integers(0, 4), st.integers(0, 2**31))
def test_junk_in_the_padding_changes_nothing(kind, length, seed):
    apply, params = APPLY[kind]
    random = np.random.default_rng(seed)
    short, long = (random.normal(0, 100, (width, 3)).astype("float32") for width in (4, 32))
    short[:length] = long[:length] = random.normal(size=(length, 3))
    short_outputs, short_last = apply(params, short, np.arange(4) < length)
    long_outputs, long_last = apply(params, long, np.arange(32) < length)
    assert_close((short_outputs, short_last), (long_outputs[:4], long_last))
    assert not np.asarray(long_outputs)[length:].any()


@pytest.mark.parametrize("kind", [LSTM, GRU])
def test_an_empty_row_keeps_its_first_state(kind):
    first = (np.ones((3, SIZE), "float32"),) * kind.carry_length
    _, last = kind(SIZE).apply(weights(kind(SIZE)), INPUTS, MASK & False, first)
    assert_close(last, first, 0)
