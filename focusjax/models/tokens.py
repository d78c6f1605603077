"""What models derive from tokens: the decoder's inputs, and random keys."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key

from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD, START


def previous_tokens(target: Int[Array, "... target"]) -> Int[Array, "... target"]:
    """The decoder's inputs under teacher forcing."""
    return jnp.concatenate([jnp.full_like(target[..., :1], START), target[..., :-1]], axis=-1)


def example_keys(
    key: Key[Array, ""], tokens: Int[Array, "batch length"], count: int
) -> Key[Array, "batch count"]:
    """Keys that follow an example's tokens, whatever its row, padding or device."""
    powers = np.cumprod(np.full(tokens.shape[1], 0x9E3779B1, np.uint32), dtype=np.uint32)
    hashes = (tokens.astype(jnp.uint32) * powers).sum(-1)  # padding is 0, and adds nothing

    def keys_of(hashed: Array) -> Array:
        own = jax.random.fold_in(key, hashed)
        return jax.vmap(lambda number: jax.random.fold_in(own, number))(jnp.arange(count))

    return jax.vmap(keys_of)(hashes)


def pair_keys(key: Key[Array, ""], batch: Batch) -> Key[Array, "batch 1"]:
    """Keyed by the pair, so that its noise is the same on any device and in any micro-batch."""
    pair = batch.target + batch.source.sum(-1, keepdims=True) * (batch.target != PAD)
    return example_keys(key, pair, 1)
