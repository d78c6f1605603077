"""A Bi-LSTM as one call of cuDNN, on our own parameters.

It has not run on a GPU, so it is used only under `form("cudnn")`.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.experimental import rnn
from jaxtyping import Array, Bool, Float

from focusjax.layers.kernels.cells import Carry
from focusjax.layers.kernels.products import is_rounding

# These are a direction's kernels for its input and its state, and then its biases for both.
Weights = tuple[Array, Array, Array, Array]


def flat_weights(directions: Sequence[Weights]) -> Float[Array, " weights"]:
    """cuDNN takes all kernels, transposed, and then all biases. The gates have our order."""
    kernels = (kernel.T.ravel() for weights in directions for kernel in weights[:2])
    return jnp.concatenate([*kernels, *(bias for weights in directions for bias in weights[2:])])


def bidirectional_lstm(
    directions: Sequence[Weights],
    inputs: Float[Array, "batch time input"],
    mask: Bool[Array, "batch time"],
) -> tuple[Float[Array, "batch time both"], Carry]:
    """Any padding must come at the end of a row."""
    size, lengths = len(directions[0][1]), mask.sum(-1, dtype=jnp.int32)
    zeros = jnp.zeros((2, len(inputs), size))
    precision = jax.lax.Precision.HIGH if is_rounding() else None  # JAX offers no bfloat16 here.
    sizes = inputs.shape[-1], size, 1
    arrays = inputs, zeros, zeros, flat_weights(directions), lengths.clip(1)  # It needs a step.
    outputs, *last = rnn.lstm(*arrays, *sizes, 0.0, True, precision)
    joined = (jnp.where(lengths[:, None] > 0, jnp.concatenate(list(x), -1), 0.0) for x in last)
    return jnp.where(mask[..., None], outputs, 0.0), tuple(joined)
