"""A stage's compiled init, train and validation steps, and the search for a micro-batch size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Key

from focusjax.core import hosts
from focusjax.core.config import Config
from focusjax.core.devices import (
    USABLE_MEMORY,
    DataParallel,
    bytes_needed,
    device_memory,
    replicate,
)
from focusjax.core.errors import TrainingError, is_out_of_memory
from focusjax.core.sharding import devices_of_shards
from focusjax.layers.kernels.forms import for_cpu
from focusjax.models.base import Params, Stage, initial_params, parameter_count
from focusjax.tokens.batches import Batch
from focusjax.training import sparse, step
from focusjax.training.lower_layers import LowerLayers
from focusjax.training.optimizers import make_optimizer

# Up to this size, optimizing the initializers takes longer than it saves.
_FEW_PARAMETERS = 20_000_000
# A CPU's memory must also hold all else that runs on the machine.
_USABLE_ON_A_CPU = 0.5


class Programs:
    def __init__(
        self,
        config: Config,
        stage: Stage,
        devices: int | None = None,
        backbone: Params | None = None,
    ) -> None:
        self._model = stage.model
        self._optimizer = make_optimizer(config.optimizer, stage.learning_rate_scale)
        rows = config.train.micro_batch_size
        if backbone and not devices_of_shards(backbone):
            backbone = replicate(backbone, devices)
        self._lower_layers = None
        # With several devices, each runs the lower layers for its own rows, within the update.
        is_frozen = getattr(config.model, "tune", None) == "adapters"
        if backbone and is_frozen and (devices or jax.device_count()) == 1:
            self._lower_layers = LowerLayers(stage.model, backbone)
        parallelize = partial(
            DataParallel,
            micro_batch_size=None if rows == "auto" else rows,
            count=devices,
            frozen=[backbone] if backbone else [],
        )
        update = partial(step.update, stage.model, self._optimizer)
        if for_cpu() and sparse.is_exact(stage.model, config.optimizer):
            update = partial(sparse.update_used_rows, update)
        self._averaging = config.optimizer.averaging
        if self._averaging:
            update = partial(step.update_and_average, update, self._averaging)
        self.update = parallelize(update, donate=True)
        self.validate = parallelize(partial(step.validate, stage.model))

    def prepare(self, batch: Batch, comes_again: bool = False) -> Batch:
        """Does the part of a step that no trained weight affects."""
        return self._lower_layers.add_states(batch, comes_again) if self._lower_layers else batch

    def fit_in_memory(self, state: step.State, longest: Batch) -> int:
        """Sets the micro-batch to the most rows of `longest` that fit, and returns that."""
        usable = _USABLE_ON_A_CPU if jax.default_backend() == "cpu" else USABLE_MEMORY
        budget = hosts.minimum(int(usable * device_memory()) // 2**10) * 2**10

        inputs = state, self.prepare(longest), jax.random.key(0), np.int32(0)

        def bytes_for(rows: int) -> int:
            return bytes_needed(self.update.lower(rows, *inputs).compile())

        rows = rows_that_fit(bytes_for, -(-len(longest.target) // self.update.devices), budget)
        self.update.micro_batch_size = self.validate.micro_batch_size = rows
        return rows

    def begin(self, key: Key[Array, ""], inherited: Params) -> step.State:
        """Initializes the stage's state, with the `inherited` weights in place of random ones."""
        lowered = jax.jit(self._begin).lower(key, inherited)
        small = parameter_count(lowered.out_info.params) < _FEW_PARAMETERS
        options: Any = {"xla_backend_optimization_level": 0} if small and for_cpu() else None
        return lowered.compile(options)(key, inherited)

    def state_shapes(self) -> step.State:
        return jax.eval_shape(self._begin, jax.random.key(0), {})

    def _begin(self, key: Key[Array, ""], inherited: Params) -> step.State:
        params = inherit(initial_params(self._model, key), inherited)
        return step.State(params, self._optimizer.init(params), params if self._averaging else None)


def inherit(fresh: Params, inherited: Params) -> Params:
    """Takes over the weights of the same name, except NaN. A single decoder goes to each focus."""
    flat = flatten_dict(fresh)
    for name, weights in flatten_dict(inherited).items():
        flat[name] = jnp.where(jnp.isnan(weights), flat[name], weights)
    return unflatten_dict(flat)


def rows_that_fit(bytes_for: Callable[[int], int], device_batch_size: int, budget: int) -> int:
    """Returns the largest even part of a device's batch whose update fits in `budget` bytes.

    Each call of `bytes_for` compiles, so it extrapolates instead of bisecting.
    """
    rows = device_batch_size
    previous = None
    while True:
        try:
            needed = bytes_for(rows)
        except (RuntimeError, ValueError) as error:  # A compiler may refuse what cannot fit.
            if not is_out_of_memory(error):
                raise
            needed = None
        if needed is not None and needed <= budget:
            return rows
        if rows == 1:
            raise TrainingError(
                f"one example does not fit in the {budget / 1e9:.1f} GB that the device can spare; "
                "lower data.max_source_length, data.vocab_size or the model's sizes"
            )
        guess = rows * budget // needed if needed else rows // 2
        # Two sizes separate the fixed cost from the cost per row.
        if needed and previous and previous[1] > needed:
            bytes_per_row = (previous[1] - needed) / (previous[0] - rows)
            guess = int(rows - (needed - budget) / bytes_per_row)
        previous = (rows, needed) if needed else None
        parts = -(-device_batch_size // max(1, min(guess, rows - 1)))
        rows = -(-device_batch_size // parts)  # This makes the parts as even as `split_batch` does.
