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

NO_WORD = 2**30  # stands in for a word that another place of the list has


def favoured(log_p: Array | float, of_favourite: Array, is_it: Array | bool, bonus: Array) -> Array:
    """A token's log-probability, once the favourite's log-odds have gained the bonus."""
    return log_p + is_it * bonus - jnp.log1p(jnp.exp(of_favourite) * jnp.expm1(bonus))


def top(scores: Float[Array, "... n"], count: int) -> tuple[Array, Array]:
    """`lax.top_k` over two axes, which is all that XLA's fast CPU kernel takes."""
    values, indices = jax.lax.top_k(scores.reshape(-1, scores.shape[-1]), count)
    return values.reshape(*scores.shape[:-1], count), indices.reshape(*scores.shape[:-1], count)


def _block_width(size: int) -> int:
    """Whole vectors of 8, near the square root, with as little padding as can be."""
    root = math.isqrt(size)
    widths = range(8 * (1 + root // 32), 2 * root + 9, 8)
    return min(widths, key=lambda width: (-size % width, abs(width - root)))


class NextToken(NamedTuple):
    logits: Float[Array, "... vocab"]
    # The logits again, in one shape for all who read them whole: XLA makes a copy for each shape.
    blocks: Float[Array, "rows block width"]
    maxima: Float[Array, "rows block"]
    offset: Float[Array, "..."]  # a logit plus this is a log-probability
    # Words whose log-probability is given outright instead. They may lie past the logits.
    words: Int[Array, "... listed"]
    listed: Float[Array, "... listed"]
    favourite: tuple[Int[Array, "... 1"], Float[Array, "... 1"]] | None = None  # and its bonus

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
        offset = offset.reshape(shape)
        return cls(
            logits, blocks, maxima, offset, jnp.zeros((*shape, 0), int), jnp.zeros((*shape, 0))
        )

    def generated(self, tokens: Int[Array, "... n"]) -> Float[Array, "... n"]:
        """Log-probabilities by the logits alone."""
        logits = jnp.take_along_axis(self.logits, tokens, -1, mode="clip")
        if self.favourite is not None:
            logits += (tokens == self.favourite[0]) * self.favourite[1]
        return jnp.where(tokens < self.logits.shape[-1], logits + self.offset[..., None], LOG_ZERO)

    def at(self, tokens: Int[Array, "... n"]) -> Float[Array, "... n"]:
        matches = tokens[..., None] == self.words[..., None, :]
        listed = jnp.where(matches, self.listed[..., None, :], -jnp.inf).max(-1, initial=-jnp.inf)
        return jnp.maximum(self.generated(tokens), listed)

    def dense(self) -> Float[Array, "... extended"]:
        logits = self.blocks.reshape(*self.offset.shape, -1)[..., : self.logits.shape[-1]]
        generated = logits + self.offset[..., None]
        extended = jnp.concatenate([generated, jnp.full_like(self.listed, LOG_ZERO)], axis=-1)
        if not self.words.size:
            return extended
        return jnp.put_along_axis(extended, self.words, self.listed, -1, inplace=False, mode="drop")

    def without(self, tokens: Int[Array, "... n"]) -> Self:
        """Takes tokens out of `dense` and `shortlist`. The others keep their log-probabilities."""
        rows = jnp.arange(len(self.blocks)).reshape(*self.offset.shape, 1)
        places = rows, *jnp.divmod(tokens, self.blocks.shape[-1])
        blocks = self.blocks.at[places].set(LOG_ZERO, mode="drop")
        gone = (self.words[..., None] == tokens[..., None, :]).any(-1)
        listed = jnp.where(gone, LOG_ZERO, self.listed)
        return self._replace(blocks=blocks, maxima=blocks.max(-1), listed=listed)

    def within(self, allowed: Bool[Array, "... extended"]) -> Self:
        """As `without`, by a mask."""
        rows, blocks, width = self.blocks.shape
        allowed = jnp.broadcast_to(allowed, (*self.offset.shape, allowed.shape[-1]))
        known = allowed.reshape(rows, -1)[:, : self.logits.shape[-1]]
        known = jnp.pad(known, ((0, 0), (0, blocks * width - known.shape[-1])))
        kept = jnp.where(known.reshape(rows, blocks, width), self.blocks, LOG_ZERO)
        stays = jnp.take_along_axis(allowed, self.words, -1, mode="clip")
        listed = jnp.where(stays, self.listed, LOG_ZERO)
        return self._replace(blocks=kept, maxima=kept.max(-1), listed=listed)

    def favouring(self, token: Int[Array, "..."], bonus: Float[Array, "..."]) -> Self:
        """Adds a bonus, which is not negative, to one token's log-odds."""
        own = self.at(token[..., None])
        scale = favoured(0.0, own[..., 0], False, bonus)
        again = self.words == token[..., None]
        words = jnp.concatenate([jnp.where(again, NO_WORD, self.words), token[..., None]], -1)
        listed = jnp.where(again, LOG_ZERO, self.listed), own + bonus[..., None]
        return self._replace(
            offset=self.offset + scale,
            words=words,
            listed=jnp.concatenate(listed, -1) + scale[..., None],
            favourite=(token[..., None], bonus[..., None]),
        )

    def shortlist(self, count: int) -> tuple[Float[Array, "... n"], Int[Array, "... n"]]:
        """Log-probabilities and ids, in no order, among which are the `count` likeliest words."""
        rows, blocks, width = self.blocks.shape
        row = jnp.arange(rows)[:, None]
        _, chosen = top(self.maxima, min(count, blocks))
        logits, places = top(self.blocks[row, chosen].reshape(rows, -1), min(count, blocks * width))
        ids = (chosen[row, places // width] * width + places % width).reshape(
            *self.offset.shape, -1
        )
        relisted = (ids[..., None] == self.words[..., None, :]).any(-1)
        values = jnp.where(relisted, LOG_ZERO, logits.reshape(ids.shape) + self.offset[..., None])
        return jnp.concatenate([values, self.listed], -1), jnp.concatenate([ids, self.words], -1)
