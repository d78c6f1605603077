"""Training with frozen weights that no one device can hold, by JAX's automatic sharding.

Each device has a slice of every matrix and some rows of the batch. XLA adds the communication.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS_NAME = "devices"


def along(axis: int | None, devices: Sequence[Any]) -> NamedSharding:
    """Returns the sharding that divides one axis among the devices, or with None, no axis."""
    axes = [] if axis is None else [*[None] * axis, AXIS_NAME]
    return NamedSharding(Mesh(devices, AXIS_NAME), PartitionSpec(*axes))


def weight_sharding(shape: tuple[int, ...], devices: Sequence[Any]) -> NamedSharding:
    """Divides a matrix along its first axis that allows it. Each device has all of a vector."""
    even = (axis for axis, size in enumerate(shape) if size % len(devices) == 0)
    return along(next(even, None) if len(shape) == 2 else None, devices)


def put_in_shards(weights: Any) -> Any:
    devices = jax.local_devices()
    return jax.tree.map(lambda x: jax.device_put(x, weight_sharding(x.shape, devices)), weights)


def devices_of_shards(weights: Any) -> list[Any]:
    """Returns the devices among which some weights are divided, or none if they are whole."""
    shardings = (getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(weights))
    divided = (s for s in shardings if isinstance(s, NamedSharding) and not s.is_fully_replicated)
    return next((list(sharding.mesh.devices.flat) for sharding in divided), [])
