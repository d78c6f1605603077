"""LSTM and GRU, exact under padding.

The two directions of a bidirectional layer share one scan. The weights have the layout of PyTorch
and cuDNN: fused gates, and a bias on either side.
"""

from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Bool, Float

from focusjax.layers.checks import SizedLayer, check_setting, checked
from focusjax.layers.kernels.cells import Carry, Cell, Gates, Inputs, Outputs, split_gates
from focusjax.layers.kernels.forms import chosen_form
from focusjax.layers.kernels.products import Dense, matmul
from focusjax.layers.kernels.scan import masked_scan


def lstm_cell(from_input: Gates, from_state: Gates, carry: Carry) -> Carry:
    input_gate, forget_gate, candidate, output_gate = map(jnp.add, from_input, from_state)
    memory = nn.sigmoid(forget_gate) * carry[1] + nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return nn.sigmoid(output_gate) * jnp.tanh(memory), memory


def gru_cell(from_input: Gates, from_state: Gates, carry: Carry) -> Carry:
    input_reset, input_update, input_candidate = from_input
    state_reset, state_update, state_candidate = from_state
    reset = nn.sigmoid(input_reset + state_reset)
    update = nn.sigmoid(input_update + state_update)
    candidate = jnp.tanh(input_candidate + reset * state_candidate)
    return ((1 - update) * candidate + update * carry[0],)


class Recurrent(SizedLayer):
    """One direction of one layer. Any axes before time are batch axes."""

    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()
    reverse: bool = False

    cell: ClassVar[Cell]
    carry_length: ClassVar[int]
    gate_biases: ClassVar[tuple[float, ...]]

    def setup(self) -> None:
        width = len(self.gate_biases) * self.size
        self.input = Dense(width, kernel_init=self.kernel_init)
        self.kernel = self.param("kernel", self.kernel_init, (self.size, width))
        self.bias = self.param("bias", lambda _: jnp.repeat(jnp.array(self.gate_biases), self.size))

    @checked
    def __call__(
        self,
        inputs: Float[Array, "*batch time input"],
        mask: Bool[Array, "*batch time"],
        first: tuple[Float[Array, "*batch hidden"], ...] | None = None,
    ) -> tuple[Float[Array, "*batch time hidden"], Carry]:
        """Returns the outputs, with zeros at padding, and the carry after the last real step."""
        return self._finish(masked_scan(type(self).cell, self._prepare(inputs, mask, first)), mask)

    def _prepare(self, inputs: Array, mask: Array, first: Carry | None = None) -> Inputs:
        if first is None:
            first = (jnp.zeros((*mask.shape[:-1], self.size)),) * self.carry_length
        self._check_carry(first)
        inputs, mask = jnp.moveaxis(inputs, -2, 0), jnp.moveaxis(mask, -1, 0)
        if self.reverse:
            inputs, mask = inputs[::-1], mask[::-1]
        return Inputs(self.kernel, self.bias, self.input(inputs), mask, first)

    def _weights(self) -> tuple[Array, Array, Array, Array]:
        projection = self.input.variables["params"]
        return projection["kernel"], self.kernel, projection["bias"], self.bias

    def _finish(self, result: Outputs, mask: Array) -> tuple[Array, Carry]:
        last, outputs = result
        outputs = jnp.moveaxis(outputs[::-1] if self.reverse else outputs, 0, -2)
        return jnp.where(mask[..., None], outputs, 0.0), last

    def _check_carry(self, carry: Carry) -> None:
        if (sizes := [part.shape[-1] for part in carry]) != [self.size] * self.carry_length:
            wanted = f"{self.carry_length} array(s) of size {self.size}"
            raise ValueError(f"{type(self).__name__}: a carry must be {wanted}, not {sizes}")

    @checked
    def step(self, inputs: Float[Array, "... input"], carry: Carry) -> Carry:
        """Returns the carry after one more step. Its first array is the output."""
        self._check_carry(carry)
        from_input = split_gates(self.input(inputs), carry)
        from_state = split_gates(matmul(carry[0], self.kernel) + self.bias, carry)
        return type(self).cell(from_input, from_state, carry)


class LSTM(Recurrent):
    """The LSTM of FRG's encoder and decoders (sections 4.1 and 4.2). Its carry is (h, c).

    With [i, f, g, o] = W x + b + U h + b', and s the sigmoid:
    c = s(f) c + s(i) tanh(g), and h = s(o) tanh(c).

    >>> inputs, mask = jnp.ones((2, 3)), jnp.array([True, False])
    >>> (outputs, (h, c)), _ = LSTM(4).init_with_output(jax.random.key(0), inputs, mask)
    >>> bool((h == outputs[0]).all()), bool(outputs[1].any())
    (True, False)
    """

    cell = lstm_cell
    carry_length = 2
    gate_biases = (0.0, 1.0, 0.0, 0.0)  # The forget gate starts open.


class GRU(Recurrent):
    """The GRU (Cho et al. 2014) of the CVAE's section 3.2, in cuDNN's form. Its carry is (h,).

    With [r, z, n] = W x + b and [r', z', n'] = U h + b', s the sigmoid, and u = s(z + z'):
    h = u h + (1 - u) tanh(n + s(r + r') n').

    >>> layer, inputs, mask = GRU(4), jnp.ones((1, 3)), jnp.array([True])
    >>> (outputs, _), weights = layer.init_with_output(jax.random.key(0), inputs, mask)
    >>> (h,) = layer.apply(weights, inputs[0], (jnp.zeros(4),), method="step")
    >>> bool(jnp.allclose(h, outputs[0]))
    True
    """

    cell = gru_cell
    carry_length = 1
    gate_biases = (0.0, 0.0, 0.0)


class Bidirectional(SizedLayer):
    """Both directions of an `LSTM` or a `GRU`, as in FRG's section 4.1 and the CVAE's 3.2.

    The outputs are [forward; backward], and so are the final carries.

    >>> inputs, mask = jnp.ones((2, 3)), jnp.array([True, True])
    >>> layer = Bidirectional(GRU, 1)
    >>> (outputs, (last,)), _ = layer.init_with_output(jax.random.key(0), inputs, mask)
    >>> last.tolist() == [outputs[-1, 0], outputs[0, 1]]
    True
    """

    layer: type[Recurrent]
    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()

    def __post_init__(self) -> None:
        is_class = isinstance(self.layer, type) and hasattr(self.layer, "carry_length")
        check_setting(self, "layer", is_class, "the class LSTM or GRU")
        super().__post_init__()

    @nn.compact
    @checked
    def __call__(
        self, inputs: Float[Array, "*batch time input"], mask: Bool[Array, "*batch time"]
    ) -> tuple[Float[Array, "*batch time both"], Carry]:
        forward = self.layer(self.size, self.kernel_init, name="forward")
        backward = self.layer(self.size, self.kernel_init, reverse=True, name="backward")
        both = forward._prepare(inputs, mask), backward._prepare(inputs, mask)
        if chosen_form() == "cudnn" and self.layer is LSTM and mask.ndim == 2:
            from focusjax.layers.kernels.cudnn import bidirectional_lstm

            return bidirectional_lstm([forward._weights(), backward._weights()], inputs, mask)
        axes = Inputs._make((0, 0, 1, 1, 0))  # The direction comes after time.
        stacked = jax.tree.map(
            lambda axis, *directions: jax.tree.map(lambda *x: jnp.stack(x, axis), *directions),
            axes,
            *both,
        )
        last, outputs = jax.vmap(partial(masked_scan, self.layer.cell), (axes,), (0, 1))(stacked)
        return jax.tree.map(
            lambda *directions: jnp.concatenate(directions, axis=-1),
            forward._finish((tuple(x[0] for x in last), outputs[:, 0]), mask),
            backward._finish((tuple(x[1] for x in last), outputs[:, 1]), mask),
        )
