"""What comes between a model's step and the search. Each guide wraps a step, and adds a state."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers import pointer
from focusjax.layers.kernels.next_token import NO_WORD, NextToken
from focusjax.models.base import Beams, Emphasis, Step, Tree
from focusjax.search.trie import Trie
from focusjax.tokens.vocabulary import PAD

_COPIED = 0.25  # of a token's probability: with more from the pointer, it begins a copy

ByPosition = Float[Array, "batch condition beam source"]


class Walker(NamedTuple):
    state: Tree  # the first, of [batch, condition, ...]
    step: Callable[[Tree, Beams], Step]


def steering(
    state: Tree,
    step: Callable[[Tree, Beams, Emphasis], Step],
    source: Int[Array, "batch source"],
    emphasis: Float[Array, "batch condition source"],
    onset: Float[Array, " batch"] | None,
) -> Walker:
    """A word keeps its emphasis until the reply has written it.

    The emphasis grows over the first `onset` tokens, or the word would open the reply, and be all.
    """

    def steered(states: Tree, tokens: Beams) -> Step:
        state, pending, length = states
        pending = jnp.where(source[:, None, None] == tokens[..., None], 0.0, pending)
        grown = 1.0 if onset is None else (length / onset[:, None, None, None]).clip(max=1)
        result = step(state, tokens, pending * grown)
        return result._replace(state=(result.state, pending, length + 1))

    return Walker((state, emphasis, jnp.zeros((*emphasis.shape[:2], 1))), steered)


def copying_whole(
    inner: Walker,
    source: Int[Array, "batch source"],
    copyable: Bool[Array, "batch source"],
    joined: Bool[Array, "batch source"],
    conditions: int,
) -> Walker:
    """A pointer may take a name or a number only from its first token, and then takes all of it.

    `joined` marks the later tokens of each. Attention that rests on one of them out of turn counts
    for the first, unless the reply has just written that word.
    """
    places = jnp.arange(source.shape[1])
    start = jax.lax.cummax(jnp.where(joined, 0, places), axis=1)
    first = pointer.first_positions(source)
    following = jnp.where(jnp.roll(joined, -1, 1), jnp.roll(source, -1, 1), PAD)

    def wide(array: Array) -> Array:
        return array[:, None, None]

    def at(array: Array, place: Array) -> Array:
        return jnp.take_along_axis(array, place, -1)

    def redirected(result: Step, tokens: Beams, done: Array) -> tuple[NextToken, ByPosition]:
        """With each position's share in the probability of its token."""
        old, width = result.next_token, len(places)
        generated = jnp.exp(old.generated(old.words))
        copying = (jnp.exp(old.listed) - generated).clip(0).sum(-1, keepdims=True)
        attention = jnp.asarray(result.attention) * wide(copyable)
        copied = copying * attention / attention.sum(-1, keepdims=True).clip(1e-30)
        stray = copied * wide(joined) * (wide(jnp.roll(source, 1, 1)) != tokens[..., None])
        moved = pointer.sum_by_word(stray * ~done, start) - stray
        change = jnp.pad(
            pointer.sum_by_word(moved, first), [(0, 0)] * 3 + [(0, old.words.shape[-1] - width)]
        )
        odds = jnp.maximum(jnp.exp(old.listed) + change, generated).clip(1e-30)
        listed = jnp.where((change != 0) & (old.words != NO_WORD), jnp.log(odds), old.listed)
        return old._replace(listed=listed), (copied + moved) / at(odds, wide(first))

    def step(states: Tree, tokens: Beams) -> Step:
        state, shares = states
        shares *= wide(source) == tokens[..., None]
        place, was_copied = shares.argmax(-1)[..., None], shares.sum(-1)[..., None] > _COPIED
        due = jnp.where(was_copied, at(wide(following), place), PAD)
        done = was_copied & (wide(start) == at(wide(start), place))
        result = inner.step(state, tokens)
        next_token, shares = redirected(result, tokens, done)
        shares = jnp.where(due != PAD, places == place + 1, shares)
        return Step(next_token._replace(due=due[..., 0]), (result.state, shares), result.attention)

    return Walker((inner.state, jnp.zeros((len(source), conditions, len(places)))), step)


def confined(
    inner: Walker, trie: Trie, is_open: Bool[Array, "batch _ node"], conditions: int
) -> Walker:
    """To the open replies of a list."""

    def step(states: Tree, tokens: Beams) -> Step:
        state, node = states
        result, node = inner.step(state, tokens), trie.follow(node, tokens)
        next_token = trie.confine(result.next_token, node, is_open)
        return Step(next_token, (result.state, node), result.attention)

    return Walker((inner.state, jnp.zeros((len(is_open), conditions), int)), step)
