"""A backbone with what was trained on top of it, and its passes over a history and over replies.

A pass calls one compiled program for each layer, and all layers of a kind share it. So it needs no
`jit` around it, and a new shape compiles in a second however deep the backbone is.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from focusjax.layers.masking import pick
from focusjax.models.base import Params
from focusjax.models.lm import llama, lora
from focusjax.models.lm.attention import attend, attend_after_history
from focusjax.models.lm.llama import Architecture, Heads, KVCache, States
from focusjax.models.lm.token_layers import TokenLayers
from focusjax.tokens.vocabulary import PAD, START

KVCaches = tuple[KVCache, ...]  # Each layer has one.
OnHistory = Float[Array, "batch branch token _"]

# The judge reads at this depth. Lower layers know less of the meaning, and higher ones turn to the
# next token.
_JUDGED_DEPTH = 2 / 3


class Trunk(NamedTuple):
    """A prefilled history."""

    states: Float[Array, "batch source hidden"]  # The ranker reads these, of the last layer.
    kv_cache: KVCaches


class Forks(NamedTuple):
    """Where replies branch from their histories. Each row has its own position."""

    source: Int[Array | np.ndarray, "batch source"]
    history: KVCaches
    focus: Int[Array | np.ndarray, "batch branch"]
    # A row's replies begin at this slot of their KV cache, so that all rows write the same slot.
    first_slots: Int[Array | np.ndarray, " batch"]


class Decoded(NamedTuple):
    states: States
    kv_cache: KVCaches  # This is the replies' own.
    for_judge: States
    attention: OnHistory | None  # That of the adapted layers to the history, if it was traced.


class Packed(NamedTuple):
    """Replies that lie end to end. Each follows its own part of a history."""

    tokens: Int[np.ndarray, " token"]
    seen: Int[np.ndarray, " token"]  # A token's reply follows so many tokens of the history.
    offsets: Int[np.ndarray, " token"]  # These are the tokens' places in their replies.


class TunedLlama(struct.PyTreeNode):
    ends: TokenLayers
    layers: tuple[Params, ...]  # An adapted layer has its focuses' weights under "focal".
    architecture: Architecture = struct.field(pytree_node=False)
    first_adapted: int = struct.field(pytree_node=False)

    @property
    def dtype(self) -> Any:
        """The type of the KV caches, and of the operands of attention."""
        return self.ends.weights["embedding"].dtype

    @property
    def judged_layers(self) -> int:
        return round(_JUDGED_DEPTH * len(self.layers))

    @property
    def judges_while_decoding(self) -> bool:
        """If no focus changes the layers that the judge reads, `decode` gives what `read` would."""
        return self.judged_layers <= self.first_adapted

    def empty_kv_cache(self, *leading: int, length: int) -> KVCaches:
        shape = *leading, self.architecture.num_kv_heads, length, self.architecture.head_dim
        return tuple(_zeros(shape, self.dtype) for _ in self.layers)

    def empty_trunk(self, rows: int, width: int) -> Trunk:
        states = jnp.zeros((rows, width, self.architecture.hidden_size))
        return Trunk(states, self.empty_kv_cache(rows, 1, length=width))

    def prefill(
        self, trunk: Trunk, tokens: Int[Array | np.ndarray, "batch _"], start: int
    ) -> Trunk:
        """Reads tokens into a trunk from `start` on."""
        states, slot = self.ends.embed(tokens[:, None]), np.int32(start)
        kv_cache = []
        for weights, earlier in zip(self.layers, trunk.kv_cache, strict=True):
            states, kv = _prefill_layer(self.architecture, weights, states, earlier, slot)
            kv_cache.append(kv)
        return Trunk(_write_states(trunk.states, states, slot), tuple(kv_cache))

    def decode(
        self,
        forks: Forks,
        tokens: Int[Array | np.ndarray, "batch branch token"],
        kv_cache: KVCaches | None = None,
        slot: Int[Array, ""] | int = 0,
        traced: bool = False,
    ) -> Decoded:
        """Reads more tokens of each reply, and uses the old cache up.

        START stands for the last token of a reply's history.
        """
        states, places = _begin(self.ends, forks._replace(history=()), tokens, slot)
        kv_cache = kv_cache or self.empty_kv_cache(*tokens.shape[:2], length=tokens.shape[2])
        updated, on_history, by_layer = [], [], []
        for number, layer in enumerate(zip(self.layers, forks.history, kv_cache, strict=True)):
            is_traced = traced and number >= self.first_adapted
            states, kv, attention = _decode_layer(
                self.architecture, is_traced, *layer, states, places
            )
            updated.append(kv)
            by_layer.append(states)
            on_history += [attention] if is_traced else []
        for_judge = _normalized(by_layer[self.judged_layers - 1])
        attention = _mean_attention(on_history) if traced else None
        return Decoded(states, tuple(updated), for_judge, attention)

    def read(self, history: KVCaches, packed: Packed) -> Float[Array, "token hidden"]:
        """Reads whole replies to one history for the judge, under no focus."""
        states = self.ends.embed(packed.tokens[None, None])
        for weights, kv in zip(self.layers[: self.judged_layers], history, strict=False):
            states = _read_layer(self.architecture, weights, kv, states, packed)
        return _normalized(states)[0, 0]


class _Places(NamedTuple):
    """What all layers need to know of the tokens that they decode."""

    fork: Int[Array, " batch"]
    first_slots: Int[Array, " batch"]
    slot: Int[Array, ""]
    focus: Int[Array, "batch branch"]


def last_position(source: Int[Array | np.ndarray, "batch source"]) -> Int[Array, " batch"]:
    return jnp.sum(source != PAD, axis=-1) - 1


@jax.jit(static_argnames=("shape", "dtype"))
def _zeros(shape: tuple[int, ...], dtype: Any) -> KVCache:
    return KVCache(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))


@jax.jit
def _write_states(earlier: Array, states: States, start: Int[Array, ""]) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(earlier, states[:, 0], start, axis=1)


@jax.jit
def _normalized(states: States) -> States:
    return states / llama.rms(states, 1e-6)


@jax.jit(static_argnames="architecture")
def _prefill_layer(
    architecture: Architecture,
    weights: Params,
    states: States,
    cache: KVCache,
    start: Int[Array, ""],
) -> tuple[States, KVCache]:
    positions = start + jnp.arange(states.shape[2])[None, None]
    visible = jnp.arange(cache.keys.shape[-2]) <= positions[..., None]

    def attention(queries: Heads, new: KVCache) -> tuple[Heads, KVCache]:
        updated = cache.update(new, start)
        return attend(queries, updated, visible), updated

    return llama.layer(architecture, weights, states, positions, attention)


@jax.jit
def _begin(ends: TokenLayers, forks: Forks, tokens: Array, slot: Array) -> tuple[States, _Places]:
    source, _, focus, first_slots = jax.tree.map(jnp.asarray, forks)
    fork = last_position(source)
    states = ends.embed(jnp.where(tokens == START, pick(source, fork)[:, None, None], tokens))
    return states, _Places(fork, first_slots, jnp.int32(slot), focus)


@jax.jit(static_argnames=("architecture", "traced"), donate_argnames="cache")
def _decode_layer(
    architecture: Architecture,
    traced: bool,
    weights: Params,
    history: KVCache,
    cache: KVCache,
    states: States,
    places: _Places,
) -> tuple[States, KVCache, OnHistory | None]:
    fork, first_slots = places.fork[:, None, None], places.first_slots[:, None, None]
    slots = places.slot + jnp.arange(states.shape[2])
    in_history = jnp.arange(history.keys.shape[-2]) < fork[..., None]
    every_slot = jnp.arange(cache.keys.shape[-2])
    in_branch = (first_slots[..., None] <= every_slot) & (every_slot <= slots[:, None])

    def attention(queries: Heads, new: KVCache) -> tuple[Heads, Any]:
        updated = cache.update(new, places.slot)
        heads, on_history = attend_after_history(queries, history, in_history, updated, in_branch)
        return heads, (updated, on_history if traced else None)

    states = lora.under_focus(weights, states, places.focus[..., None])
    positions = fork + slots - first_slots
    states, (kv, on_history) = llama.layer(architecture, weights, states, positions, attention)
    return states, kv, on_history


@jax.jit(static_argnames="architecture")
def _read_layer(
    architecture: Architecture, weights: Params, history: KVCache, states: States, packed: Packed
) -> States:
    _, seen, offsets = packed
    in_history = jnp.arange(history.keys.shape[-2]) < seen[None, None, :, None]
    back = jnp.arange(len(seen))[:, None] - jnp.arange(len(seen))
    in_reply = (back >= 0) & (back <= offsets[None, None, :, None])

    def attention(queries: Heads, new: KVCache) -> tuple[Heads, None]:
        new = jax.tree.map(lambda part: part.astype(history.keys.dtype), new)
        return attend_after_history(queries, history, in_history, new, in_reply)[0], None

    positions = jnp.asarray(seen + offsets)[None, None]
    return llama.layer(architecture, weights, states, positions, attention)[0]


@jax.jit
def _mean_attention(by_layer: list[OnHistory]) -> OnHistory:
    """Heads rest on the start token when they have nothing to look for, so it is left out."""
    attention = jnp.stack(by_layer).sum(0).at[..., 0].set(0.0)
    return attention / attention.sum(-1, keepdims=True).clip(1e-9)
