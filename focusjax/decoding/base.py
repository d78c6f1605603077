"""What beam search and sampling share: their input, their result and the rules on tokens.

Leading axes, written "...", are batch axes: [batch, condition] for a model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from focusjax.data.vocabulary import END, PAD, START, UNK
from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Tree

Tokens = Int[Array, "... beam length"]
LogProbabilities = Float[Array, "... beam vocab"]
Advance = Callable[[Tree, Int[Array, "... beam"]], tuple[LogProbabilities, Tree]]


class Hypotheses(NamedTuple):
    tokens: Tokens  # padded, and without the end token
    scores: Float[Array, "... beam"]  # minus infinity where there is no hypothesis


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

    def score(
        self, log_probability: Float[Array, "..."], scored_tokens: Int[Array, "..."] | int
    ) -> Float[Array, "..."]:
        return log_probability / jnp.asarray(scored_tokens, float) ** self.length_penalty

    def allow(
        self, log_probabilities: LogProbabilities, tokens: Tokens, length: Int[Array, ""]
    ) -> LogProbabilities:
        """Minus infinity for each token that may not follow the first `length` of `tokens`."""
        ids = jnp.arange(log_probabilities.shape[-1])
        banned = (ids == END) | ((ids == UNK) & self.ban_unknown) | (length >= self.max_length)
        allowed = jnp.where(
            banned | (log_probabilities < LOG_ZERO / 2), -jnp.inf, log_probabilities
        )
        may_end = length >= self.min_length
        if self.space is not None:
            after_space = last_tokens(tokens, length) == self.space
            allowed = jnp.where(after_space[..., None] & (ids == self.space), -jnp.inf, allowed)
            may_end &= ~after_space
        if self.block_ngrams:
            repeats = repeating_tokens(tokens, length, self.block_ngrams)
            allowed = jnp.put_along_axis(allowed, repeats, -jnp.inf, axis=-1, inplace=False)
        # A reply with nowhere to go ends, even if it is short.
        may_end |= jnp.isneginf(allowed.max(-1))
        return allowed.at[..., END].set(jnp.where(may_end, log_probabilities[..., END], -jnp.inf))


def repeating_tokens(tokens: Tokens, length: Int[Array, ""], n: int) -> Tokens:
    """Each earlier token that would repeat an n-gram if it came next, and PAD elsewhere."""
    positions = jnp.arange(tokens.shape[-1])
    repeats = (positions >= n - 1) & (positions < length)
    for back in range(1, n):
        repeats &= jnp.roll(tokens, back, axis=-1) == tokens[..., length - back, None]
    return jnp.where(repeats, tokens, PAD)


def last_tokens(tokens: Tokens, length: Int[Array, ""]) -> Int[Array, "... beam"]:
    return jnp.where(length == 0, START, tokens[..., length - 1])


def add_beams(state: Tree, batch_axes: int, width: int) -> Tree:
    """[..., rest] becomes [..., beam, rest]."""
    return jax.tree.map(
        lambda leaf: jnp.repeat(jnp.expand_dims(leaf, batch_axes), width, batch_axes), state
    )
