"""A decoder layer of the Llama family, as a pure function of its weights, and its KV cache.

States have the axes [batch, branch, token, hidden]. A conversation is one branch, and the replies
that continue it side by side are several.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.products import matmul
from focusjax.models.base import Params
from focusjax.models.lm.packing import multiply

PRODUCT = "product"  # Rematerialization knows a kernel's product by this name.

States = Float[Array, "batch _ _ hidden"]
# The axes are [batch, branch, kv_head, the query heads that share it, token, head_dim].
Heads = Float[Array, "batch _ kv_head _ _ head_dim"]
Rotation = Float[Array, "2 _ _ 1 1 _ 1 half"]  # These are cosines and sines.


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

    def update(self, new: "KVCache", start: Int[Array, ""]) -> "KVCache":
        """Writes new tokens from the slot `start` on, in the type that the cache has."""

        def write(old: Array, part: Array) -> Array:
            bits = _bits(old), _bits(part.astype(old.dtype))
            return jax.lax.dynamic_update_slice_in_dim(*bits, start, axis=-2).view(old.dtype)

        if not for_cpu():
            return jax.tree.map(write, self, new)
        # Only a branch keeps XLA from copying the cache and writing again for each of its readers.
        return jax.lax.cond(start >= 0, lambda: jax.tree.map(write, self, new), lambda: self)

    def block(self, start: Int[Array, ""], count: int) -> "KVCache":
        # Without the barrier, a loop over blocks would first copy the whole cache into its bits.
        cache, start = jax.lax.optimization_barrier((self, start))

        def read(whole: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(_bits(whole), start, count, -2).view(whole.dtype)

        return jax.tree.map(read, cache)

    @jax.jit
    def of_branches(self, branches: Int[Array, "batch branch"]) -> "KVCache":
        def take(whole: Array) -> Array:
            return take_branches(_bits(whole), branches).view(whole.dtype)

        return jax.tree.map(take, self)


@jax.jit
def take_branches(by_branch: Array, branches: Int[Array, "batch branch"]) -> Array:
    return jax.vmap(lambda row, own: row[own])(by_branch, branches)


def _bits(array: Array) -> Array:
    """To move any part of a bfloat16 array on a CPU, XLA would convert all of it to float32."""
    return array.view(jnp.uint16) if array.dtype == jnp.bfloat16 and for_cpu() else array


def rms(states: Float[Array, "... n"], epsilon: float) -> Float[Array, "... 1"]:
    return jnp.sqrt(jnp.square(states).mean(-1, keepdims=True) + epsilon)


def linear(inputs: Float[Array, "... input"], weights: Params) -> Float[Array, "... output"]:
    """Multiplies by the kernel, in the type that it has, and adds any bias and LoRA term."""
    outputs = multiply(inputs.reshape(-1, inputs.shape[-1]), weights["kernel"])
    outputs = checkpoint_name(outputs, PRODUCT).reshape(*inputs.shape[:-1], -1)
    outputs += weights.get("bias", 0.0)
    if "down" in weights:
        outputs += matmul(matmul(inputs, weights["down"]), weights["up"])
    return outputs


def _rotation(architecture: Architecture, positions: Int[Array, "_ _ _"]) -> Rotation:
    angles = positions[..., None] * jnp.array(architecture.rope_frequencies)
    both = jnp.stack([jnp.cos(angles), jnp.sin(angles)])
    if for_cpu():
        # Only a product keeps XLA from working these out again for every head.
        both = jnp.matmul(both, jnp.eye(angles.shape[-1]), precision="highest")
    return both[:, :, :, None, None, :, None]


def _apply_rope(heads: Heads, rotation: Rotation) -> Heads:
    """Applies rotary positions (Su et al. 2021). A head's halves are the pairs' coordinates."""
    cos, sin = rotation
    pairs = heads.reshape(*heads.shape[:-1], 2, -1)
    turned = jnp.flip(pairs, -2) * jnp.array([[-1.0], [1.0]])
    return (pairs * cos + turned * sin).reshape(heads.shape)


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
    rotation = _rotation(architecture, positions)
    new = KVCache(_apply_rope(keys, rotation)[:, :, :, 0], values[:, :, :, 0])
    heads, extra = attention(_apply_rope(queries, rotation), new)
    states += linear(jnp.moveaxis(heads, 4, 2).reshape(*states.shape[:3], -1), weights["o_proj"])

    gate, up = jnp.split(linear(rms_norm(states, "mlp_norm"), weights["gate_up_proj"]), 2, axis=-1)
    return states + linear(jax.nn.silu(gate) * up, weights["down_proj"]), extra
