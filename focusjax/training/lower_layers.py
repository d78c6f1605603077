"""Runs a backbone's frozen lower layers ahead of an update, and once for a row that comes again."""

import jax
import numpy as np
from jaxtyping import Float, Int

from focusjax.core.devices import matmul_precision
from focusjax.layers.kernels.products import precision
from focusjax.models.base import Model, Params, Variables, initial_params
from focusjax.tokens.batches import Batch

MOST_BYTES = 1_000_000_000  # The host keeps this much. Further rows are computed every time.


class LowerLayers:
    def __init__(self, model: Model, backbone: Variables) -> None:
        self._model = model
        # The lower layers read no trained weight, so any will do.
        shapes = jax.eval_shape(lambda: initial_params(model, jax.random.key(0)))
        params: Params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        self._variables = {"params": params, **backbone}
        self._kept: dict[bytes, np.ndarray] = {}
        self._bytes_kept = 0

    def add_states(self, batch: Batch, comes_again: bool) -> Batch:
        states = np.stack([self._states(row, comes_again) for row in np.asarray(batch.source)])
        return batch._replace(lower_states=states)  # type: ignore[arg-type]

    def _states(
        self, row: Int[np.ndarray, " source"], comes_again: bool
    ) -> Float[np.ndarray, "1 source hidden"]:
        if (states := self._kept.get(row.tobytes())) is not None:
            return states
        with precision(matmul_precision(self._model.config.precision)):
            computed = self._model.apply(self._variables, row[None], method="lower_states")
        states = np.asarray(computed)[0]
        if comes_again and self._bytes_kept + states.nbytes <= MOST_BYTES:
            self._kept[row.tobytes()] = states
            self._bytes_kept += states.nbytes
        return states
