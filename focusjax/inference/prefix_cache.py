"""The KV caches of the latest inputs, so that one more turn costs only its own tokens.

They stay on the device. None changes once it is handed out, so searches can share them.
"""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from rapidfuzz.distance import Prefix

from focusjax.inference import decoding
from focusjax.inference.decoding import Encoded
from focusjax.models.base import Model, Tree, Variables

# A call reads a block of this many tokens. A large one multiplies faster, but a turn is short.
SMALL_BLOCK = 64
LARGE_BLOCK = 256
_KEPT_INPUTS = 4
_REWRITTEN_TOKENS = 32  # An input that differs from another only so near its end replaces it.


class _Entry(NamedTuple):
    tokens: list[int]
    encoded: Encoded


class PrefixCache:
    def __init__(self, model: Model, variables: Variables, longest: int) -> None:
        self._model = model
        self._variables = variables
        self._width = longest + -longest % SMALL_BLOCK
        self._entries = deque[_Entry](maxlen=_KEPT_INPUTS)
        self._lock = threading.Lock()

    def prefill(self, tokens: Sequence[int]) -> Encoded:
        """Encodes one input as a batch of one, and reads only what no cached input begins with."""
        tokens = list(tokens)
        with self._lock:
            shared = [Prefix.similarity(entry.tokens, tokens) for entry in self._entries]
            nearest = self._entries[place := int(np.argmax(shared))] if shared else None
            if nearest and nearest.tokens == tokens:
                return nearest.encoded
            known = min(max(shared, default=0), len(tokens) - 1)
            encoding = nearest.encoded.encoding if nearest else self._empty_encoding()
            if nearest and known >= max(_REWRITTEN_TOKENS, len(nearest.tokens) - _REWRITTEN_TOKENS):
                del self._entries[place]  # That conversation has gone on.

            padded = np.pad(np.array(tokens, np.int32), (0, self._width - len(tokens)))
            source = jnp.asarray(padded[None])
            for start, count, reach in self._blocks(known, len(tokens)):
                inputs = encoding, source, np.array([start], np.int32), count, reach
                encoding = decoding.apply(self._model, self._variables, "prefill", *inputs)
            self._entries.append(_Entry(tokens, Encoded(source, encoding)))
            return self._entries[-1].encoded

    def _blocks(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Yields each block's start, its size, and how far its attention must reach."""
        while start < end:
            is_large = end - start > LARGE_BLOCK // 2 and self._width >= LARGE_BLOCK
            count = LARGE_BLOCK if is_large else SMALL_BLOCK
            start = min(start, self._width - count)
            # Each reach is another program, which only a large block repays.
            reach = start + count + -(start + count) % LARGE_BLOCK if is_large else self._width
            yield start, count, min(reach, self._width)
            start += count

    def _empty_encoding(self) -> Tree:
        source = jax.ShapeDtypeStruct((1, self._width), np.int32)
        encoded, _ = jax.eval_shape(partial(decoding.encode, self._model), self._variables, source)
        return jax.tree.map(jnp.zeros_like, encoded.encoding)
