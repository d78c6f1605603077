"""A softmax over a large vocabulary, estimated from a part of it (after Jean et al. 2015)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.layers.kernels.products import add_bias, matmul
from focusjax.layers.masking import LOG_ZERO, masked_mean, pick


class SoftmaxParts(NamedTuple):
    """What a cross-entropy with label smoothing needs of a softmax."""

    target_logit: Float[Array, "..."]
    log_normaliser: Float[Array, "..."]
    mean_logit: Float[Array, "..."]  # The mean is over the allowed words.


def sampled_softmax(
    kernel: Float[Array, "input vocab"],
    bias: Float[Array, " vocab"],
    allowed: Bool[Array, " vocab"],
    features: Float[Array, "... input"],
    words: Int[Array, "..."],
    count: int,
    key: Key[Array, ""],
) -> SoftmaxParts:
    """Estimates a softmax from the batch's target words and `count` sampled ones.

    The targets hold most of the mass, and count exactly. The other words count by their logits for
    the mean features. The sampled ones, evenly spaced from a random start, tell how each row
    differs from that. So every word has a gradient in every update; otherwise Adam would move a
    word that is seldom sampled several times too slowly.
    """
    size = len(bias)
    stride = -(-size // count)
    targets = jnp.unique(words, size=min(words.size, size), fill_value=size)
    sampled = jax.random.randint(key, (), 0, stride) + jnp.arange(0, size, stride)
    columns = jnp.concatenate([targets, sampled])
    logits = matmul(features, kernel.at[:, columns].get(mode="clip"))
    logits = add_bias(logits, bias.at[columns].get(mode="clip"))

    mean = masked_mean(features.reshape(words.size, -1), allowed[words].ravel())
    mean_logits = matmul(mean, kernel) + bias
    column_means = mean_logits.at[columns].get(mode="clip")
    others = allowed.at[targets].set(False, mode="drop")
    is_target = allowed.at[targets].get(mode="fill", fill_value=False)
    is_sampled = others.at[sampled].get(mode="fill", fill_value=False)
    is_target = jnp.pad(is_target, (0, len(sampled)))
    is_sampled = jnp.pad(is_sampled, (len(targets), 0))

    scale = _masked_logsumexp(mean_logits, others) - _masked_logsumexp(column_means, is_sampled)
    log_weights = jnp.where(is_target, 0.0, jnp.where(is_sampled, scale, LOG_ZERO))
    weights = is_target + jnp.where(is_sampled, others.sum(), 0) / is_sampled.sum().clip(1)
    target_logit = pick(logits, jnp.searchsorted(targets, words))
    log_normaliser = jax.nn.logsumexp(logits + log_weights, axis=-1)
    total = ((logits - column_means) * weights).sum(-1) + mean_logits.sum(where=allowed)
    return SoftmaxParts(target_logit, log_normaliser, total / allowed.sum())


def _masked_logsumexp(logits: Float[Array, " n"], mask: Bool[Array, " n"]) -> Float[Array, ""]:
    return jax.nn.logsumexp(jnp.where(mask, logits, LOG_ZERO))
