"""What all forms of the recurrent scan share: its inputs, and a cell that skips padding."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

# The output comes first, so a carry is (h, c) for an LSTM and (h,) for a GRU.
Carry = tuple[Float[Array, "... hidden"], ...]
Gates = tuple[Float[Array, "... hidden"], ...]  # There is an array for each gate.
Cell = Callable[[Gates, Gates, Carry], Carry]


class Inputs(NamedTuple):
    """A scan's recurrent weights and its inputs, which are time-major and in reading order."""

    kernel: Float[Array, "hidden gates"]
    bias: Float[Array, " gates"]
    from_inputs: Float[Array, "time ... gates"]
    mask: Bool[Array, "time ..."]
    first: Carry


Outputs = tuple[Carry, Float[Array, "time ... hidden"]]


def split_gates(joined: Array | Gates, carry: Carry) -> Gates:
    if isinstance(joined, tuple):
        return joined
    return tuple(jnp.split(joined, joined.shape[-1] // carry[0].shape[-1], axis=-1))


def masked_cell(
    cell: Cell,
    mask_t: Bool[Array, "..."],
    from_input: Array | Gates,
    from_state: Array | Gates,
    carry: Carry,
) -> Carry:
    """Applies the cell, except that padding leaves the carry as it was."""
    updated = cell(split_gates(from_input, carry), split_gates(from_state, carry), carry)
    return jax.tree.map(partial(jnp.where, mask_t[..., None]), updated, carry)
