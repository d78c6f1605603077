"""A decoder of the Llama family, as pure functions of its weights, and its KV cache.

States have the axes [batch, branch, token, hidden]. A conversation is one branch, and the replies
that continue it side by side are several.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.kernels.products import matmul
from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Params
from focusjax.models.lm.packing import multiply

States = Float[Array, "batch _ _ hidden"]
# The axes are [batch, branch, kv_head, the query heads that share it, token, head_dim].
Heads = Float[Array, "batch _ kv_head _ _ head_dim"]


@dataclass(frozen=True)
class Architecture:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_frequencies: tuple[float, ...]
    biased: tuple[str, ...]  # These projections have a bias.
    qk_norm: bool
    tie_embeddings: bool

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of a layer's matrices. Those that share an input are fused."""
        qkv_size = (self.num_heads + 2 * self.num_kv_heads) * self.head_dim
        return {
            "qkv_proj": (self.hidden_size, qkv_size),
            "o_proj": (self.num_heads * self.head_dim, self.hidden_size),
            "gate_up_proj": (self.hidden_size, 2 * self.intermediate_size),
            "down_proj": (self.intermediate_size, self.hidden_size),
        }

    def shapes(self) -> Params:
        def array(*shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, jnp.float32)

        layer: Params = dict.fromkeys(["attention_norm", "mlp_norm"], array(self.hidden_size))
        for name, (inputs, outputs) in self.projections.items():
            bias = {"bias": array(outputs)} if name in self.biased else {}
            layer[name] = {"kernel": array(outputs, inputs), **bias}
        if self.qk_norm:
            layer |= dict.fromkeys(["query_norm", "key_norm"], array(self.head_dim))
        tables = ["embedding"] if self.tie_embeddings else ["embedding", "output"]
        return {
            **dict.fromkeys(tables, array(self.vocab_size, self.hidden_size)),
            "layers": {str(number): layer for number in range(self.num_layers)},
            "norm": array(self.hidden_size),
        }


class KVCache(NamedTuple):
    """One layer's keys and values, for the tokens that it has read."""

    keys: Float[Array, "*leading kv_head token head_dim"]
    values: Float[Array, "*leading kv_head token head_dim"]

    def update(self, new: "KVCache", starts: Int[Array, "batch _"]) -> "KVCache":
        """Writes new tokens into each branch of each row, from that branch's own position."""

        def write(old: Array, part: Array, start: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(old, part, start, axis=-2)

        write_all = jax.vmap(jax.vmap(write))
        return jax.tree.map(lambda old, part: write_all(old, part, starts), self, new)

    def truncate(self, length: int) -> "KVCache":
        return jax.tree.map(lambda whole: whole[..., :length, :], self)


class MaskedKV(NamedTuple):
    """A KV cache, and which of its tokens each query may see. A single branch serves them all."""

    kv: KVCache
    visible: Bool[Array, "_ _ _ _"]  # It broadcasts to [batch, branch, token, key].


def rms(states: Float[Array, "... n"], epsilon: float) -> Float[Array, "... 1"]:
    return jnp.sqrt(jnp.square(states).mean(-1, keepdims=True) + epsilon)


def linear(inputs: Float[Array, "... input"], weights: Params) -> Float[Array, "... output"]:
    """Multiplies by the kernel, in the type that it has, and adds any bias and LoRA term."""
    outputs = multiply(inputs.reshape(-1, inputs.shape[-1]), weights["kernel"])
    outputs = outputs.reshape(*inputs.shape[:-1], -1)
    outputs += weights.get("bias", 0.0)
    if "down" in weights:
        outputs += matmul(matmul(inputs, weights["down"]), weights["up"])
    return outputs


def attend(queries: Heads, *caches: MaskedKV) -> tuple[Heads, Float[Array, "batch _ _ _"]]:
    """Attends with one softmax over all caches, and returns the mean weights on the first too."""

    def scores_of(keys: Array) -> Array:
        if keys.shape[1] == 1:  # One product serves all branches.
            return jnp.einsum("bngmtd,bgsd->bngmts", queries, keys[:, 0])
        return jnp.einsum("bngmtd,bngsd->bngmts", queries, keys)

    def weighted_sum(weights: Array, values: Array) -> Array:
        """As an einsum, XLA would transpose the values."""
        by_head = weights.swapaxes(1, 2)
        rows = by_head.reshape(*by_head.shape[:2], values.shape[1], -1, weights.shape[-1])
        return (rows @ values.swapaxes(1, 2)).reshape(*by_head.shape[:-1], -1).swapaxes(1, 2)

    queries *= queries.shape[-1] ** -0.5
    scores = [
        jnp.where(visible[:, :, None, None], scores_of(kv.keys), LOG_ZERO) for kv, visible in caches
    ]
    peak = jnp.stack([part.max(-1, keepdims=True) for part in scores]).max(0)
    weights = [jnp.exp(part - jax.lax.stop_gradient(peak)) for part in scores]
    total = jnp.stack([part.sum(-1, keepdims=True) for part in weights]).sum(0)
    outputs = map(weighted_sum, weights, (cache.kv.values for cache in caches))
    return jnp.stack(list(outputs)).sum(0) / total, (weights[0] / total).mean((2, 3))


def _apply_rope(heads: Heads, angles: Float[Array, "_ _ _ half"]) -> Heads:
    """Applies rotary positions (Su et al. 2021). A head's halves are the pairs' coordinates."""
    first, second = jnp.split(heads, 2, axis=-1)
    cos, sin = jnp.cos(angles)[:, :, None, None], jnp.sin(angles)[:, :, None, None]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def layer(
    architecture: Architecture,
    weights: Params,
    states: States,
    positions: Int[Array, "_ _ _"],
    attention: Callable[[Heads, KVCache], tuple[Heads, Any]],
) -> tuple[States, Any]:
    """Runs one layer. `attention` decides what the tokens see, and its extra result is kept."""
    kv_heads, head_dim = architecture.num_kv_heads, architecture.head_dim

    def rms_norm(values: Array, name: str) -> Array:
        return values / rms(values, architecture.rms_norm_eps) * weights[name]

    qkv = linear(rms_norm(states, "attention_norm"), weights["qkv_proj"])
    query_size = architecture.num_heads * head_dim
    queries, keys, values = (
        jnp.moveaxis(part.reshape(*part.shape[:3], kv_heads, -1, head_dim), 2, 4)
        for part in jnp.split(qkv, [query_size, query_size + kv_heads * head_dim], -1)
    )
    if architecture.qk_norm:
        queries, keys = rms_norm(queries, "query_norm"), rms_norm(keys, "key_norm")
    angles = positions[..., None] * jnp.array(architecture.rope_frequencies)
    new = KVCache(_apply_rope(keys, angles)[:, :, :, 0], values[:, :, :, 0])
    heads, extra = attention(_apply_rope(queries, angles), new)
    states += linear(jnp.moveaxis(heads, 4, 2).reshape(*states.shape[:3], -1), weights["o_proj"])

    gate, up = jnp.split(linear(rms_norm(states, "mlp_norm"), weights["gate_up_proj"]), 2, axis=-1)
    return states + linear(jax.nn.silu(gate) * up, weights["down_proj"]), extra


@partial(jax.jit, static_argnames=("architecture", "reach"))
def prefill_layer(
    architecture: Architecture,
    weights: Params,
    states: States,
    cache: KVCache,
    starts: Int[Array, " batch"],
    reach: int,
) -> tuple[States, KVCache]:
    """Reads a block of tokens that end within `reach`. One compiled program serves all layers."""
    positions = starts[:, None, None] + jnp.arange(states.shape[2])
    visible = jnp.arange(reach) <= positions[..., None]

    def attention(queries: Heads, new: KVCache) -> tuple[Heads, KVCache]:
        updated = cache.update(new, starts[:, None])
        return attend(queries, MaskedKV(updated.truncate(reach), visible))[0], updated

    return layer(architecture, weights, states, positions, attention)


def logits(
    architecture: Architecture,
    weights: Params,
    states: Float[Array, "... hidden"],
    only: Int[Array, " _"] | None = None,
) -> Float[Array, "... _"]:
    """Returns the logits of the whole vocabulary, or `only` of some tokens."""
    table = weights["output" if "output" in weights else "embedding"]
    kernel = weights.get("packed_output", table) if only is None else table[only]
    normed = states / rms(states, architecture.rms_norm_eps) * weights["norm"]
    return linear(normed, {"kernel": kernel})
