"""A recurrent cell over `lax.scan`, with a custom VJP.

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

# The output comes first, so a carry is (h, c) for an LSTM and (h,) for a GRU.
Carry = tuple[Float[Array, "... hidden"], ...]
Gates = tuple[Float[Array, "... hidden"], ...]  # There is an array for each gate.
Cell = Callable[[Gates, Gates, Carry], Carry]


def split_gates(joined: Array | Gates, carry: Carry) -> Gates:
    if isinstance(joined, tuple):
        return joined
    return tuple(jnp.split(joined, joined.shape[-1] // carry[0].shape[-1], axis=-1))


def _for_scan(joined: Float[Array, "... gates"], carry: Carry) -> Array | Gates:
    """Splits the gates for a CPU, which does not vectorize a kernel that slices a scan's input.

    A GPU keeps them joined, since it launches a kernel for each array.
    """
    return split_gates(joined, carry) if for_cpu() else joined


def _masked_cell(
    cell: Cell,
    mask_t: Bool[Array, "..."],
    from_input: Array | Gates,
    from_state: Array | Gates,
    carry: Carry,
) -> Carry:
    """Applies the cell, except that padding leaves the carry as it was."""
    updated = cell(split_gates(from_input, carry), split_gates(from_state, carry), carry)
    return jax.tree.map(partial(jnp.where, mask_t[..., None]), updated, carry)


class Inputs(NamedTuple):
    """A scan's recurrent weights and its inputs, which are time-major and in reading order."""

    kernel: Float[Array, "hidden gates"]
    bias: Float[Array, " gates"]
    from_inputs: Float[Array, "time ... gates"]
    mask: Bool[Array, "time ..."]
    first: Carry


Outputs = tuple[Carry, Float[Array, "time ... hidden"]]


def _scan_forward(cell: Cell, inputs: Inputs) -> tuple[Outputs, Any]:
    kernel = operand(inputs.kernel)
    gates = _for_scan(inputs.from_inputs, inputs.first)

    def step(carry: Carry, inputs_t: tuple[Array | Gates, Array]) -> tuple[Carry, Any]:
        from_input, mask_t = inputs_t
        from_state = _for_scan(matmul(carry[0], kernel) + inputs.bias, carry)
        updated = _masked_cell(cell, mask_t, from_input, from_state, carry)
        return updated, (updated[0], from_state, carry)

    last, (outputs, from_states, carries) = jax.lax.scan(step, inputs.first, (gates, inputs.mask))
    return (last, outputs), (kernel, inputs.mask, gates, from_states, carries)


def _scan_backward(cell: Cell, saved: Any, cotangents: Any) -> tuple[Any]:
    kernel, mask, from_inputs, from_states, carries = saved
    d_last, d_outputs = cotangents
    transposed = kernel.T

    def step(d_carry: Carry, inputs_t: Any) -> tuple[Carry, Any]:
        d_output, mask_t, *arguments = inputs_t
        _, vjp = jax.vjp(partial(_masked_cell, cell, mask_t), *arguments)
        *d_gates, d_carry = vjp((d_carry[0] + d_output, *d_carry[1:]))
        d_from_input, d_from_state = (jnp.concat(jax.tree.leaves(d), axis=-1) for d in d_gates)
        d_carry = (d_carry[0] + matmul(d_from_state, transposed), *d_carry[1:])
        return d_carry, (d_from_input, d_from_state)

    d_first, (d_from_inputs, d_from_states) = jax.lax.scan(
        step, d_last, (d_outputs, mask, from_inputs, from_states, carries), reverse=True
    )
    d_gates = d_from_states.reshape(-1, kernel.shape[1])
    d_kernel = matmul(carries[0].reshape(-1, kernel.shape[0]).T, d_gates)
    return (Inputs._make((d_kernel, column_sums(d_gates), d_from_inputs, None, d_first)),)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def masked_scan(cell: Cell, inputs: Inputs) -> Outputs:
    """Returns the last carry, and the output of each step."""
    return _scan_forward(cell, inputs)[0]


masked_scan.defvjp(_scan_forward, _scan_backward)
