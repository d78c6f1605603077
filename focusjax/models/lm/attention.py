"""Attention over KV caches, for answering. It multiplies in the type that a cache has."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.masking import LOG_ZERO
from focusjax.models.lm.llama import Heads, KVCache
from focusjax.models.lm.packing import as_columns, product

_FEW_ROWS = 64
_BLOCK = 256  # A CPU attends to so many keys at a time.

Visible = Bool[Array, "_ _ _ key"]  # It broadcasts to [batch, branch, token, key].
Scores = Float[Array, "batch _ kv_head _ _ key"]


class _Softmax(NamedTuple):
    """The attention to some keys, before it is normalised. The axes are those of `Heads`."""

    mixed: Heads  # The values are weighted by exp(score - peak).
    peak: Float[Array, "batch _ kv_head _ _ 1"]
    total: Float[Array, "batch _ kv_head _ _ 1"]

    def joined(self, other: "_Softmax") -> "_Softmax":
        """Returns the attention to the keys of both (Milakov and Gimelshein 2018)."""
        peak = jnp.maximum(self.peak, other.peak)
        own, others = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        return _Softmax(
            self.mixed * own + other.mixed * others, peak, self.total * own + other.total * others
        )


def _scores(queries: Heads, keys: Float[Array, "... key head_dim"]) -> Scores:
    *leading, members, tokens, head_dim = queries.shape
    rows = queries.reshape(*leading, -1, head_dim) * head_dim**-0.5
    if members * tokens > _FEW_ROWS:
        scores = product(rows, jax.lax.optimization_barrier(keys.mT))
    else:  # Transposing the keys would take longer than the product.
        by_key = jax.lax.optimization_barrier(product(keys, as_columns(rows.astype(keys.dtype))))
        scores = by_key.mT[..., : members * tokens, :]
    return scores.reshape(*leading, members, tokens, -1)


def exponentials(scores: Array, visible: Array, dtype: Any) -> tuple[Array, Array, Array]:
    """Returns exp(score - peak) in `dtype`, and each row's peak and sum."""
    scores = jnp.where(visible, scores, LOG_ZERO)
    peak = scores.max(-1, keepdims=True)
    weights = jnp.exp(scores - peak).astype(dtype)
    return weights, peak, weights.sum(-1, keepdims=True, dtype=float)


def _at_once(queries: Heads, kv: KVCache, visible: Visible) -> _Softmax:
    scores = _scores(queries, kv.keys)
    weights, peak, total = exponentials(scores, visible[:, :, None, None], kv.values.dtype)
    mixed = product(weights.reshape(*queries.shape[:3], -1, weights.shape[-1]), kv.values)
    return _Softmax(mixed.reshape(queries.shape), peak, total)


def _softmax(queries: Heads, kv: KVCache, visible: Visible) -> _Softmax:
    """A CPU stops after the last visible key, so one program suits a cache however full it is."""
    width = visible.shape[-1]
    if width <= _BLOCK or not for_cpu():
        return _at_once(queries, kv, visible)

    def add_block(number: Int[Array, ""], so_far: _Softmax) -> _Softmax:
        start = jnp.minimum(number * _BLOCK, width - _BLOCK)
        is_new = start + jnp.arange(_BLOCK) >= number * _BLOCK
        in_block = jax.lax.dynamic_slice_in_dim(visible, start, _BLOCK, -1) & is_new
        return so_far.joined(_at_once(queries, kv.block(start, _BLOCK), in_block))

    zeros = jnp.zeros((*queries.shape[:-1], 1))
    nothing = _Softmax(jnp.zeros(queries.shape), zeros + LOG_ZERO, zeros)
    last_visible = jnp.where(visible, jnp.arange(width), 0).max()
    return jax.lax.fori_loop(0, last_visible // _BLOCK + 1, add_block, nothing)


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

    def by_branch(heads: Array) -> Array:
        return heads.reshape(batch, kv_heads, count, members, tokens, -1).swapaxes(1, 2)

    past = jax.tree.map(by_branch, _softmax(as_heads, history, in_history))
    mixed, peak, total = past.joined(_at_once(queries, branches, in_branch))
    # XLA leaves these scores out unless the caller keeps the weights.
    scores = by_branch(_scores(as_heads, history.keys))
    weights = jnp.exp(jnp.where(in_history[:, :, None, None], scores, LOG_ZERO) - peak) / total
    return mixed / total, weights.mean((2, 3))
