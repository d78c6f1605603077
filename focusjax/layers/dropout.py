"""Dropout, with a mask that is cheap enough to recompute wherever it is needed."""

import math

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key, UInt32

from focusjax.layers.checks import check_setting


def _mix(bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """Applies MurmurHash3's finalizer."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def hashed_bernoulli(
    key: Key[Array, ""], ids: Int[Array, "..."], rate: float
) -> Bool[Array, "..."]:
    """Marks each id with probability `rate`. JAX's own generator does not fuse on a CPU."""
    bits = ids.astype(jnp.uint32)
    for word in jax.random.key_data(key):
        bits = _mix(bits ^ word)
    return bits < jnp.uint32(rate * 2**32)


class Dropout(nn.Module):
    """Zeroes a share `rate` of the values, and divides the rest by 1 - rate.

    This is the dropout of Srivastava et al. (2014). It is active only when the caller supplies a
    "dropout" key. In [batch, ..., length, size], the axes in between share one mask. They hold an
    example's conditions, and separate masks would decide by chance which one explains a reply.

    >>> dropped = Dropout(0.5).apply({}, jnp.ones((8, 8)), rngs={"dropout": jax.random.key(0)})
    >>> jnp.unique(dropped).tolist()
    [0.0, 2.0]
    """

    rate: float

    def __post_init__(self) -> None:
        is_valid = isinstance(self.rate, int | float) and 0 <= self.rate < 1
        check_setting(self, "rate", is_valid, "at least 0 and below 1")
        super().__post_init__()

    @nn.compact
    def __call__(self, values: Float[Array, "..."]) -> Float[Array, "..."]:
        if not (self.rate and self.has_rng("dropout")):
            return values
        shape = [1 if 0 < axis < values.ndim - 2 else n for axis, n in enumerate(values.shape)]
        positions = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        dropped = hashed_bernoulli(self.make_rng("dropout"), positions, self.rate)
        return jnp.where(dropped, 0.0, values * (1 / (1 - self.rate)))
