"""Runs a model again to see its attention, which the search does not keep."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from focusjax.inference.decoding import begin, start_keys
from focusjax.layers.kernels.products import precision
from focusjax.models.base import Model, Params, Tree
from focusjax.models.tokens import previous_tokens
from focusjax.search.rules import add_beams


class Trace(NamedTuple):
    attention: Float[Array, "*batch condition n step source"]
    copied: Float[Array, "*batch condition n step"]
    focus: Float[Array, "*batch condition source"] | None

    def of_reply(self, condition: int, rank: int) -> "Trace":
        """From one example's trace."""
        focus = None if self.focus is None else self.focus[condition]
        return Trace(self.attention[condition, rank], self.copied[condition, rank], focus)


class Level(NamedTuple):
    """Attention among the turns, or among the blocks."""

    ends: Int[Array, " segment"]  # past the source for those that it lacks
    weights: Float[Array, "segment segment"]


def trace(
    model: Model,
    params: Params,
    source: Int[Array, "batch source"],
    key: Key[Array, ""],
    replies: Int[Array, "batch condition n length"],
    emphasis: Float[Array, "batch source"] | None = None,
) -> Trace:
    """Writes the replies again, under the conditions that the search had."""
    start, step = begin(model, params, source, start_keys(key, source, replies.shape[1]), emphasis)
    replies = jnp.pad(replies, ((0, 0), (0, 0), (0, 0), (0, 1)))

    def advance(state: Tree, tokens: Tree) -> tuple[Tree, Tree]:
        previous, word = tokens
        next_token, state, attention = step(state, previous)
        generated = next_token.generated(word[..., None]) - next_token.at(word[..., None])
        return state, (attention, -jnp.expm1(generated[..., 0]))

    by_step = jnp.moveaxis(previous_tokens(replies), -1, 0), jnp.moveaxis(replies, -1, 0)
    first = add_beams(start.state, 2, replies.shape[2])
    _, (attention, copied) = jax.lax.scan(advance, first, by_step)
    return Trace(jnp.moveaxis(attention, 0, -2), jnp.moveaxis(copied, 0, -1), start.focus)


@partial(jax.jit, static_argnames="model")
def levels(
    model: Model, params: Params, source: Int[Array, " source"], key: Key[Array, ""]
) -> dict[str, Level]:
    """What the model's encoder sows, by name."""
    inputs = source[None], start_keys(key, source[None], model.conditions(1))
    with precision(model.config.precision):
        _, sown = model.apply({"params": params}, *inputs, method="start", mutable="intermediates")
    encoder = sown.get("intermediates", {}).get("encoder", {})
    return {name: Level(ends[0], weights[0]) for name, [(ends, weights)] in encoder.items()}
