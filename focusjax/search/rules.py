"""What beam search and sampling share: their input, their result and the rules on tokens.

Leading axes, written "...", are batch axes: [batch, condition] for a model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.masking import LOG_ZERO
from focusjax.tokens.vocabulary import END, PAD, START, UNK

Tree = Any  # any nest of arrays
Tokens = Int[Array, "... beam length"]
Advance = Callable[[Tree, Int[Array, "... beam"]], tuple[NextToken, Tree]]

_LEAST_DUE = -30.0  # nats: a token that the model cannot write must not swamp a reply's score


class Hypotheses(NamedTuple):
    tokens: Tokens  # padded, and without the end token
    scores: Float[Array, "... beam"]  # minus infinity where there is no hypothesis


class Allowed(NamedTuple):
    """Log-probabilities, which are minus infinity for what is not allowed."""

    words: Int[Array, "... beam choice"]
    going_on: Float[Array, "... beam choice"]
    ending: Float[Array, "... beam"]


class Opening(NamedTuple):
    """How a reply must begin. Its arrays broadcast over the beams."""

    typed: Int[Array, "... room"]  # its first tokens, padded
    closed: Int[Array, "... extended"]  # for how many steps after those each token may not come


@dataclass(frozen=True)
class Rules:
    """Lengths count a reply's tokens, without its end token.

    A reply that reaches the longest length must end there and pays for its end token like any
    other, so that running into the limit is no advantage.
    """

    min_length: int
    max_length: int
    length_penalty: float = 0.0
    block_ngrams: int = 0
    ban_unknown: bool = True
    space: int | None = None  # the piece that is only a space: a word must follow it
    end_above: float = 1.0  # a reply ends once its end is likelier than this
    end_after: int = 0  # a shorter reply ends only if that is likelier than not
    repeatable: tuple[
        int, ...
    ] = ()  # An n-gram with one of these, such as a digit, is not blocked.

    def score(
        self, log_probability: Float[Array, "..."], scored_tokens: Int[Array, "..."] | int
    ) -> Float[Array, "..."]:
        return log_probability / jnp.asarray(scored_tokens, float) ** self.length_penalty

    def choices(
        self,
        next_token: NextToken,
        tokens: Tokens,
        length: Int[Array, ""],
        count: int | None,
        opening: Opening | None = None,
    ) -> Allowed:
        """What may follow the first `length` of `tokens`: the `count` best words, or all.

        With an opening, `max_length` includes its room, of which a reply gets what was typed.
        """
        ending = next_token.at(jnp.full((*tokens.shape[:-1], 1), END))[..., 0]
        ending = jnp.where(ending < LOG_ZERO / 2, -jnp.inf, ending)
        unruled, due, full = next_token, next_token.due, length >= self.max_length
        may_end, is_typed = length >= self.min_length, jnp.zeros((), bool)
        if opening is not None:
            room, written = opening.typed.shape[-1], length - (opening.typed != PAD).sum(-1)
            allowed = opening.closed <= written[..., None]
            next_token = next_token.within(allowed)
            full, may_end = written >= self.max_length - room, may_end & allowed[..., END]
            if room:  # what was typed goes before a copy that is under way
                typed = opening.typed[..., jnp.minimum(length, room - 1)]
                later = PAD if due is None else jnp.where(written > 0, due, PAD)
                is_typed = written < 0
                due = jnp.where(is_typed, typed, later)
        if self.block_ngrams:
            blocked = repeating_tokens(tokens, length, self.block_ngrams, self.repeatable)
            next_token = next_token.without(blocked)
        if count is None:
            values = next_token.dense()
            words = jnp.broadcast_to(jnp.arange(values.shape[-1]), values.shape)
        else:  # with room for the bans below
            values, words = next_token.shortlist(count + 1 + self.ban_unknown + bool(self.space))

        banned = (words == END) | ((words == UNK) & self.ban_unknown) | full[..., None]
        if self.space is not None:
            after_space = last_tokens(tokens, length) == self.space
            banned |= after_space[..., None] & (words == self.space)
            may_end &= ~after_space
        if self.end_after:
            may_end &= (length >= self.end_after) | (jnp.exp(ending) > 0.5)
        if self.end_above < 1:
            banned |= (may_end & (jnp.exp(ending) > self.end_above))[..., None]
        values = jnp.where(banned | (values < LOG_ZERO / 2), -jnp.inf, values)
        # A reply with nowhere to go ends, even if it is short.
        may_end |= jnp.isneginf(values.max(-1))
        if due is not None:  # it takes the first place, and the rest are emptied
            due = jnp.broadcast_to(jnp.where(full, PAD, due), ending.shape)[..., None]
            # The rest of a copy is free, since its first token has paid for the choice.
            own = jnp.where(is_typed[..., None], jnp.maximum(unruled.at(due), _LEAST_DUE), 0.0)
            only = jnp.where(jnp.arange(values.shape[-1]) == 0, own, -jnp.inf)
            words, values = jnp.where(due != PAD, due, words), jnp.where(due != PAD, only, values)
            may_end &= due[..., 0] == PAD
        return Allowed(words, values, jnp.where(may_end, ending, -jnp.inf))


def repeating_tokens(
    tokens: Tokens, length: Int[Array, ""], n: int, repeatable: Sequence[int] = ()
) -> Tokens:
    """Each earlier token that would repeat an n-gram if it came next, and PAD elsewhere."""
    positions, table = jnp.arange(tokens.shape[-1]), np.ones(max(repeatable, default=0) + 2, bool)
    table[list(repeatable)] = False
    counts = jnp.take(table, tokens, mode="clip")
    repeats = (positions >= n - 1) & (positions < length) & counts
    for back in range(1, n):
        repeats &= jnp.roll(tokens, back, axis=-1) == tokens[..., length - back, None]
        repeats &= jnp.roll(counts, back, axis=-1)
    return jnp.where(repeats, tokens, PAD)


def last_tokens(tokens: Tokens, length: Int[Array, ""]) -> Int[Array, "... beam"]:
    return jnp.where(length == 0, START, tokens[..., length - 1])


def add_beams(state: Tree, batch_axes: int, width: int) -> Tree:
    """[..., rest] becomes [..., beam, rest]."""
    return jax.tree.map(
        lambda leaf: jnp.repeat(jnp.expand_dims(leaf, batch_axes), width, batch_axes), state
    )
