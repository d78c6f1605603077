"""Attention over KV caches, for answering. It multiplies in the type that a cache has."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from focusjax.layers.masking import LOG_ZERO
from focusjax.models.lm.llama import Heads, KVCache
from focusjax.models.lm.packing import as_columns, product

_FEW_ROWS = 64

Visible = Bool[Array, "_ _ _ key"]  # It broadcasts to [batch, branch, token, key].


class _Softmax(NamedTuple):
    """The attention to one cache, before it is normalised. The axes are those of `Heads`."""

    mixed: Heads
    weights: Float[Array, "batch _ kv_head _ _ key"]  # These are exp(score - peak).
    peak: Float[Array, "batch _ kv_head _ _ 1"]
    total: Float[Array, "batch _ kv_head _ _ 1"]


def _scores(rows: Float[Array, "... row n"], keys: Float[Array, "... key n"]) -> Array:
    if rows.shape[-2] > _FEW_ROWS:
        return product(rows, jax.lax.optimization_barrier(keys.mT))
    # For few rows, transposing the keys would take longer than the product.
    columns = as_columns(rows.astype(keys.dtype))
    return jax.lax.optimization_barrier(product(keys, columns)).mT[..., : rows.shape[-2], :]


def exponentials(scores: Array, visible: Array, dtype: Any) -> tuple[Array, Array, Array]:
    """Returns exp(score - peak) in `dtype`, and each row's peak and sum."""
    scores = jnp.where(visible, scores, LOG_ZERO)
    peak = scores.max(-1, keepdims=True)
    weights = jnp.exp(scores - peak).astype(dtype)
    return weights, peak, weights.sum(-1, keepdims=True, dtype=float)


def _softmax(queries: Heads, kv: KVCache, visible: Visible) -> _Softmax:
    *leading, members, tokens, head_dim = queries.shape
    rows = queries.reshape(*leading, -1, head_dim) * head_dim**-0.5
    scores = _scores(rows, kv.keys).reshape(*leading, members, tokens, -1)
    weights, peak, total = exponentials(scores, visible[:, :, None, None], kv.values.dtype)
    mixed = product(weights.reshape(*rows.shape[:-1], -1), kv.values).reshape(queries.shape)
    return _Softmax(mixed, weights, peak, total)


def attend(queries: Heads, kv: KVCache, visible: Visible) -> Heads:
    softmax = _softmax(queries, kv, visible)
    return softmax.mixed / softmax.total


def attend_after_history(
    queries: Heads, history: KVCache, in_history: Visible, branches: KVCache, in_branch: Visible
) -> tuple[Heads, Float[Array, "batch _ _ _"]]:
    """Attends with one softmax over both, and returns the heads' mean weights on the history too.

    The branches share their history, so they count as further heads, and it is read only once.
    """
    batch, count, kv_heads, members, tokens, head_dim = queries.shape
    as_heads = queries.swapaxes(1, 2).reshape(batch, 1, kv_heads, -1, tokens, head_dim)
    past = jax.tree.map(
        lambda x: x.reshape(batch, kv_heads, count, members, tokens, -1).swapaxes(1, 2),
        _softmax(as_heads, history, in_history),
    )
    reply = _softmax(queries, branches, in_branch)
    peak = jnp.maximum(past.peak, reply.peak)
    past_scale, reply_scale = jnp.exp(past.peak - peak), jnp.exp(reply.peak - peak)
    total = past.total * past_scale + reply.total * reply_scale
    mixed = (past.mixed * past_scale + reply.mixed * reply_scale) / total
    return mixed, (past.weights * past_scale / total).mean((2, 3))
