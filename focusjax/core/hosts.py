"""Several hosts that train one run. Each function also holds for a single one."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from focusjax.core.console import console
from focusjax.core.errors import InputError, TrainingError

AUTO = "auto"

_TASK_COUNTS = "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"
_POD_HOSTS = "TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES"
_ADDRESS = re.compile(r"[\w.:%\[\]-]+")  # A host's name or IP address, with or without a port.


def join(coordinator: str, count: int, index: int) -> None:
    """As the command line asks, or else as the environment says. It must precede all JAX work."""
    if (coordinator, count, index) == ("", 1, 0):
        if _is_on_a_pod():  # whose hosts cannot work apart
            _initialize()
        elif any(os.getenv(name, "1") != "1" for name in _TASK_COUNTS):  # which can
            console.print(f"each task trains alone; to share one run, add --coordinator {AUTO}")
    elif (coordinator, count, index) == (AUTO, 1, 0):
        _initialize()
    elif coordinator.rpartition(":")[2].isdecimal() and 0 <= index < count:
        _initialize(
            coordinator_address=coordinator,
            num_processes=count,
            process_id=index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,  # not every interface
        )
    else:
        raise InputError(
            "give each host the same --coordinator ADDRESS:PORT and --hosts N, "
            f"and its own --host-index from 0 to N-1; or give --coordinator {AUTO} alone"
        )


def _is_on_a_pod() -> bool:
    """Unless each host is told to keep to its own chips, or to its CPU."""
    apart = os.getenv("TPU_PROCESS_BOUNDS") == "1,1,1" or os.getenv("JAX_PLATFORMS") == "cpu"
    return not apart and any(_lists_several_hosts(os.getenv(name, "")) for name in _POD_HOSTS)


def _lists_several_hosts(value: str) -> bool:
    """Kaggle may leave a warning in its place, which has commas too."""
    addresses = {part.strip() for part in value.split(",")} - {""}
    return len(addresses) > 1 and all(map(_ADDRESS.fullmatch, addresses))


def _initialize(**cluster: Any) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # it would take over SIGTERM
    try:
        jax.distributed.initialize(**cluster)
    except ValueError as error:
        raise InputError(
            f"found no TPU pod, SLURM step or Open MPI job ({error}); "
            "give --coordinator ADDRESS:PORT, --hosts and --host-index"
        ) from None
    console.quiet = not is_first()
    wait()  # connects them while they are still in step


def check_joined() -> None:
    """A pod's hosts find each other's chips by themselves, but cannot save together unjoined."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise InputError(
            f"this is one of {jax.process_count()} hosts; add --coordinator {AUTO} on each, "
            "or in Python call jax.distributed.initialize() first"
        )


def is_first() -> bool:
    """The host that logs, and keeps the run folder."""
    return jax.process_index() == 0


def _gather(number: int) -> list[int]:
    if jax.process_count() == 1:
        return [number]
    return multihost_utils.process_allgather(np.uint32(number)).tolist()


def wait() -> None:
    _gather(0)


def on_any(condition: bool) -> bool:
    return any(_gather(condition))


def least(number: int) -> int:
    return min(_gather(number))


def agree(content: bytes) -> bool:
    return len(set(_gather(zlib.crc32(content)))) == 1


@contextmanager
def together() -> Iterator[None]:
    """A block that fails on one host fails on all, so that none is left waiting."""
    try:
        yield
    except BaseException:
        on_any(True)
        raise
    if on_any(False):
        raise TrainingError("another host has stopped; its own output says why")
