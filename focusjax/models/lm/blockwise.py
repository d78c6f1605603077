"""Attention for training, in which all tokens of a row attend at once."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from focusjax.layers.kernels.forms import for_cpu
from focusjax.models.lm.attention import exponentials
from focusjax.models.lm.llama import Heads, KVCache
from focusjax.models.lm.packing import product

_BLOCK = 256  # This many tokens attend at once.

Rows = Float[Array, "batch group _ _"]
Visible = Bool[Array, "batch token key"]


def attend_causally(queries: Heads, keys: KVCache, visible: Visible, dtype: Any) -> Heads:
    """Attends for one branch, whose tokens are the last of the keys. None sees a later one.

    The operands of the products are rounded to `dtype`.
    """
    if not for_cpu():
        return _at_once(queries, keys, visible, dtype)
    batch, _, kv_heads, members, length, head_dim = queries.shape
    blocks = []
    for first in range(0, length, _BLOCK):
        block, reach = slice(first, first + _BLOCK), visible.shape[-1] - length + first + _BLOCK
        rows = queries[..., block, :].reshape(batch, kv_heads, -1, head_dim) * head_dim**-0.5
        seen = (part[:, 0, :, :reach] for part in keys)
        mixed = _block(dtype, rows, *seen, visible[:, block, :reach])
        blocks.append(mixed.reshape(batch, 1, kv_heads, members, -1, head_dim))
    return jnp.concatenate(blocks, axis=-2)


def _at_once(queries: Heads, keys: KVCache, visible: Visible, dtype: Any) -> Heads:
    by_head = jax.lax.collapse(queries[:, 0], 1, 3), keys.keys[:, 0], keys.values[:, 0]
    query, key, value = (part.swapaxes(1, 2).astype(dtype) for part in by_head)
    mixed = jax.nn.dot_product_attention(query, key, value, mask=visible[:, None])
    return mixed.swapaxes(1, 2).reshape(queries.shape).astype(float)


def _transposed(small: Rows) -> Rows:
    """Without the barrier, XLA would transpose the product's large side instead."""
    return jax.lax.optimization_barrier(small.mT)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _block(dtype: Any, queries: Rows, keys: Rows, values: Rows, visible: Visible) -> Rows:
    """A CPU skips the keys that no token of a block sees, and rounds the weights that it keeps."""
    return _forward(dtype, queries, keys, values, visible)[0]


def _forward(
    dtype: Any, queries: Rows, keys: Rows, values: Rows, visible: Visible
) -> tuple[Rows, tuple[Array, ...]]:
    queries, keys, values = (part.astype(dtype) for part in (queries, keys, values))
    scores = product(queries, _transposed(keys))
    by_member = scores.reshape(*scores.shape[:2], -1, *visible.shape[1:])
    weights, _, total = exponentials(by_member, visible[:, None, None], dtype)
    weights, total = jax.lax.collapse(weights, 2, 4), jax.lax.collapse(total, 2, 4)
    mixed = product(weights, values) / total
    return mixed, (queries, keys, values, weights, total, mixed)


def _backward(
    dtype: Any, saved: tuple[Array, ...], cotangent: Rows
) -> tuple[Rows, Rows, Rows, None]:
    """JAX's own rule would multiply in float32, and transpose the large operands."""
    queries, keys, values, weights, total, mixed = saved
    cotangent = cotangent / total
    mean = (cotangent * mixed).sum(-1, keepdims=True)
    scores_grad = (weights * (product(cotangent, _transposed(values)) - mean)).astype(dtype)
    keys_grad, values_grad = jax.lax.optimization_barrier(
        (product(_transposed(queries), scores_grad), product(_transposed(cotangent), weights))
    )
    return product(scores_grad, keys), keys_grad.mT, values_grad.mT, None


_block.defvjp(_forward, _backward)
