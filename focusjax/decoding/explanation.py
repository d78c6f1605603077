"""What the model looked at while it wrote a reply."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from focusjax.candidates import Candidate
from focusjax.data.codec import Codec, Source
from focusjax.data.vocabulary import PAD
from focusjax.decoding.base import add_beams
from focusjax.decoding.search import begin, start_keys
from focusjax.decoding.wording import Wording
from focusjax.layers.products import precision
from focusjax.models.base import Model, Params, Tree, previous_tokens


class Trace(NamedTuple):
    attention: Float[Array, "*batch condition n step source"]
    copied: Float[Array, "*batch condition n step"]
    focus: Float[Array, "*batch condition source"] | None

    def of_reply(self, condition: int, rank: int) -> "Trace":
        """From one example's trace."""
        focus = None if self.focus is None else self.focus[condition]
        return Trace(self.attention[condition, rank], self.copied[condition, rank], focus)


class Reply(NamedTuple):
    candidate: Candidate
    source: Source
    tokens: Int[np.ndarray, " length"]
    seen: Trace | None


class Level(NamedTuple):
    """Attention among the turns, or among the blocks."""

    ends: Int[Array, " segment"]  # past the source for those that it lacks
    weights: Float[Array, "segment segment"]


@dataclass(frozen=True)
class Explanation:
    candidate: Candidate
    source: Wording
    reply: Wording
    attention: Float[np.ndarray, "reply+1 source"]  # by token; the last row is the end token's
    copied: Float[np.ndarray, " reply"]  # the pointer's share of each token's probability
    focus: Float[np.ndarray, " source"] | None  # the CVAE's Eq. 3

    @classmethod
    def of(cls, reply: Reply, codec: Codec) -> Self:
        candidate, source, tokens, seen = reply
        assert seen is not None
        ids, width = tokens[tokens != PAD].tolist(), len(source.ids)
        return cls(
            candidate,
            Wording.of(codec, source.ids, source),
            Wording.of(codec, ids, source),
            np.array(seen.attention[: len(ids) + 1, :width], float),
            np.array(seen.copied[: len(ids)], float),
            None if seen.focus is None else np.array(seen.focus[:width], float),
        )

    @property
    def coverage(self) -> Float[np.ndarray, " source"]:
        return self.attention.mean(0)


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
