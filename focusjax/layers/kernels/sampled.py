"""A softmax over a large vocabulary, estimated from a part of it (after Jean et al. 2015)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.layers.kernels.products import add_bias, matmul
from focusjax.layers.masking import LOG_ZERO, masked_mean, pick


class SoftmaxParts(NamedTuple):
    of_word: Float[Array, "..."]  # its logit, which is exact
    normaliser: Float[Array, "..."]  # in logs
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

    The others count by their logits for the mean features. `count` of them, evenly spaced from a
    random start, tell how each row differs from that. So every word has a gradient in every
    update: Adam would move a word that is seldom drawn several times too slowly.
    """
    size = len(bias)
    stride = -(-size // count)
    own = jnp.unique(words, size=min(words.size, size), fill_value=size)
    drawn = jax.random.randint(key, (), 0, stride) + jnp.arange(0, size, stride)
    columns = jnp.concatenate([own, drawn])
    logits = matmul(features, kernel.at[:, columns].get(mode="clip"))
    logits = add_bias(logits, bias.at[columns].get(mode="clip"))

    mean = masked_mean(features.reshape(words.size, -1), allowed[words].ravel())
    usual = matmul(mean, kernel) + bias
    usual_here = usual.at[columns].get(mode="clip")
    others = allowed.at[own].set(False, mode="drop")
    is_own = jnp.pad(allowed.at[own].get(mode="fill", fill_value=False), (0, len(drawn)))
    stands_in = jnp.pad(others.at[drawn].get(mode="fill", fill_value=False), (len(own), 0))

    scale = _log_total(usual, others) - _log_total(usual_here, stands_in)
    log_weights = jnp.where(is_own, 0.0, jnp.where(stands_in, scale, LOG_ZERO))
    weights = is_own + stands_in * others.sum() / stands_in.sum().clip(1)
    return SoftmaxParts(
        pick(logits, jnp.searchsorted(own, words)),
        jax.nn.logsumexp(logits + log_weights, axis=-1),
        (((logits - usual_here) * weights).sum(-1) + usual.sum(where=allowed)) / allowed.sum(),
    )


def _log_total(logits: Float[Array, " n"], mask: Bool[Array, " n"]) -> Float[Array, ""]:
    return jax.nn.logsumexp(jnp.where(mask, logits, LOG_ZERO))
