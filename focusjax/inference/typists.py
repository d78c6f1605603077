"""The decoding steps of `frg_lm` for completion. Those of several typists are taken together.

A reply's KV cache is kept token by token, on the host. So the many beginnings that a completer
tries share their common tokens, and each costs little memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.inference.engine import power_of_two
from focusjax.inference.prefix_cache import History, joined_kv_cache
from focusjax.inference.stepping import NARROWEST_REPLY
from focusjax.models.lm.llama import KVCache, States
from focusjax.models.lm.token_layers import TokenLayers
from focusjax.models.lm.tuned import Forks, KVCaches, TunedLlama

LogProbs = Float[np.ndarray, "focus 1 extended"]


class Typed(NamedTuple):
    """The beginning of a reply, under every focus."""

    kv: tuple[Float[np.ndarray, "layer 2 focus kv_head head_dim"], ...]  # Each token has one.
    end_odds: Float[np.ndarray, "focus 1 stem"]


class Keystroke(NamedTuple):
    history: History
    typed: Typed
    token: int


class Typists:
    def __init__(self, tuned: TunedLlama, focuses: int, width: int) -> None:
        self._tuned = tuned
        self._focuses = focuses
        self._width = width
        self.nothing_typed = Typed((), np.asarray(tuned.ends.first_end_odds(focuses, 1)))
        # The same typists take many steps in a row, so the batch of their histories is kept.
        self._histories: list[History] = []
        self._kv_cache: KVCaches = ()

    def step(self, keystrokes: Sequence[Keystroke]) -> list[tuple[Typed, LogProbs]]:
        """Reads one more token of each reply. Only one thread may call this."""
        rows = [*keystrokes, *[keystrokes[-1]] * (power_of_two(len(keystrokes)) - len(keystrokes))]
        slots = power_of_two(1 + max(len(row.typed.kv) for row in rows), NARROWEST_REPLY)
        tokens = np.array([[[row.token]] * self._focuses for row in rows], np.int32)
        forks = Forks(
            np.concatenate([row.history.source for row in rows]),
            self._joined([row.history for row in rows]),
            np.tile(np.arange(self._focuses, dtype=np.int32), (len(rows), 1)),
            np.array([slots - 1 - len(row.typed.kv) for row in rows], np.int32),
        )
        earlier = self._right_aligned(rows, slots)
        states, kv_cache, *_ = self._tuned.decode(forks, tokens, earlier, slots - 1)
        end_odds = np.stack([row.typed.end_odds for row in rows])
        predicted = _predict(self._tuned.ends, forks.source, states, end_odds, tokens)
        log_probs, end_odds = jax.device_get(predicted)
        new = np.array([[np.asarray(part)[..., -1, :] for part in kv] for kv in kv_cache])
        return [
            (Typed((*row.typed.kv, new[:, :, n].copy()), end_odds[n]), log_probs[n].copy())
            for n, row in enumerate(keystrokes)
        ]

    def _joined(self, histories: list[History]) -> KVCaches:
        if list(map(id, histories)) != list(map(id, self._histories)):
            self._histories, self._kv_cache = histories, joined_kv_cache(histories, self._width)
        return self._kv_cache

    def _right_aligned(self, rows: Sequence[Keystroke], slots: int) -> KVCaches:
        """Returns the replies' KV cache, in which only the last slot is free."""
        sizes = self._tuned.architecture
        shape = sizes.num_layers, 2, len(rows), self._focuses, sizes.num_kv_heads, slots
        cache = np.zeros((*shape, sizes.head_dim), self._tuned.dtype)
        for number, row in enumerate(rows):
            for slot, kv in enumerate(row.typed.kv, slots - 1 - len(row.typed.kv)):
                cache[:, :, number, :, :, slot] = kv
        return tuple(KVCache(*layer) for layer in cache)


@jax.jit
def _predict(
    ends: TokenLayers,
    source: Int[Array, "batch source"],
    states: States,
    end_odds: Float[Array, "batch focus 1 stem"],
    tokens: Int[Array, "batch focus 1"],
) -> tuple[Array, Array]:
    next_token, end_odds = ends.predict(source, states, end_odds, tokens, 0.0)
    return next_token.dense(), end_odds
