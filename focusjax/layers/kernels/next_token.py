"""A decoder's distribution of the next token, in a form that is quick to search.

The logits are cut into blocks. The k likeliest words lie in the k blocks with the highest maxima,
so a search ranks those alone. Normalising and copying change only the few entries that are read.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.masking import LOG_ZERO

NO_WORD = 2**30  # This fills a slot of `NextToken.words` whose word is in another slot.


def log_prob_with_bonus(
    log_prob: Array | float, boosted_log_prob: Array, is_boosted: Array | bool, bonus: Array
) -> Array:
    """Returns a token's log-probability after one token's logit has gained a bonus."""
    log_normaliser = jnp.log1p(jnp.exp(boosted_log_prob) * jnp.expm1(bonus))
    return log_prob + jnp.where(is_boosted, bonus, 0.0) - log_normaliser


def top(scores: Float[Array, "... n"], count: int) -> tuple[Array, Array]:
    """Calls `lax.top_k` with two axes, since XLA's fast CPU kernel takes no more."""
    values, indices = jax.lax.top_k(scores.reshape(-1, scores.shape[-1]), count)
    return values.reshape(*scores.shape[:-1], count), indices.reshape(*scores.shape[:-1], count)


def _block_width(size: int) -> int:
    """Returns the multiple of 8 near the square root that needs the least padding."""
    root = math.isqrt(size)
    widths = range(8 * (1 + root // 32), 2 * root + 9, 8)
    return min(widths, key=lambda width: (-size % width, abs(width - root)))


class NextToken(NamedTuple):
    """A distribution over the next token. Make it with `NextToken.softmax(logits)`."""

    logits: Float[Array, "... vocab"]
    # Whatever reads all logits reads these, since XLA would make a copy for each other shape.
    blocks: Float[Array, "rows block width"]
    maxima: Float[Array, "rows block"]
    offset: Float[Array, "..."]  # A logit plus this is a log-probability.
    # These words have the log-probabilities `listed` instead. They may lie past the logits.
    words: Int[Array, "... listed"]
    listed: Float[Array, "... listed"]
    token_bonus: tuple[Int[Array, "... 1"], Float[Array, "... 1"]] | None = None

    @classmethod
    def softmax(cls, logits: Float[Array, "... vocab"]) -> Self:
        *shape, size = logits.shape
        width = _block_width(size)
        padding = [(0, 0)] * len(shape) + [(0, -size % width)]
        blocks = jnp.pad(logits, padding, constant_values=LOG_ZERO)
        blocks = blocks.reshape(math.prod(shape), -1, width)
        maxima = blocks.max(-1)
        sums, peak = jnp.exp(blocks - maxima[..., None]).sum(-1), maxima.max(-1)
        offset = -peak - jnp.log((sums * jnp.exp(maxima - peak[:, None])).sum(-1))
        no_words = jnp.zeros((*shape, 0), int), jnp.zeros((*shape, 0))
        return cls(logits, blocks, maxima, offset.reshape(shape), *no_words)

    def generated(self, tokens: Int[Array, "... n"]) -> Float[Array, "... n"]:
        """Returns the log-probabilities of generating these tokens, without that of copying."""
        logits = jnp.take_along_axis(self.logits, tokens, -1, mode="clip")
        if self.token_bonus is not None:
            token, bonus = self.token_bonus
            logits += jnp.where(tokens == token, bonus, 0.0)
        return jnp.where(tokens < self.logits.shape[-1], logits + self.offset[..., None], LOG_ZERO)

    def at(self, tokens: Int[Array, "... n"]) -> Float[Array, "... n"]:
        """Returns the log-probabilities of these tokens."""
        matches = tokens[..., None] == self.words[..., None, :]
        listed = jnp.where(matches, self.listed[..., None, :], -jnp.inf).max(-1, initial=-jnp.inf)
        return jnp.maximum(self.generated(tokens), listed)

    def dense(self) -> Float[Array, "... extended"]:
        """Returns the log-probability of every token of the extended vocabulary."""
        logits = self.blocks.reshape(*self.offset.shape, -1)[..., : self.logits.shape[-1]]
        generated = logits + self.offset[..., None]
        extended = jnp.concatenate([generated, jnp.full_like(self.listed, LOG_ZERO)], axis=-1)
        if not self.words.size:
            return extended
        return jnp.put_along_axis(extended, self.words, self.listed, -1, inplace=False, mode="drop")

    def without(self, tokens: Int[Array, "... n"]) -> Self:
        """Takes tokens out of `dense` and `shortlist`. The others keep their log-probabilities."""
        rows = jnp.arange(len(self.blocks)).reshape(*self.offset.shape, 1)
        positions = rows, *jnp.divmod(tokens, self.blocks.shape[-1])
        blocks = self.blocks.at[positions].set(LOG_ZERO, mode="drop")
        is_banned = (self.words[..., None] == tokens[..., None, :]).any(-1)
        listed = jnp.where(is_banned, LOG_ZERO, self.listed)
        return self._replace(blocks=blocks, maxima=blocks.max(-1), listed=listed)

    def within(self, allowed: Bool[Array, "... extended"]) -> Self:
        """Keeps only the allowed tokens, and like `without` does not renormalise."""
        rows, blocks, width = self.blocks.shape
        allowed = jnp.broadcast_to(allowed, (*self.offset.shape, allowed.shape[-1]))
        known = allowed.reshape(rows, -1)[:, : self.logits.shape[-1]]
        known = jnp.pad(known, ((0, 0), (0, blocks * width - known.shape[-1])))
        kept = jnp.where(known.reshape(rows, blocks, width), self.blocks, LOG_ZERO)
        is_allowed = jnp.take_along_axis(allowed, self.words, -1, mode="clip")
        listed = jnp.where(is_allowed, self.listed, LOG_ZERO)
        return self._replace(blocks=kept, maxima=kept.max(-1), listed=listed)

    def with_bonus(self, token: Int[Array, "..."], bonus: Float[Array, "..."]) -> Self:
        """Adds a bonus, which is not negative, to one token's log-odds."""
        log_prob = self.at(token[..., None])
        scale = log_prob_with_bonus(0.0, log_prob[..., 0], False, bonus)
        is_token = self.words == token[..., None]
        words = jnp.concatenate([jnp.where(is_token, NO_WORD, self.words), token[..., None]], -1)
        listed = jnp.where(is_token, LOG_ZERO, self.listed), log_prob + bonus[..., None]
        return self._replace(
            offset=self.offset + scale,
            words=words,
            listed=jnp.concatenate(listed, -1) + scale[..., None],
            token_bonus=(token[..., None], bonus[..., None]),
        )

    def shortlist(self, count: int) -> tuple[Float[Array, "... n"], Int[Array, "... n"]]:
        """Returns unsorted log-probabilities and ids that include the `count` likeliest tokens."""
        rows, blocks, width = self.blocks.shape
        row = jnp.arange(rows)[:, None]
        _, chosen = top(self.maxima, min(count, blocks))
        candidates = self.blocks[row, chosen].reshape(rows, -1)
        logits, positions = top(candidates, min(count, blocks * width))
        ids = chosen[row, positions // width] * width + positions % width
        ids = ids.reshape(*self.offset.shape, -1)
        relisted = (ids[..., None] == self.words[..., None, :]).any(-1)
        values = jnp.where(relisted, LOG_ZERO, logits.reshape(ids.shape) + self.offset[..., None])
        return jnp.concatenate([values, self.listed], -1), jnp.concatenate([ids, self.words], -1)
