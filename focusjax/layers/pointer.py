"""FRG's Eq. 8, in log space: generate a word from the vocabulary, or copy it from the source.

An id at or past the vocabulary's size is one of the example's own unknown words.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.checks import checked
from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.next_token import NO_WORD, NextToken
from focusjax.layers.masking import LOG_ZERO, masked_log_softmax


class Mixture(NamedTuple):
    """The weights of Eq. 8's two terms."""

    log_p_gen: Float[Array, "... query"]
    log_copy: Float[Array, "... query source"]  # This is the log of (1 - p_gen) * attention.


def mixture(
    gate_logit: Float[Array, "... query"],
    attention_scores: Float[Array, "... query source"],
    copyable: Bool[Array, "... source"],
) -> Mixture:
    """Normalises attention over the copyable positions alone, so that Eq. 8 sums to 1."""
    copyable = copyable[..., None, :]
    gate_logit = jnp.where(copyable.any(-1), gate_logit, -LOG_ZERO)
    return Mixture(
        jax.nn.log_sigmoid(gate_logit),
        jax.nn.log_sigmoid(-gate_logit)[..., None] + masked_log_softmax(attention_scores, copyable),
    )


def emphasised_gate(
    gate_logit: Float[Array, "... query"],
    scores: Float[Array, "... query source"],
    emphasis: Float[Array, "... #query source"],
    copyable: Bool[Array, "... source"],
) -> Float[Array, "... query"]:
    """Shifts the gate so that emphasis in `scores` adds to the log-odds of copying its word."""
    attention = masked_log_softmax(scores, copyable[..., None, :])
    return gate_logit + jax.nn.logsumexp(attention - emphasis, axis=-1)


def target_log_probability(
    terms: Mixture,
    generated: Float[Array, "... query"],
    source: Int[Array, "... source"],
    target: Int[Array, "... query"],
) -> Float[Array, "... query"]:
    """Returns the log of Eq. 8 at each target word. `generated` is the log of its P_vocab."""
    matches = target[..., :, None] == source[..., None, :]
    copied = jax.nn.logsumexp(jnp.where(matches, terms.log_copy, LOG_ZERO), axis=-1)
    return jnp.logaddexp(terms.log_p_gen + generated, copied)


def first_positions(tokens: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """Returns the position at which each token first occurs in its row."""
    if not for_cpu():  # A binary search would be a loop.
        return (tokens[:, :, None] == tokens[:, None]).argmax(-1)

    def first_in_row(row: Array) -> Array:
        order = jnp.argsort(row)
        return order[jnp.searchsorted(row[order], row)]

    return jax.vmap(first_in_row)(tokens)


def sum_by_word(
    weights: Float[Array, "batch ... source"], first: Int[Array, "batch source"]
) -> Float[Array, "batch ... source"]:
    """Sums the weights of each word's positions into its first one."""
    if for_cpu():
        return jax.vmap(lambda row, at: jnp.zeros_like(row).at[..., at].add(row))(weights, first)
    # A GPU's scatter would add in another order on each call.
    moves = jax.nn.one_hot(first, first.shape[1])
    return jnp.einsum("b...s,bsf->b...f", weights, moves, precision="highest")


def next_token(
    terms: Mixture,
    vocabulary: NextToken,
    source: Int[Array, "batch source"],
    first: Int[Array, "batch source"],
) -> NextToken:
    """Returns Eq. 8 over the extended vocabulary. `first` is the source's `first_positions`."""
    generated = vocabulary._replace(offset=vocabulary.offset + terms.log_p_gen)
    peak = terms.log_copy.max(-1, keepdims=True)
    copied = peak + jnp.log(sum_by_word(jnp.exp(terms.log_copy - peak), first))
    words = jnp.where(first == jnp.arange(source.shape[1]), source, NO_WORD)
    words = jnp.broadcast_to(jnp.expand_dims(words, tuple(range(1, copied.ndim - 1))), copied.shape)
    return generated._replace(words=words, listed=jnp.logaddexp(generated.generated(words), copied))


@checked
def pointer_mixture(
    logits: Float[Array, "batch query vocab"],
    gate_logit: Float[Array, "batch query"],
    attention_scores: Float[Array, "batch query source"],
    source: Int[Array, "batch source"],
    copyable: Bool[Array, "batch source"],
) -> Float[Array, "batch query vocab+source"]:
    """Returns the log of FRG's Eq. 8: g P_vocab(w) + (1 - g) (the attention on w's positions).

    This is the pointer-generator of See et al. (2017). P_vocab, the gate g and the attention are
    given before their softmax or sigmoid. A row's unknown words take the ids from `vocab` on, so
    the result has room for one at each position. An impossible word gets about -1e9, which keeps
    gradients finite.

    >>> source, even = jnp.array([[1, 2]]), jnp.zeros((1, 1, 2))  # 2 is past the vocabulary
    >>> log_p = pointer_mixture(even, jnp.zeros((1, 1)), even, source, source > 0)
    >>> jnp.exp(log_p).round(2).tolist()
    [[[0.25, 0.5, 0.25, 0.0]]]
    """
    terms = mixture(gate_logit, attention_scores, copyable)
    generated = jnp.concatenate(
        [jax.nn.log_softmax(logits), jnp.full_like(attention_scores, LOG_ZERO)], axis=-1
    )
    peak = jax.lax.stop_gradient(terms.log_copy.max(-1, keepdims=True))
    scatter_add = jax.vmap(lambda zeros, weights, ids: zeros.at[:, ids].add(weights))
    copied = scatter_add(jnp.zeros_like(generated), jnp.exp(terms.log_copy - peak), source)
    copied = jnp.where(copied > 0, peak + jnp.log(jnp.where(copied > 0, copied, 1.0)), LOG_ZERO)
    return jnp.logaddexp(terms.log_p_gen[..., None] + generated, copied)
