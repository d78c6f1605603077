"""A recurrent cell over `lax.scan`, with a backward pass of its own.

Only the recurrent product runs inside the scan. The inputs are projected before it, and the
recurrent kernel's gradient is one product after the backward scan.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.products import column_sums, matmul, operand

# The output comes first: (h, c) for an LSTM and (h,) for a GRU.
Carry = tuple[Float[Array, "... hidden"], ...]
Gates = tuple[Float[Array, "... hidden"], ...]  # an array for each gate
Cell = Callable[[Gates, Gates, Carry], Carry]


def by_gate(joined: Array | Gates, carry: Carry) -> Gates:
    if isinstance(joined, tuple):
        return joined
    return tuple(jnp.split(joined, joined.shape[-1] // carry[0].shape[-1], axis=-1))


def _for_scan(joined: Float[Array, "... gates"], carry: Carry) -> Array | Gates:
    """A CPU does not vectorize a kernel that slices a scan's input. A GPU launches one an array."""
    return by_gate(joined, carry) if for_cpu() else joined


def _masked_cell(
    cell: Cell,
    real: Bool[Array, "..."],
    from_input: Array | Gates,
    from_state: Array | Gates,
    carry: Carry,
) -> Carry:
    """Padding leaves the carry as it was."""
    updated = cell(by_gate(from_input, carry), by_gate(from_state, carry), carry)
    return jax.tree.map(partial(jnp.where, real[..., None]), updated, carry)


class Pass(NamedTuple):
    """What a scan reads, in the order in which it reads it."""

    kernel: Float[Array, "hidden gates"]
    bias: Float[Array, " gates"]
    from_inputs: Float[Array, "time ... gates"]
    mask: Bool[Array, "time ..."]
    first: Carry


Result = tuple[Carry, Float[Array, "time ... hidden"]]


def _scan_forward(cell: Cell, given: Pass) -> tuple[Result, Any]:
    kernel, gates = operand(given.kernel), _for_scan(given.from_inputs, given.first)

    def step(carry: Carry, now: tuple[Array | Gates, Array]) -> tuple[Carry, Any]:
        from_input, real = now
        from_state = _for_scan(matmul(carry[0], kernel) + given.bias, carry)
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
        d_carry = (d_carry[0] + matmul(d_from_state, transposed), *d_carry[1:])
        return d_carry, (d_from_input, d_from_state)

    d_first, (d_from_inputs, d_from_states) = jax.lax.scan(
        step, d_last, (d_outputs, mask, from_inputs, from_states, carries), reverse=True
    )
    d_gates = d_from_states.reshape(-1, kernel.shape[1])
    d_kernel = matmul(carries[0].reshape(-1, kernel.shape[0]).T, d_gates)
    return (Pass._make((d_kernel, column_sums(d_gates), d_from_inputs, None, d_first)),)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def masked_scan(cell: Cell, given: Pass) -> Result:
    return _scan_forward(cell, given)[0]


masked_scan.defvjp(_scan_forward, _scan_backward)
