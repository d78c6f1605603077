"""A causal model's readings of the latest inputs, so that one more turn costs only its own tokens.

Tokens are read in pieces that always begin at the same places. An answer therefore has the same
bits whatever was asked before it.
"""

from collections import deque
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from focusjax.core.console import track
from focusjax.inference import decoding
from focusjax.inference.decoding import Encoded
from focusjax.models.base import Model, Params
from focusjax.tokens.batches import Pairs
from focusjax.tokens.vocabulary import PAD

_PIECE = 32  # tokens
_KEPT = 4  # inputs

ByFocus = Float[np.ndarray, "replies focus"]


class Histories:
    def __init__(self, model: Model, params: Params, longest: int) -> None:
        self._model, self._params = model, params
        self._width = longest + -longest % _PIECE
        self._kept = deque[Encoded](maxlen=_KEPT)
        source = np.zeros((1, self._width), np.int32)
        self._blank = jax.eval_shape(partial(decoding.encode, model), params, source)[0].encoding

    def encode(
        self, sources: Int[np.ndarray, "rows source"]
    ) -> tuple[Encoded, Float[np.ndarray, "rows focus"]]:
        """As `decoding.encode` does, on the host."""
        rows = []
        for source in sources:
            encoded = self._read(source)
            log_ranks = decoding.rank(self._model, self._params, encoded)
            encoding = self._model.narrowed(jax.device_get(encoded.encoding), len(source))
            # Copied now, since the next input may be read into the same memory.
            rows.append(
                jax.tree.map(
                    np.array, (encoded._replace(source=source[None], encoding=encoding), log_ranks)
                )
            )
        return jax.tree.map(lambda *parts: np.concatenate(parts), *rows) if rows[1:] else rows[0]

    def score(self, pairs: Pairs, key: Key[Array, ""]) -> tuple[ByFocus, ByFocus]:
        """log p(reply | history, focus) and log p(focus | history)."""
        given, ranks = np.zeros((2, len(pairs), self._model.traits.focuses or 1))
        for row in track(range(len(pairs)), "scoring"):
            length = int(pairs.target.lengths_at(np.array([row]))[0])
            width = max(_PIECE // 2, 1 << (length - 1).bit_length())
            source, target, *_ = pairs.batch(np.array([row]), 1, (self._width, width))
            encoded = self._read(np.asarray(source[0]))
            log_ranks = decoding.rank(self._model, self._params, encoded)
            focuses = jnp.arange(log_ranks.shape[1])[None]
            inputs = encoded._replace(focuses=focuses), 0, key, target, focuses.size
            given_focus, _ = decoding.score_replies(self._model, self._params, *inputs)
            given[row], ranks[row] = np.ravel(given_focus), np.ravel(log_ranks)
        return given, ranks

    def _read(self, tokens: Int[np.ndarray, " source"]) -> Encoded:
        source: Any = np.pad(tokens, (0, self._width - len(tokens)))[None]
        length = int((source != PAD).sum())
        shared = [int(np.cumprod(own.source == source).sum()) for own in self._kept]
        known = min(max(shared, default=0), length - 1)
        known -= known % _PIECE
        if not known:
            encoding = jax.tree.map(jnp.zeros_like, self._blank)
        else:
            nearest = self._kept[place := int(np.argmax(shared))]
            encoding = nearest.encoding
            if shared[place] >= (nearest.source != PAD).sum() - _PIECE:  # it has gone on
                del self._kept[place]
            else:  # another conversation, which only begins alike
                encoding = jax.tree.map(jnp.copy, encoding)
        for first in range(known, length, _PIECE):
            encoding = decoding.read_on(self._model, self._params, encoding, source, first, _PIECE)
        self._kept.append(Encoded(source, encoding))
        return self._kept[-1]
