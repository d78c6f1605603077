"""FRG Eq. 8, in log space: generate a word from the vocabulary, or copy it from the source.

An id at or past the vocabulary's size is one of the example's own unknown words.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.masking import LOG_ZERO, masked_log_softmax, pick


class Mixture(NamedTuple):
    """The logs of Eq. 8's two terms, each with its share of the gate."""

    # The first term is logits + offset. Apart, training needs no pass over the whole vocabulary.
    logits: Float[Array, "... query vocab"]
    offset: Float[Array, "... query"]
    copied: Float[Array, "... query source"]


def mixture(
    gate_logit: Float[Array, "... query"],
    logits: Float[Array, "... query vocab"],
    attention_scores: Float[Array, "... query source"],
    copyable: Bool[Array, "... source"],
) -> Mixture:
    """Attention is normalised over the copyable positions, so that the terms sum to 1."""
    copyable = copyable[..., None, :]
    gate_logit = jnp.where(copyable.any(-1), gate_logit, -LOG_ZERO)
    return Mixture(
        logits,
        jax.nn.log_sigmoid(gate_logit) - jax.nn.logsumexp(logits, axis=-1),
        jax.nn.log_sigmoid(-gate_logit)[..., None] + masked_log_softmax(attention_scores, copyable),
    )


def target_log_probability(
    terms: Mixture, source: Int[Array, "... source"], target: Int[Array, "... query"]
) -> Float[Array, "... query"]:
    """Eq. 8 at one word a step, without building the extended vocabulary."""
    known = target < terms.logits.shape[-1]
    generated = jnp.where(known, pick(terms.logits, target) + terms.offset, LOG_ZERO)
    matches = target[..., :, None] == source[..., None, :]
    copied = jax.nn.logsumexp(jnp.where(matches, terms.copied, LOG_ZERO), axis=-1)
    return jnp.logaddexp(generated, copied)


def extended_log_probabilities(
    terms: Mixture, source: Int[Array, " source"]
) -> Float[Array, "... vocab+source"]:
    """Eq. 8 at every word of one example's extended vocabulary."""
    generated = terms.logits + terms.offset[..., None]
    generated = jnp.concatenate([generated, jnp.full_like(terms.copied, LOG_ZERO)], axis=-1)
    # Only the source's words change, so they are mixed on their own and written back.
    peak = terms.copied.max(-1, keepdims=True)
    copied = peak + jnp.log(jnp.exp(terms.copied - peak) @ (source[:, None] == source[None, :]))
    return generated.at[..., source].set(jnp.logaddexp(generated[..., source], copied))
