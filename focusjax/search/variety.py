"""Choosing replies that differ, from a pool that is larger than what is shown."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from focusjax.tokens.vocabulary import END, PAD

# A reply loses these amounts of its worth to a better one that it resembles.
_SHARED_PAIRS = 0.4  # It is scaled by the share of its bigrams that the other has too.
_SAME_FOCUS = 0.3
_SAME_REPLY = 100.0


def varied_scores(
    worth: Float[Array, "batch pool"],
    replies: Int[Array, "batch pool length"],
    focuses: Int[Array, "batch pool longest"],
) -> Float[Array, "batch pool"]:
    """Maximal marginal relevance: each reply's worth, less its likeness to the better ones.

    The replies are taken one by one, so the best few by these scores are a varied set.
    """
    first, second = replies[..., :-1], replies[..., 1:]
    real = (second != PAD) & (second != END)

    def equal(tokens: Array, row: Array) -> Array:
        return tokens[:, :, None] == tokens[row]

    def of_example(worth: Array, replies: Array, focuses: Array, *pairs: Array) -> Array:
        first, second, real = pairs

        def take(so_far: Any, _: None) -> tuple[Any, None]:
            scores, waiting, seen, repeats = so_far
            left = worth - _SHARED_PAIRS * seen.sum(-1) / jnp.maximum(real.sum(-1), 1) - repeats
            row = jnp.where(waiting, jnp.nan_to_num(left), -jnp.inf).argmax()
            seen |= (equal(first, row) & equal(second, row)).any(-1) & real
            same_focus = (focuses == focuses[row]).all(-1) & (focuses[:, 0] != PAD)
            alike = _SAME_FOCUS * same_focus + _SAME_REPLY * (replies == replies[row]).all(-1)
            taken = scores.at[row].set(left[row]), waiting.at[row].set(False)
            return (*taken, seen, jnp.maximum(repeats, alike)), None

        start = worth, jnp.ones(len(worth), bool), jnp.zeros_like(real), jnp.zeros_like(worth)
        return jax.lax.scan(take, start, length=len(worth))[0][0]

    return jax.vmap(of_example)(worth, replies, focuses, first, second, real)
