"""What the model looked at while it wrote a reply."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from focusjax.candidates import Candidate
from focusjax.data.codec import Codec, Source
from focusjax.data.vocabulary import PAD
from focusjax.decoding.base import add_beams
from focusjax.decoding.search import Found, begin, start_keys
from focusjax.models.base import Model, Params, Tree, previous_tokens

Place = tuple[int, ...]  # a condition, and a rank among its replies


class Trace(NamedTuple):
    attention: Float[Array, "batch condition n step source"]
    copied: Float[Array, "batch condition n step"]
    focus: Float[Array, "batch condition source"] | None


@dataclass(frozen=True)
class Explanation:
    candidate: Candidate
    source: list[str]  # as pieces, with the control tokens
    reply: list[str]
    attention: Float[np.ndarray, "reply+1 source"]  # the last row is the end token's
    copied: Float[np.ndarray, " reply"]  # the pointer's share of each piece's probability
    focus: Float[np.ndarray, " source"] | None  # the CVAE's Eq. 3

    @classmethod
    def of(
        cls,
        candidate: Candidate,
        codec: Codec,
        source: Source,
        found: Found,
        seen: Trace,
        at: Place,
    ) -> Self:
        """From one example's part of the search and of its trace."""
        reply = [token for token in found.hypotheses.tokens[at].tolist() if token != PAD]
        width = len(source.ids)
        return cls(
            candidate,
            codec.pieces(source.ids, source),
            codec.pieces(reply, source),
            np.asarray(seen.attention[at][: len(reply) + 1, :width]),
            np.asarray(seen.copied[at][: len(reply)]),
            None if seen.focus is None else np.asarray(seen.focus[at[0], :width]),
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
