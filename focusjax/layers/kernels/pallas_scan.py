"""The two loops of `batched_scan.py` as Pallas kernels, which keep their weights on the chip.

They have run only in Pallas's interpreter, so they are used only under `form("pallas")`.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas
from jax.experimental.pallas import triton
from jaxtyping import Array

from focusjax.layers.kernels.batched_scan import Saved
from focusjax.layers.kernels.cells import Carry, Cell, Inputs, Outputs, masked_cell, split_gates
from focusjax.layers.kernels.products import operand

_ROWS = 16  # Each block of this many rows runs by itself. Triton multiplies no fewer.
_MOST_WEIGHT_BYTES = 160_000  # The rest of a core's shared memory holds the states.


def fits(inputs: Inputs) -> bool:
    """Tells whether Triton can take these shapes, whose sides must be powers of two."""
    size = len(inputs.kernel)
    has_room = operand(inputs.kernel).dtype.itemsize * inputs.kernel.size <= _MOST_WEIGHT_BYTES
    return inputs.mask.ndim == 2 and size >= _ROWS and size.bit_count() == 1 and has_room


def _product(states: Array, weights: Array) -> Array:
    return jnp.dot(states.astype(weights.dtype), weights, preferred_element_type=jnp.float32)


def _read(refs: Any, step: Any = ...) -> Any:
    return jax.tree.map(lambda ref: ref[step], refs)


def _write(refs: Any, arrays: Any, step: Any = ...) -> None:
    for ref, array in zip(jax.tree.leaves(refs), jax.tree.leaves(arrays), strict=True):
        ref[step] = array


def _call(kernel: Any, weights: Any, by_row: Any, like: Any) -> Any:
    """Runs a kernel on blocks of rows. In `by_row` and `like`, rows are the last axis but one."""
    rows = jax.tree.leaves(by_row)[0].shape[-2]
    spare = -rows % _ROWS

    def padded(array: Array) -> Array:
        return jnp.pad(array, [(0, 0)] * (array.ndim - 2) + [(0, spare), (0, 0)])

    def block(array: Any) -> pallas.BlockSpec:
        *leading, _, width = array.shape
        return pallas.BlockSpec((*leading, _ROWS, width), lambda n: (*[0] * len(leading), n, 0))

    shapes = jax.eval_shape(partial(jax.tree.map, padded), like)
    call = partial(
        pallas.pallas_call,
        kernel,
        out_shape=[shapes],
        grid=((rows + spare) // _ROWS,),
        in_specs=[
            jax.tree.map(lambda _: pallas.no_block_spec, weights),
            jax.tree.map(block, by_row),
        ],
        out_specs=[jax.tree.map(block, shapes)],
    )
    (results,) = jax.lax.platform_dependent(
        weights,
        jax.tree.map(padded, by_row),
        cuda=call(compiler_params=triton.CompilerParams(num_warps=8, num_stages=1)),
        default=call(interpret=True),
    )
    return jax.tree.map(lambda array: array[..., :rows, :], results)


def _as_flags(mask: Array, like: Array) -> Array:
    return jnp.broadcast_to(mask[..., None], like.shape).astype(jnp.int8)


def _skipping(cell: Cell, flags: Array, *arguments: Any) -> Carry:
    return masked_cell(cell, flags.astype(jnp.int32).max(-1) > 0, *arguments)


def forward_loop(cell: Cell, inputs: Inputs) -> Carry:
    def kernel(weight_refs: Any, row_refs: Any, carry_refs: Any) -> None:
        (kernels, biases), (flags, gates, first) = _read(weight_refs), row_refs

        def step(time: Array, carry: Carry) -> Carry:
            from_state = tuple(
                _product(carry[0], u) + b for u, b in zip(kernels, biases, strict=True)
            )
            carry = _skipping(cell, flags[time], _read(gates, time), from_state, carry)
            _write(carry_refs, carry, time)
            return carry

        jax.lax.fori_loop(0, flags.shape[0], step, _read(first))

    first = inputs.first
    weights = split_gates(operand(inputs.kernel), first), split_gates(inputs.bias[None], first)
    gates = split_gates(inputs.from_inputs, first)
    return _call(
        kernel, weights, (_as_flags(inputs.mask, gates[0]), gates, first), gates[: len(first)]
    )


def backward_loop(
    cell: Cell, kernel: Array, saved: Saved, cotangents: Outputs
) -> tuple[Carry, Array, Array]:
    def loop(weight_refs: Any, row_refs: Any, result_refs: Any) -> None:
        transposed, (flags, arguments, (d_last, d_outputs)) = _read(weight_refs), row_refs
        d_first, *d_gate_refs = result_refs

        def step(done: Array, d_carry: Carry) -> Carry:
            time = flags.shape[0] - 1 - done
            _, vjp = jax.vjp(partial(_skipping, cell, flags[time]), *_read(arguments, time))
            *d_gates, (d_hidden, *rest) = vjp((d_carry[0] + d_outputs[time], *d_carry[1:]))
            _write(d_gate_refs, d_gates, time)
            return sum(map(_product, d_gates[1], transposed), d_hidden), *rest

        _write(d_first, jax.lax.fori_loop(0, flags.shape[0], step, _read(d_last)))

    d_last, d_outputs = cotangents
    weights = tuple(gate.T for gate in split_gates(operand(kernel), d_last))
    gates = split_gates(saved.from_inputs, d_last), split_gates(saved.from_states, d_last)
    by_row = _as_flags(saved.mask, d_outputs), (*gates, saved.carries), cotangents
    d_first, d_from_inputs, d_from_states = _call(loop, weights, by_row, (d_last, *gates))
    return d_first, jnp.concatenate(d_from_inputs, -1), jnp.concatenate(d_from_states, -1)
