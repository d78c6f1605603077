"""LSTM and GRU over `lax.scan`, exact under padding.

Only the recurrent product runs inside the scan. The inputs are projected before it, and the
recurrent kernel's gradient is one product after the backward scan. The two directions of a
bidirectional layer share one scan. The weights have the layout of PyTorch and cuDNN: fused gates,
and a bias on either side.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Bool, Float

from focusjax.layers.checks import check_setting, check_size, checked
from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.products import Dense, operand, product

# The output comes first: (h, c) for an LSTM and (h,) for a GRU.
Carry = tuple[Float[Array, "... hidden"], ...]
Gates = tuple[Float[Array, "... hidden"], ...]  # an array for each gate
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


def _by_gate(joined: Array | Gates, carry: Carry) -> Gates:
    if isinstance(joined, tuple):
        return joined
    return tuple(jnp.split(joined, joined.shape[-1] // carry[0].shape[-1], axis=-1))


def _for_scan(joined: Float[Array, "... gates"], carry: Carry) -> Array | Gates:
    """A CPU does not vectorize a kernel that slices a scan's input. A GPU launches one an array."""
    return _by_gate(joined, carry) if for_cpu() else joined


def _masked_cell(
    cell: Cell,
    real: Bool[Array, "..."],
    from_input: Array | Gates,
    from_state: Array | Gates,
    carry: Carry,
) -> Carry:
    """Padding leaves the carry as it was."""
    updated = cell(_by_gate(from_input, carry), _by_gate(from_state, carry), carry)
    return jax.tree.map(partial(jnp.where, real[..., None]), updated, carry)


class _Pass(NamedTuple):
    """What a scan reads, in the order in which it reads it."""

    kernel: Float[Array, "hidden gates"]
    bias: Float[Array, " gates"]
    from_inputs: Float[Array, "time ... gates"]
    mask: Bool[Array, "time ..."]
    first: Carry


_Result = tuple[Carry, Float[Array, "time ... hidden"]]


def _scan_forward(cell: Cell, given: _Pass) -> tuple[_Result, Any]:
    kernel, gates = operand(given.kernel), _for_scan(given.from_inputs, given.first)

    def step(carry: Carry, now: tuple[Array | Gates, Array]) -> tuple[Carry, Any]:
        from_input, real = now
        from_state = _for_scan(product(carry[0], kernel) + given.bias, carry)
        updated = _masked_cell(cell, real, from_input, from_state, carry)
        return updated, (updated[0], from_state, carry)

    last, (outputs, from_states, carries) = jax.lax.scan(step, given.first, (gates, given.mask))
    return (last, outputs), (kernel, given.mask, gates, from_states, carries)


def _scan_backward(cell: Cell, saved: Any, cotangents: Any) -> tuple[Any]:
    kernel, mask, from_inputs, from_states, carries = saved
    d_last, d_outputs = cotangents
    transposed = kernel.T

    def step(d_carry: Carry, now: Any) -> tuple[Carry, Any]:
        d_output, real, *arguments = now
        _, pull_back = jax.vjp(partial(_masked_cell, cell, real), *arguments)
        *d_gates, d_carry = pull_back((d_carry[0] + d_output, *d_carry[1:]))
        d_from_input, d_from_state = (jnp.concat(jax.tree.leaves(d), axis=-1) for d in d_gates)
        d_carry = (d_carry[0] + product(d_from_state, transposed), *d_carry[1:])
        return d_carry, (d_from_input, d_from_state)

    d_first, (d_from_inputs, d_from_states) = jax.lax.scan(
        step, d_last, (d_outputs, mask, from_inputs, from_states, carries), reverse=True
    )
    d_gates = d_from_states.reshape(-1, kernel.shape[1])
    d_kernel = product(carries[0].reshape(-1, kernel.shape[0]).T, d_gates)
    return (_Pass._make((d_kernel, d_gates.sum(0), d_from_inputs, None, d_first)),)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _scan(cell: Cell, given: _Pass) -> _Result:
    return _scan_forward(cell, given)[0]


_scan.defvjp(_scan_forward, _scan_backward)


class Recurrent(nn.Module):
    """One direction of one layer. Any axes before time are batch axes."""

    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()
    reverse: bool = False

    cell: ClassVar[Cell]
    carry_length: ClassVar[int]
    gate_biases: ClassVar[tuple[float, ...]]

    def __post_init__(self) -> None:
        check_size(self)
        super().__post_init__()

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
        """The outputs, zero at padding, and the carry after the last real step."""
        return self._finish(_scan(type(self).cell, self._prepare(inputs, mask, first)), mask)

    def _prepare(self, inputs: Array, mask: Array, first: Carry | None = None) -> _Pass:
        if first is None:
            first = (jnp.zeros((*mask.shape[:-1], self.size)),) * self.carry_length
        self._check(first)
        inputs, mask = jnp.moveaxis(inputs, -2, 0), jnp.moveaxis(mask, -1, 0)
        if self.reverse:
            inputs, mask = inputs[::-1], mask[::-1]
        return _Pass(self.kernel, self.bias, self.input(inputs), mask, first)

    def _finish(self, result: _Result, mask: Array) -> tuple[Array, Carry]:
        last, outputs = result
        outputs = jnp.moveaxis(outputs[::-1] if self.reverse else outputs, 0, -2)
        return jnp.where(mask[..., None], outputs, 0.0), last

    def _check(self, carry: Carry) -> None:
        if (sizes := [part.shape[-1] for part in carry]) != [self.size] * self.carry_length:
            wanted = f"{self.carry_length} array(s) of size {self.size}"
            raise ValueError(f"{type(self).__name__}: a carry must be {wanted}, not {sizes}")

    @checked
    def step(self, inputs: Float[Array, "... input"], carry: Carry) -> Carry:
        """The carry after one more step. Its first array is the output."""
        self._check(carry)
        sides = self.input(inputs), product(carry[0], self.kernel) + self.bias
        return type(self).cell(_by_gate(sides[0], carry), _by_gate(sides[1], carry), carry)


class LSTM(Recurrent):
    """FRG's encoder and decoder (sections 4.1 and 4.2). Its carry is (h, c).

    With [i, f, g, o] = W x + b + U h + b', and s the sigmoid:
    c = s(f) c + s(i) tanh(g), and h = s(o) tanh(c).

    >>> inputs, mask = jnp.ones((2, 3)), jnp.array([True, False])
    >>> (outputs, (h, c)), _ = LSTM(4).init_with_output(jax.random.key(0), inputs, mask)
    >>> bool((h == outputs[0]).all()), bool(outputs[1].any())
    (True, False)
    """

    cell = lstm_cell
    carry_length = 2
    gate_biases = (0.0, 1.0, 0.0, 0.0)  # the forget gate starts open


class GRU(Recurrent):
    """The CVAE's encoder and decoder (section 3.2), in cuDNN's form. Its carry is (h,).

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


class Bidirectional(nn.Module):
    """Both directions of `LSTM` or `GRU`, with outputs and final carries joined forward first.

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
        check_size(self)
        is_class = isinstance(self.layer, type) and hasattr(self.layer, "carry_length")
        check_setting(self, "layer", is_class, "the class LSTM or GRU")
        super().__post_init__()

    @nn.compact
    @checked
    def __call__(
        self, inputs: Float[Array, "*batch time input"], mask: Bool[Array, "*batch time"]
    ) -> tuple[Float[Array, "*batch time 2*hidden"], Carry]:
        forward = self.layer(self.size, self.kernel_init, name="forward")
        backward = self.layer(self.size, self.kernel_init, reverse=True, name="backward")
        both = forward._prepare(inputs, mask), backward._prepare(inputs, mask)
        axes = _Pass._make((0, 0, 1, 1, 0))  # the direction comes after time
        stacked = jax.tree.map(
            lambda axis, *two: jax.tree.map(lambda *x: jnp.stack(x, axis), *two), axes, *both
        )
        last, outputs = jax.vmap(partial(_scan, self.layer.cell), (axes,), (0, 1))(stacked)
        return jax.tree.map(
            lambda *two: jnp.concatenate(two, axis=-1),
            forward._finish((tuple(x[0] for x in last), outputs[:, 0]), mask),
            backward._finish((tuple(x[1] for x in last), outputs[:, 1]), mask),
        )
