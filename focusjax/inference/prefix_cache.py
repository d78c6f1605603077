"""The KV caches of the latest inputs, so that one more turn costs only its own tokens.

They stay on the device. None changes once it is handed out, so searches can share them.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from rapidfuzz.distance import Prefix

from focusjax.core.devices import device_memory
from focusjax.models.base import Tree
from focusjax.models.lm.tuned import KVCaches, Trunk, TunedLlama

# A call reads a block of this many tokens. A large one multiplies faster, but a turn is short.
SMALL_BLOCK = 64
LARGE_BLOCK = 256
# Past its bound, the input that was used longest ago goes. For live conversations, the bound grows
# to hold so many of the longest inputs, as far as this share of the device's memory allows.
_MOST_BYTES = 400_000_000
_CONVERSATIONS = 12
_MEMORY_SHARE = 0.1
_REWRITTEN_TOKENS = 32  # An input that differs from another only so near its end replaces it.

Source = Int[np.ndarray, "1 source"]


class History(NamedTuple):
    """An input that has been read."""

    tokens: list[int]
    source: Source  # These are the tokens, padded to the longest input.
    trunk: Trunk  # It is only as wide as the tokens need.
    log_ranks: Float[np.ndarray, " focus"]


class PrefixCache:
    def __init__(
        self, tuned: TunedLlama, rank: Callable[[Source, Trunk], Array], longest: int, is_live: bool
    ) -> None:
        self._tuned = tuned
        self._rank = rank
        self.width = longest + -longest % SMALL_BLOCK
        whole = _bytes_of(jax.eval_shape(lambda: tuned.empty_trunk(1, self.width)))
        wanted = min(_CONVERSATIONS * whole, int(_MEMORY_SHARE * device_memory()))
        self.most_bytes = max(_MOST_BYTES, wanted if is_live else 0)
        self._histories: list[History] = []
        self._lock = threading.Lock()

    def read(self, tokens: Sequence[int]) -> History:
        """Prefills only what no cached input begins with."""
        tokens = list(tokens)
        with self._lock:
            nearest, known = self._take_nearest(tokens)
            is_cached = nearest is not None and nearest.tokens == tokens
            history = nearest if nearest and is_cached else self._prefill(tokens, nearest, known)
            self._histories.append(history)
            while self._histories[1:] and self.bytes_held > self.most_bytes:
                del self._histories[0]
            return history

    @property
    def bytes_held(self) -> int:
        return sum(_bytes_of(history.trunk) for history in self._histories)

    def clear(self) -> None:
        with self._lock:
            self._histories.clear()

    def _take_nearest(self, tokens: list[int]) -> tuple[History | None, int]:
        """Returns the input with the longest common beginning, and that length.

        If the tokens are the same conversation, it leaves the cache to make way for them.
        """
        shared = [Prefix.similarity(history.tokens, tokens) for history in self._histories]
        if not shared:
            return None, 0
        place = max(range(len(shared)), key=lambda n: (shared[n], -len(self._histories[n].tokens)))
        nearest, known = self._histories[place], shared[place]
        goes_on = known >= max(_REWRITTEN_TOKENS, len(nearest.tokens) - _REWRITTEN_TOKENS)
        if goes_on or nearest.tokens == tokens:
            del self._histories[place]
        return nearest, min(known, len(tokens) - 1)

    def _prefill(self, tokens: list[int], nearest: History | None, known: int) -> History:
        source = np.pad(np.array([tokens], np.int32), ((0, 0), (0, self.width - len(tokens))))
        trunk = self._tuned.empty_trunk(1, self.width) if nearest is None else nearest.trunk
        trunk = _resized_trunk(trunk, self.width)
        for start, count in self._blocks(known, len(tokens)):
            trunk = self._tuned.prefill(trunk, source[:, start : start + count], start)
        log_ranks = np.asarray(self._rank(source, trunk))[0]
        needed = min(self.width, len(tokens) + -len(tokens) % LARGE_BLOCK)
        return History(tokens, source, _resized_trunk(trunk, needed), log_ranks)

    def _blocks(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yields each block's start and its size."""
        while start < end:
            is_large = end - start > LARGE_BLOCK // 2 and self.width >= LARGE_BLOCK
            count = LARGE_BLOCK if is_large else SMALL_BLOCK
            start = min(start, self.width - count)
            yield start, count
            start += count


def joined_kv_cache(histories: Sequence[History], width: int) -> KVCaches:
    """Makes one batch of some histories, layer by layer, so that little is held twice."""
    by_layer = zip(*(history.trunk.kv_cache for history in histories), strict=True)
    resized = ([_resized(kv, width) for kv in layer] for layer in by_layer)
    return tuple(_joined(rows) if rows[1:] else rows[0] for rows in resized)


def _bytes_of(trunk: Trunk) -> int:
    states, keys = (x.size * x.dtype.itemsize for x in (trunk.states, trunk.kv_cache[0].keys))
    return states + 2 * len(trunk.kv_cache) * keys


def _resized_trunk(trunk: Trunk, width: int) -> Trunk:
    return Trunk(_resized(trunk.states, width), tuple(_resized(kv, width) for kv in trunk.kv_cache))


def _resized(arrays: Tree, width: int) -> Tree:
    """Cuts or pads the axis of the tokens, which is the last but one."""
    return arrays if jax.tree.leaves(arrays)[0].shape[-2] == width else _cut_or_pad(arrays, width)


@jax.jit(static_argnames="width")
def _cut_or_pad(arrays: Tree, width: int) -> Tree:
    def resize(array: Array) -> Array:
        padding = [(0, 0, 0)] * (array.ndim - 2) + [(0, width - array.shape[-2], 0), (0, 0, 0)]
        return jax.lax.pad(array, jnp.zeros((), array.dtype), padding)

    return jax.tree.map(resize, arrays)


@jax.jit
def _joined(rows: list[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *rows)
