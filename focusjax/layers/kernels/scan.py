"""A recurrent cell over `lax.scan`, in the form that suits the device.

Only the recurrent product runs inside the scan. The inputs are projected before it. In training,
a custom VJP makes the recurrent kernel's gradient one product after the backward scan.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from focusjax.layers.kernels import batched_scan
from focusjax.layers.kernels.cells import (
    Carry,
    Cell,
    Gates,
    Inputs,
    Outputs,
    masked_cell,
    split_gates,
)
from focusjax.layers.kernels.forms import chosen_form, for_cpu, has_own_backward_pass
from focusjax.layers.kernels.products import column_sums, matmul, operand


def masked_scan(cell: Cell, inputs: Inputs) -> Outputs:
    """Returns the last carry, and the output of each step."""
    if for_cpu():
        return _scan(cell, inputs) if has_own_backward_pass() else _scan_forward(cell, inputs)[0]
    loops: Any = batched_scan
    if chosen_form() == "pallas":
        from focusjax.layers.kernels import pallas_scan  # Importing Pallas takes a while.

        loops = pallas_scan if pallas_scan.fits(inputs) else loops
    scan = batched_scan.scan if has_own_backward_pass() else batched_scan.scan.fun
    return scan(loops.forward_loop, loops.backward_loop, cell, inputs)


def _scan_forward(cell: Cell, inputs: Inputs) -> tuple[Outputs, Any]:
    # JAX's own backward pass needs the kernel in the type of its gradient.
    kernel = operand(inputs.kernel) if has_own_backward_pass() else inputs.kernel
    # A CPU does not vectorize a kernel that slices a scan's input, so the gates are split first.
    gates = split_gates(inputs.from_inputs, inputs.first)

    def step(carry: Carry, inputs_t: tuple[Gates, Array]) -> tuple[Carry, Any]:
        from_input, mask_t = inputs_t
        from_state = split_gates(matmul(carry[0], kernel) + inputs.bias, carry)
        updated = masked_cell(cell, mask_t, from_input, from_state, carry)
        return updated, (updated[0], from_state, carry)

    last, (outputs, from_states, carries) = jax.lax.scan(step, inputs.first, (gates, inputs.mask))
    return (last, outputs), (kernel, inputs.mask, gates, from_states, carries)


def _scan_backward(cell: Cell, saved: Any, cotangents: Any) -> tuple[Any]:
    kernel, mask, from_inputs, from_states, carries = saved
    d_last, d_outputs = cotangents
    transposed = kernel.T

    def step(d_carry: Carry, inputs_t: Any) -> tuple[Carry, Any]:
        d_output, mask_t, *arguments = inputs_t
        _, vjp = jax.vjp(partial(masked_cell, cell, mask_t), *arguments)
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
def _scan(cell: Cell, inputs: Inputs) -> Outputs:
    return _scan_forward(cell, inputs)[0]


_scan.defvjp(_scan_forward, _scan_backward)
