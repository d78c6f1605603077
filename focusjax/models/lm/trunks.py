"""Who sees whom in a row of conversations and their replies, and what the ranker sees at a fork."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.models.base import Params
from focusjax.models.lm import llama, lora
from focusjax.models.lm.blockwise import attend_causally
from focusjax.models.lm.llama import Architecture, Heads, KVCache, States, rms
from focusjax.tokens.batches import UNLABELLED
from focusjax.tokens.vocabulary import START

TURNS = 2, 3, 5, 8, 12, 17, 23, 30, 40  # The ranker is told which of these have been reached.
STATE_SCALE = 0.25  # With it, one update of so many inputs moves a score little.


def _starts(source: Int[Array, "batch source"]) -> Int[Array, "batch source"]:
    """Returns where each token's conversation begins."""
    return jax.lax.cummax(jnp.where(source == START, jnp.arange(source.shape[1]), 0), axis=1)


class Tree(NamedTuple):
    """The branches of a row lie end to end. Each token of one has its twin in the trunk."""

    starts: Int[Array, "batch source"]
    places: Int[Array, "batch target"]  # These are the twins' positions.
    forks: Int[Array, "batch target"]  # These are the positions of each branch's first token.
    focus: Int[Array, "batch target"]  # It is negative for a reply without a label.

    @classmethod
    def of(
        cls, source: Int[Array, "batch source"], marks: Int[Array, "batch source"], length: int
    ) -> Self:
        places = jax.vmap(lambda row: jnp.flatnonzero(row, size=length))(marks)
        goes_on = jnp.diff(places, prepend=-2) == 1
        forks = jax.lax.cummax(jnp.where(goes_on, 0, places), axis=1)
        focus = jnp.take_along_axis(marks, places, 1) - UNLABELLED - 1
        return cls(_starts(source), places, forks, focus)


@jax.jit(static_argnames=("architecture", "dtype"))
def trunk_layer(
    architecture: Architecture,
    dtype: Any,
    weights: Params,
    states: States,
    source: Int[Array, "batch source"],
) -> tuple[States, KVCache]:
    """Each token sees its own conversation so far."""
    seen, starts = jnp.arange(source.shape[1]), _starts(source)
    visible = (starts[..., None] <= seen) & (seen <= seen[:, None])

    def attention(queries: Heads, keys: KVCache) -> tuple[Heads, KVCache]:
        return attend_causally(queries, keys, visible, dtype), keys

    return llama.layer(architecture, weights, states, (seen - starts)[:, None], attention)


@jax.jit(static_argnames=("architecture", "dtype"))
def branch_layer(
    architecture: Architecture,
    dtype: Any,
    weights: Params,
    states: States,
    trunk: KVCache,
    tree: Tree,
) -> States:
    """Each token sees its conversation before the fork, and its own reply so far."""
    seen, forks = jnp.arange(tree.starts.shape[1]), tree.forks[..., None]
    starts = jnp.take_along_axis(tree.starts, tree.forks, 1)
    history = (starts[..., None] <= seen) & (seen < forks)
    so_far = (forks == tree.forks[:, None]) & jnp.tri(forks.shape[1], dtype=bool)
    visible = jnp.concatenate([history, so_far], axis=-1)

    def attention(queries: Heads, keys: KVCache) -> tuple[Heads, None]:
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-2), trunk, keys)
        return attend_causally(queries, both, visible, dtype), None

    states = lora.under_focus(weights, states, tree.focus[:, None])
    return llama.layer(architecture, weights, states, (tree.places - starts)[:, None], attention)[0]


def ranker_features(
    source: Int[Array, "batch source"],
    states: Float[Array, "batch source hidden"],
    forks: Int[Array, "batch fork"],
    ends: Bool[Array, "batch source"],
) -> Float[Array, "batch fork features"]:
    """Joins the state at each fork, the mean state of the turn before, and the count of turns."""
    turns = jnp.cumsum(ends, axis=1) - ends
    now = jnp.take_along_axis(turns, forks, 1)
    passed = now - jnp.take_along_axis(turns, jnp.take_along_axis(_starts(source), forks, 1), 1)
    states = STATE_SCALE * states / rms(states, 1e-6)
    last = (turns[:, None] == now[..., None] - 1) & (source != START)[:, None]
    pooled = jnp.einsum("bfs,bsh->bfh", last / last.sum(-1, keepdims=True).clip(1), states)
    stage = jnp.tanh(passed[..., None] - jnp.array(TURNS) + 0.5)
    return jnp.concatenate([jnp.take_along_axis(states, forks[..., None], 1), pooled, stage], -1)
