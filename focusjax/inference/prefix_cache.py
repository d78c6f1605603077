"""The KV caches of the latest inputs, so that one more turn costs only its own tokens.

They stay on the device. None changes once it is handed out, so searches can share them.
"""

import threading
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from rapidfuzz.distance import Prefix

from focusjax.inference import decoding
from focusjax.inference.decoding import Encoded
from focusjax.models.base import Model, Tree, Variables

PREFILL_CHUNK = 32  # One call reads this many tokens.
_KEPT_INPUTS = 4


class _Entry(NamedTuple):
    tokens: list[int]
    encoded: Encoded


class PrefixCache:
    def __init__(self, model: Model, variables: Variables, longest: int) -> None:
        self._model = model
        self._variables = variables
        self._width = longest + -longest % PREFILL_CHUNK
        self._entries = deque[_Entry](maxlen=_KEPT_INPUTS)
        self._lock = threading.Lock()
        source = np.zeros((1, self._width), np.int32)
        self._shapes = jax.eval_shape(partial(decoding.encode, model), variables, source)[
            0
        ].encoding

    def prefill(self, tokens: Sequence[int]) -> Encoded:
        """Encodes one input as a batch of one, and reads only what no cached input begins with."""
        tokens = list(tokens)
        with self._lock:
            shared = [Prefix.similarity(entry.tokens, tokens) for entry in self._entries]
            nearest = self._entries[place := int(np.argmax(shared))] if shared else None
            if nearest and nearest.tokens == tokens:
                return nearest.encoded
            known = min(max(shared, default=0), len(tokens) - 1)
            known -= known % PREFILL_CHUNK
            if nearest and known:
                encoding = jax.tree.map(jnp.copy, nearest.encoded.encoding)
                if shared[place] >= len(nearest.tokens) - PREFILL_CHUNK:
                    del self._entries[place]  # That conversation has gone on.
            else:
                encoding = jax.tree.map(jnp.zeros_like, self._shapes)

            source = jnp.asarray(
                np.pad(np.array([tokens]), ((0, 0), (0, self._width - len(tokens))))
            )
            for start in range(known, len(tokens), PREFILL_CHUNK):
                starts = np.array([start], np.int32)
                encoding = _prefill_chunk(self._model, self._variables, encoding, source, starts)
            self._entries.append(_Entry(tokens, Encoded(source, encoding)))
            return self._entries[-1].encoded


@partial(jax.jit, static_argnames="model", donate_argnames="encoding")
def _prefill_chunk(
    model: Model,
    variables: Variables,
    encoding: Tree,
    source: Int[Array, "batch source"],
    starts: Int[Array, " batch"],
) -> Tree:
    return decoding.apply(model, variables, "prefill", encoding, source, starts, PREFILL_CHUNK)
