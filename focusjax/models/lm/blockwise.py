"""Attention for training: `llama.attend` in blocks, which keeps no weights for the gradient."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from focusjax.layers.masking import LOG_ZERO
from focusjax.models.lm.llama import Heads, KVCache

_BLOCK = 256  # This many tokens attend at once.

Rows = Float[Array, "batch group _ _"]
Visible = Bool[Array, "batch token key"]


def attend_causally(queries: Heads, keys: KVCache, visible: Visible) -> Heads:
    """Attends for one branch, whose tokens are the last of the keys. None sees a later one."""
    batch, _, kv_heads, members, length, head_dim = queries.shape
    blocks = []
    for first in range(0, length, _BLOCK):
        block, reach = slice(first, first + _BLOCK), visible.shape[-1] - length + first + _BLOCK
        rows = queries[..., block, :].reshape(batch, kv_heads, -1, head_dim) * head_dim**-0.5
        seen = (part[:, 0] for part in keys.truncate(reach))
        mixed = _block(rows, *seen, visible[:, block, :reach])
        blocks.append(mixed.reshape(batch, 1, kv_heads, members, -1, head_dim))
    return jnp.concatenate(blocks, axis=-2)


def _transposed(small: Rows) -> Rows:
    """Without the barrier, XLA would transpose the product's large side instead."""
    return jax.lax.optimization_barrier(small.mT)


def _scores(queries: Rows, keys: Rows, visible: Visible) -> Rows:
    scores = queries @ _transposed(keys)
    by_member = scores.reshape(*scores.shape[:2], -1, *visible.shape[1:])
    return jnp.where(visible[:, None, None], by_member, LOG_ZERO).reshape(scores.shape)


@jax.custom_vjp
def _block(queries: Rows, keys: Rows, values: Rows, visible: Visible) -> Rows:
    return _forward(queries, keys, values, visible)[0]


def _forward(
    queries: Rows, keys: Rows, values: Rows, visible: Visible
) -> tuple[Rows, tuple[Array, ...]]:
    scores = _scores(queries, keys, visible)
    peak = scores.max(-1, keepdims=True)
    weights = jnp.exp(scores - peak)
    total = weights.sum(-1, keepdims=True)
    mixed = weights @ values / total
    return mixed, (queries, keys, values, visible, peak + jnp.log(total), mixed)


def _backward(saved: tuple[Array, ...], cotangent: Rows) -> tuple[Rows, Rows, Rows, None]:
    """The weights are worked out again (Dao et al. 2022), and no sooner than they are needed."""
    queries, keys, values, visible, log_total, mixed = saved
    queries, cotangent = jax.lax.optimization_barrier((queries, cotangent))
    weights = jnp.exp(_scores(queries, keys, visible) - log_total)
    mean = (cotangent * mixed).sum(-1, keepdims=True)
    scores_grad = weights * (cotangent @ _transposed(values) - mean)
    keys_grad, values_grad = jax.lax.optimization_barrier(
        (_transposed(queries) @ scores_grad, _transposed(cotangent) @ weights)
    )
    return scores_grad @ keys, keys_grad.mT, values_grad.mT, None


_block.defvjp(_forward, _backward)
