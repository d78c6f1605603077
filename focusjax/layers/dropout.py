"""Dropout, with a mask that is cheap enough to make anew wherever it is needed."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key, UInt32


def _scramble(bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finalizer."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def drawn(key: Key[Array, ""], numbers: Int[Array, "..."], rate: float) -> Bool[Array, "..."]:
    """True for a random share of all numbers, by a hash. JAX's generator cannot fuse on a CPU."""
    bits = numbers.astype(jnp.uint32)
    for word in jax.random.key_data(key):
        bits = _scramble(bits ^ word)
    return bits < jnp.uint32(rate * 2**32)


class Dropout(nn.Module):
    """Active exactly when the caller supplies a "dropout" key, as only training does.

    An example's conditions share one mask. Else its luck would decide which condition of a mixture
    explains a reply, and none would learn to differ.
    """

    rate: float

    @nn.compact
    def __call__(
        self, values: Float[Array, "batch *condition length size"]
    ) -> Float[Array, "batch *condition length size"]:
        if not (self.rate and self.has_rng("dropout")):
            return values
        batch, *conditions, length, size = values.shape
        places = jnp.arange(batch * length * size, dtype=jnp.uint32)
        places = places.reshape(batch, *[1] * len(conditions), length, size)
        dropped = drawn(self.make_rng("dropout"), places, self.rate)
        return jnp.where(dropped, 0.0, values * (1 / (1 - self.rate)))
