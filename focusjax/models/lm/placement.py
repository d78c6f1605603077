"""Where a backbone's weights go: on one device if it has room, or else in shards on all of them."""

import jax

from focusjax.core.devices import USABLE_MEMORY, device_memory
from focusjax.core.errors import InputError
from focusjax.core.sharding import put_in_shards
from focusjax.models.base import parameter_count
from focusjax.models.lm.backbone import Place
from focusjax.models.lm.config import LMConfig
from focusjax.models.lm.llama import Architecture
from focusjax.models.lm.packing import Format

# In full fine-tuning a weight also has its delta and their sum. Training adds the gradient,
# Adam's two moments and the average. None of these is sharded.
_EXTRA_BYTES_TO_ANSWER = 8
_EXTRA_BYTES_TO_TRAIN = 24
# Weights that take more of a device than this are sharded if they can be, to leave room for work.
_MOST_WITHOUT_SHARDS = 0.5


def placement(config: LMConfig, architecture: Architecture, form: Format, training: bool) -> Place:
    """Returns what puts the weights on the devices, or refuses a backbone that cannot fit."""
    count, memory = parameter_count(architecture.shapes()), device_memory()
    weights = count * form.bytes_per_weight
    extra = count * (_EXTRA_BYTES_TO_TRAIN if training else _EXTRA_BYTES_TO_ANSWER)
    extra = extra if config.tune == "all" else 0
    is_large = weights + extra > _MOST_WITHOUT_SHARDS * memory
    shards = jax.local_device_count() if is_large and jax.process_count() == 1 else 1
    if (needed := weights / shards + extra) > USABLE_MEMORY * memory:
        raise InputError(
            f"the weights of {config.backbone} need {needed / 1e9:.1f} GB, and the device has "
            f"{memory / 1e9:.1f} GB, of which they may take {USABLE_MEMORY:.0%}; choose a smaller "
            "model.backbone, or use model.precision=bfloat16 and model.tune=adapters"
        )
    return put_in_shards if shards > 1 else jax.device_put
