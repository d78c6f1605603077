"""Matrix products in float32, TF32 or bfloat16. They accumulate and return float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from focusjax.layers.kernels.forms import for_cpu

Precision = Literal["float32", "tf32", "bfloat16"]

_in_bfloat16 = jax.make_user_context(False)  # Unlike a global, this is part of jit's cache key.


@contextmanager
def precision(name: Precision) -> Iterator[None]:
    """Sets how float32 weights are multiplied in what is traced within it.

    JAX's own setting only allows rounding: CPUs ignore it, and GPUs and TPUs round without it.
    """
    allowed = jax.default_matmul_precision("tensorfloat32" if name == "tf32" else name)
    with allowed, _in_bfloat16(name == "bfloat16"):
        yield


def is_rounding() -> bool:
    return _in_bfloat16.value


def operand(values: Float[Array, "..."]) -> Float[Array, "..."]:
    """Rounds float32 values to the current precision."""
    return values.astype(jnp.bfloat16) if is_rounding() else values


def matmul(
    inputs: Float[Array, "... input"], weights: Float[Array, "input output"]
) -> Float[Array, "... output"]:
    """Multiplies in bfloat16 if an operand is stored so, or if `precision` asks for it."""
    # With two axes, the weights' gradient needs no transposed copy of the inputs.
    rows = inputs.reshape(-1, inputs.shape[-1])
    in_bfloat16 = is_rounding() or jnp.bfloat16 in (rows.dtype, weights.dtype)
    outputs = _bfloat16_matmul(rows, weights) if in_bfloat16 else rows @ weights
    return outputs.reshape(*inputs.shape[:-1], -1)


@jax.custom_vjp
def _bfloat16_matmul(rows: Array, weights: Array) -> Array:
    return _forward(rows, weights)[0]


def _forward(inputs: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    inputs, weights = inputs.astype(jnp.bfloat16), weights.astype(jnp.bfloat16)
    return jnp.matmul(inputs, weights, preferred_element_type=float), (inputs, weights)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """JAX's own rule would multiply in float32, and then round the gradient."""
    inputs, weights = saved
    cotangent = cotangent.astype(weights.dtype)
    return (
        jnp.matmul(cotangent, weights.T, preferred_element_type=float),
        jnp.matmul(inputs.T, cotangent, preferred_element_type=float),
    )


_bfloat16_matmul.defvjp(_forward, _backward)


def add_bias(values: Float[Array, "... n"], bias: Float[Array, " n"]) -> Float[Array, "... n"]:
    """Adds a bias. On a CPU it is broadcast by a matmul, so that its gradient is a matmul too.

    On several cores, XLA's sum down a vocabulary's columns takes as long as the rest of the layer.
    """
    if not for_cpu():
        return values + bias
    ones = jnp.ones((values.size // len(bias), 1))
    return values + jnp.matmul(ones, bias[None], precision="highest").reshape(values.shape)


def column_sums(values: Float[Array, "rows n"]) -> Float[Array, " n"]:
    """Sums over the rows. On a CPU, a matmul does that faster than a reduction."""
    if not for_cpu():
        return values.sum(0)
    return jnp.matmul(jnp.ones(len(values)), values, precision="highest")


class Dense(nn.Module):
    """A linear layer like `nn.Dense`, built on this file's `matmul` and `add_bias`."""

    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()
    use_bias: bool = True

    @nn.compact
    def __call__(self, inputs: Float[Array, "... input"]) -> Float[Array, "... size"]:
        kernel = self.param("kernel", self.kernel_init, (inputs.shape[-1], self.size))
        outputs = matmul(inputs, kernel)
        if self.use_bias:
            return add_bias(outputs, self.param("bias", nn.initializers.zeros, (self.size,)))
        return outputs
