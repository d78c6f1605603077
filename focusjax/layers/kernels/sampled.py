"""A softmax over a large vocabulary, estimated from a part of it (Jean et al. 2015)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.layers.kernels.products import add_bias, product
from focusjax.layers.masking import LOG_ZERO, pick


class SoftmaxParts(NamedTuple):
    of_word: Float[Array, "..."]  # its logit, which is exact
    normaliser: Float[Array, "..."]  # the log of an unbiased estimate
    mean_logit: Float[Array, "..."]  # over the allowed words


def sampled_softmax(
    kernel: Float[Array, "input vocab"],
    bias: Float[Array, " vocab"],
    allowed: Bool[Array, " vocab"],
    features: Float[Array, "... input"],
    words: Int[Array, "..."],
    count: int,
    key: Key[Array, ""],
) -> SoftmaxParts:
    """The batch's own words hold most of the mass, and count exactly.

    The others are stood for by `count` words, evenly spaced from a random start.
    """
    size = len(bias)
    stride = -(-size // count)
    own = jnp.unique(words, size=min(words.size, size), fill_value=size)
    drawn = jax.random.randint(key, (), 0, stride) + jnp.arange(0, size, stride)
    columns = jnp.concatenate([own, drawn])
    logits = product(features, kernel.at[:, columns].get(mode="clip"))
    logits = add_bias(logits, bias.at[columns].get(mode="clip"))

    is_real = allowed.at[columns].get(mode="fill", fill_value=False)
    is_drawn = jnp.arange(len(columns)) >= len(own)
    counts = is_real & ~(is_drawn & jnp.isin(columns, own))
    weights = jnp.where(is_drawn, stride, 1) * counts  # how many words each stands for
    log_weights = jnp.where(counts, jnp.log(weights.clip(1)), LOG_ZERO)
    return SoftmaxParts(
        pick(logits, jnp.searchsorted(own, words)),
        jax.nn.logsumexp(logits + log_weights, axis=-1),
        (logits * weights).sum(-1) / allowed.sum(),
    )
