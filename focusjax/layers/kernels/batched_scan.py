"""The recurrent scan for an accelerator, where the number of kernels that it launches counts.

XLA launches a kernel for each array that a turn makes. So a turn makes one product, and one array
with all else in it. Whatever can be done for all steps at once is done outside the loops.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from focusjax.layers.kernels.cells import Carry, Cell, Inputs, Outputs, masked_cell, split_gates
from focusjax.layers.kernels.products import matmul

_UNROLL = 8  # So many turns share the kernels that count the steps and store the results.
_FEW_ROWS = 128  # A product of so few rows should take less time than its launch.


class Saved(NamedTuple):
    """What the backward loop reads at each step."""

    mask: Bool[Array, "time ..."]
    from_inputs: Float[Array, "time ... gates"]
    from_states: Float[Array, "time ... gates"]
    carries: Carry  # These are the carries before each step.


# It returns the carry after each step.
ForwardLoop = Callable[[Cell, Inputs], Carry]
# It takes the kernel and the cotangents, and returns those of the first carry and of both gates.
BackwardLoop = Callable[[Cell, Array, Saved, Outputs], tuple[Carry, Array, Array]]


def turns_at_once(length: int) -> int:
    """Returns how far to unroll a loop. A short one becomes no loop at all."""
    return length if length <= 2 * _UNROLL else _UNROLL


def _joined(arrays: Any) -> Array:
    """Without the barrier, XLA would take the parts apart again."""
    return jax.lax.optimization_barrier(jnp.concatenate(jax.tree.leaves(arrays), axis=-1))


def _product_of_start(like: Array, kernel: Array) -> Callable[[Array], Array]:
    """Returns a function that multiplies a joined array's first columns by the kernel.

    Slicing them out takes a launch. So few rows are multiplied whole, by a kernel with zeros added.
    Converting them to bfloat16 would take one too, so any rounding is left to the device.
    """
    if like[..., 0].size > _FEW_ROWS:
        return lambda joined: joined[..., : len(kernel)] @ kernel
    padded = jnp.pad(kernel, ((0, like.shape[-1] - len(kernel)), (0, 0)))
    return lambda joined: joined @ padded


def forward_loop(cell: Cell, inputs: Inputs) -> Carry:
    first = _joined(inputs.first)
    product = _product_of_start(first, inputs.kernel)

    def step(joined: Array, inputs_t: tuple[Array, Array]) -> tuple[Array, Array]:
        carry = split_gates(joined, inputs.first)
        from_state = product(joined) + inputs.bias
        joined = _joined(masked_cell(cell, *inputs_t, from_state, carry))
        return joined, joined

    by_step = inputs.mask, inputs.from_inputs
    _, carries = jax.lax.scan(step, first, by_step, unroll=turns_at_once(len(inputs.mask)))
    return split_gates(carries, inputs.first)


def backward_loop(
    cell: Cell, kernel: Array, saved: Saved, cotangents: Outputs
) -> tuple[Carry, Array, Array]:
    d_last, d_outputs = cotangents
    width = kernel.shape[1]
    after_last = _joined((jnp.zeros((*d_last[0].shape[:-1], width)), d_last))
    product = _product_of_start(after_last, kernel.T)

    def d_carry_of(joined: Array) -> Carry:
        d_output, *rest = split_gates(joined[..., width:], d_last)
        return d_output + product(joined), *rest

    def turn(joined: Array, d_output: Array, saved: Saved) -> tuple[Array, Array, Carry]:
        d_hidden, *rest = d_carry_of(joined)
        _, vjp = jax.vjp(partial(masked_cell, cell, saved.mask), *saved[1:])
        return vjp((d_hidden + d_output, *rest))

    def step(joined: Array, inputs_t: Any) -> tuple[Array, Array]:
        return (_joined(turn(joined, *inputs_t)[1:]),) * 2

    unroll = turns_at_once(len(d_outputs))
    first, by_step = jax.lax.scan(step, after_last, (d_outputs, saved), reverse=True, unroll=unroll)
    # No turn needs the cotangents of the inputs' gates, so they are left for all steps at once.
    d_from_inputs, *_ = turn(jnp.concatenate([by_step[1:], after_last[None]]), d_outputs, saved)
    return d_carry_of(first), d_from_inputs, by_step[..., :width]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def scan(forward: ForwardLoop, backward: BackwardLoop, cell: Cell, inputs: Inputs) -> Outputs:
    return _forward(forward, backward, cell, inputs)[0]


def _forward(
    forward: ForwardLoop, backward: BackwardLoop, cell: Cell, inputs: Inputs
) -> tuple[Outputs, tuple[Inputs, Carry]]:
    carries = forward(cell, inputs)
    return (tuple(part[-1] for part in carries), carries[0]), (inputs, carries)


def _backward(
    forward: ForwardLoop, backward: BackwardLoop, cell: Cell, kept: Any, cotangents: Outputs
) -> tuple[Inputs]:
    (kernel, bias, from_inputs, mask, first), after = kept
    before = jax.tree.map(lambda one, rest: jnp.concatenate([one[None], rest[:-1]]), first, after)
    saved = Saved(mask, from_inputs, matmul(before[0], kernel) + bias, before)
    d_first, d_from_inputs, d_from_states = backward(cell, kernel, saved, cotangents)
    d_gates = d_from_states.reshape(-1, kernel.shape[1])
    d_kernel = matmul(before[0].reshape(-1, kernel.shape[0]).T, d_gates)
    return (Inputs._make((d_kernel, d_gates.sum(0), d_from_inputs, None, d_first)),)


scan.defvjp(_forward, _backward)
