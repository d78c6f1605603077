"""A stage's compiled programs, which `train` runs and `bench` times."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Key

from focusjax.core import hosts
from focusjax.core.config import Config
from focusjax.core.devices import OnDevices, device_memory
from focusjax.layers.kernels.forms import for_cpu
from focusjax.models.base import Params, Stage, initial_params, parameter_count
from focusjax.tokens.batches import Batch
from focusjax.training import sparse, step
from focusjax.training.memory import rows_that_fit
from focusjax.training.optimizers import make_optimizer

_FEW_PARAMETERS = 20_000_000  # up to here, optimizing their initializers takes longer than it saves
# Of a device's memory. The rest is for gaps between buffers, and on a CPU for all else that runs.
_USABLE, _USABLE_ON_A_CPU = 0.85, 0.5


class Programs:
    def __init__(self, config: Config, stage: Stage, devices: int | None = None) -> None:
        self._model = stage.model
        self._optimizer = make_optimizer(config.optimizer, stage.learning_rate_scale)
        rows = config.train.micro_batch_size
        spread = partial(
            OnDevices, micro_batch_size=None if rows == "auto" else rows, count=devices
        )
        update = partial(step.update, stage.model, self._optimizer)
        if for_cpu() and sparse.is_exact(stage.model, config.optimizer):
            update = partial(sparse.update_used_rows, update)
        self._averaging = config.optimizer.averaging
        if self._averaging:
            update = partial(step.update_and_average, update, self._averaging)
        self.update = spread(update, donate=True)
        self.validate = spread(partial(step.validate, stage.model))

    def fit_in_memory(self, state: step.State, longest: Batch) -> int:
        """Sets the micro-batch to the most rows of `longest` that fit, and returns that."""
        usable = _USABLE_ON_A_CPU if jax.default_backend() == "cpu" else _USABLE
        budget = hosts.least(int(usable * device_memory()) // 2**10) * 2**10

        def bytes_for(rows: int) -> int:
            return self.update.bytes_needed(rows, state, longest, jax.random.key(0), np.int32(0))

        rows = rows_that_fit(bytes_for, -(-len(longest.target) // self.update.devices), budget)
        self.update.micro_batch_size = self.validate.micro_batch_size = rows
        return rows

    def begin(self, key: Key[Array, ""], inherited: Params) -> step.State:
        """The stage's first state."""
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
    """Take over the weights of the same name, but for NaN. A single decoder goes to each focus."""
    flat = flatten_dict(fresh)
    for name, weights in flatten_dict(inherited).items():
        flat[name] = jnp.where(jnp.isnan(weights), flat[name], weights)
    return unflatten_dict(flat)
