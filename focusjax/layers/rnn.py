"""LSTM and GRU over `lax.scan`, exact under padding.

Only the recurrent product runs inside the scan. The inputs are projected before it, and the
recurrent kernel's gradient is one product after the backward scan. The weights have the layout
of PyTorch and cuDNN: fused gates, and a bias on either side.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Bool, Float

from focusjax.layers.products import Dense, operand, product

# The output comes first: (h, c) for an LSTM and (h,) for a GRU.
Carry = tuple[Float[Array, "... hidden"], ...]
# An array for each gate. XLA does not vectorize a CPU kernel that slices a scan's input further.
Gates = tuple[Float[Array, "... hidden"], ...]
Cell = Callable[[Gates, Gates, Carry], Carry]


def lstm_cell(from_input: Gates, from_state: Gates, carry: Carry) -> Carry:
    write, forget, candidate, read = map(jnp.add, from_input, from_state)
    memory = nn.sigmoid(forget) * carry[1] + nn.sigmoid(write) * jnp.tanh(candidate)
    return nn.sigmoid(read) * jnp.tanh(memory), memory


def gru_cell(from_input: Gates, from_state: Gates, carry: Carry) -> Carry:
    input_reset, input_update, input_candidate = from_input
    state_reset, state_update, state_candidate = from_state
    reset = nn.sigmoid(input_reset + state_reset)
    update = nn.sigmoid(input_update + state_update)
    candidate = jnp.tanh(input_candidate + reset * state_candidate)
    return ((1 - update) * candidate + update * carry[0],)


def _by_gate(joined: Float[Array, "... gates"], carry: Carry) -> Gates:
    return tuple(jnp.split(joined, joined.shape[-1] // carry[0].shape[-1], axis=-1))


def _masked_cell(
    cell: Cell, real: Bool[Array, "..."], from_input: Gates, from_state: Gates, carry: Carry
) -> Carry:
    """Padding leaves the carry as it was."""
    updated = cell(from_input, from_state, carry)
    return jax.tree.map(partial(jnp.where, real[..., None]), updated, carry)


def _scan_forward(
    cell: Cell,
    reverse: bool,
    kernel: Float[Array, "hidden gates"],
    bias: Float[Array, " gates"],
    from_inputs: Float[Array, "time ... gates"],
    mask: Bool[Array, "time ..."],
    first: Carry,
) -> tuple[tuple[Carry, Float[Array, "time ... hidden"]], Any]:
    kernel, gates = operand(kernel), _by_gate(from_inputs, first)

    def step(carry: Carry, now: tuple[Gates, Array]) -> tuple[Carry, Any]:
        from_input, real = now
        from_state = _by_gate(product(carry[0], kernel) + bias, carry)
        updated = _masked_cell(cell, real, from_input, from_state, carry)
        return updated, (updated[0], from_state, carry)

    last, (outputs, from_states, carries) = jax.lax.scan(
        step, first, (gates, mask), reverse=reverse
    )
    return (last, outputs), (kernel, mask, gates, from_states, carries)


def _scan_backward(cell: Cell, reverse: bool, saved: Any, cotangents: Any) -> tuple[Any, ...]:
    kernel, mask, from_inputs, from_states, carries = saved
    d_last, d_outputs = cotangents
    transposed = kernel.T

    def step(d_carry: Carry, now: Any) -> tuple[Carry, Any]:
        d_output, real, *arguments = now
        _, pull_back = jax.vjp(partial(_masked_cell, cell, real), *arguments)
        *d_gates, d_carry = pull_back((d_carry[0] + d_output, *d_carry[1:]))
        d_from_input, d_from_state = (jnp.concatenate(side, axis=-1) for side in d_gates)
        d_carry = (d_carry[0] + product(d_from_state, transposed), *d_carry[1:])
        return d_carry, (d_from_input, d_from_state)

    d_first, by_step = jax.lax.scan(
        step, d_last, (d_outputs, mask, from_inputs, from_states, carries), reverse=not reverse
    )
    d_from_inputs, d_from_states = by_step
    d_gates = d_from_states.reshape(-1, kernel.shape[1])
    d_kernel = product(carries[0].reshape(-1, kernel.shape[0]).T, d_gates)
    return d_kernel, d_gates.sum(0), d_from_inputs, None, d_first


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scan(cell: Cell, reverse: bool, *arrays: Any) -> tuple[Carry, Float[Array, "time ... hidden"]]:
    return _scan_forward(cell, reverse, *arrays)[0]


_scan.defvjp(_scan_forward, _scan_backward)


class Recurrent(nn.Module):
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

    def __call__(
        self,
        inputs: Float[Array, "... time input"],
        mask: Bool[Array, "... time"],
        first: Carry | None = None,
    ) -> tuple[Float[Array, "... time hidden"], Carry]:
        """The outputs, zero at padding, and the carry after the last real step."""
        if first is None:
            first = (jnp.zeros((*mask.shape[:-1], self.size)),) * self.carry_length
        from_inputs = self.input(jnp.moveaxis(inputs, -2, 0))
        arrays = self.kernel, self.bias, from_inputs, jnp.moveaxis(mask, -1, 0), first
        last, outputs = _scan(type(self).cell, self.reverse, *arrays)
        return jnp.where(mask[..., None], jnp.moveaxis(outputs, 0, -2), 0.0), last

    def step(self, inputs: Float[Array, "... input"], carry: Carry) -> Carry:
        sides = self.input(inputs), product(carry[0], self.kernel) + self.bias
        return type(self).cell(_by_gate(sides[0], carry), _by_gate(sides[1], carry), carry)


class LSTM(Recurrent):
    cell = lstm_cell
    carry_length = 2
    gate_biases = (0.0, 1.0, 0.0, 0.0)  # the forget gate starts open


class GRU(Recurrent):
    cell = gru_cell
    carry_length = 1
    gate_biases = (0.0, 0.0, 0.0)


class Bidirectional(nn.Module):
    """Both directions of a layer, with outputs and final carries joined forward first."""

    layer: type[Recurrent]
    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "... time input"], mask: Bool[Array, "... time"]
    ) -> tuple[Float[Array, "... time 2*hidden"], Carry]:
        forward = self.layer(self.size, self.kernel_init, name="forward")
        backward = self.layer(self.size, self.kernel_init, reverse=True, name="backward")
        return jax.tree.map(
            lambda *both: jnp.concatenate(both, axis=-1),
            forward(inputs, mask),
            backward(inputs, mask),
        )
