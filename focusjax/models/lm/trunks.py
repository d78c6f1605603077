"""Who sees whom in a row of conversations and their replies, and what the ranker sees at a fork."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.models.lm.blockwise import attend_causally
from focusjax.models.lm.llama import Heads, KVCache, rms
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

    @classmethod
    def of(
        cls, source: Int[Array, "batch source"], marks: Int[Array, "batch source"], length: int
    ) -> Self:
        places = jax.vmap(lambda row: jnp.flatnonzero(row, size=length))(marks)
        goes_on = jnp.diff(places, prepend=-2) == 1
        return cls(_starts(source), places, jax.lax.cummax(jnp.where(goes_on, 0, places), axis=1))

    @property
    def positions(self) -> Int[Array, "batch 1 source"]:
        return (jnp.arange(self.starts.shape[1]) - self.starts)[:, None]

    @property
    def branch_positions(self) -> Int[Array, "batch 1 target"]:
        return jnp.take_along_axis(self.positions, self.places[:, None], 2)

    def along_trunk(self, queries: Heads, keys: KVCache) -> tuple[Heads, KVCache]:
        seen = jnp.arange(self.starts.shape[1])
        visible = (self.starts[..., None] <= seen) & (seen <= seen[:, None])
        return attend_causally(queries, keys, visible), keys

    def along_branches(self, trunk: KVCache, queries: Heads, keys: KVCache) -> tuple[Heads, None]:
        seen, forks = jnp.arange(self.starts.shape[1]), self.forks[..., None]
        starts = jnp.take_along_axis(self.starts, self.forks, 1)[..., None]
        history = (starts <= seen) & (seen < forks)
        so_far = (forks == self.forks[:, None]) & jnp.tri(forks.shape[1], dtype=bool)
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-2), trunk, keys)
        return attend_causally(queries, both, jnp.concatenate([history, so_far], axis=-1)), None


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
