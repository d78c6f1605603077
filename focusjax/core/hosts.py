"""Multi-host training with `jax.distributed`. Each function also works on a single host."""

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
_ADDRESS = re.compile(r"[\w.:%\[\]-]+")  # This is a name or an IP, with any port.


def join(coordinator: str, count: int, index: int) -> None:
    """Joins the cluster that the options or the environment name. It must precede all JAX work."""
    if (coordinator, count, index) == ("", 1, 0):
        if _is_on_a_pod():  # A TPU pod's hosts cannot work apart.
            _initialize()
        elif any(os.getenv(name, "1") != "1" for name in _TASK_COUNTS):
            console.print(f"each task trains alone; to share one run, add --coordinator {AUTO}")
    elif (coordinator, count, index) == (AUTO, 1, 0):
        _initialize()
    elif coordinator.rpartition(":")[2].isdecimal() and 0 <= index < count:
        _initialize(
            coordinator_address=coordinator,
            num_processes=count,
            process_id=index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,  # The default would listen on every interface.
        )
    else:
        raise InputError(
            "give each host the same --coordinator ADDRESS:PORT and --hosts N, "
            f"and its own --host-index from 0 to N-1; or give --coordinator {AUTO} alone"
        )


def _is_on_a_pod() -> bool:
    """Whether this is one host of a TPU pod, and is not confined to its own chips or its CPU."""
    is_confined = os.getenv("TPU_PROCESS_BOUNDS") == "1,1,1" or os.getenv("JAX_PLATFORMS") == "cpu"
    return not is_confined and any(_lists_several_hosts(os.getenv(name, "")) for name in _POD_HOSTS)


def _lists_several_hosts(value: str) -> bool:
    """Whether the value is a list of addresses. Kaggle may put a warning there, with commas."""
    addresses = {part.strip() for part in value.split(",")} - {""}
    return len(addresses) > 1 and all(map(_ADDRESS.fullmatch, addresses))


def _initialize(**cluster: Any) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    try:
        jax.distributed.initialize(**cluster)
    except ValueError as error:
        raise InputError(
            f"found no TPU pod, SLURM step or Open MPI job ({error}); "
            "give --coordinator ADDRESS:PORT, --hosts and --host-index"
        ) from None
    console.quiet = not is_first()
    _gather(0)  # This connects the hosts while they are still in step.


def check_joined() -> None:
    """Refuses a pod without `jax.distributed`, whose hosts could train but not save together."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise InputError(
            f"this is one of {jax.process_count()} hosts; add --coordinator {AUTO} on each, "
            "or in Python call jax.distributed.initialize() first"
        )


def is_first() -> bool:
    """Whether this is the primary host, which logs and writes the run folder."""
    return jax.process_index() == 0


def _gather(number: int) -> list[int]:
    if jax.process_count() == 1:
        return [number]
    return multihost_utils.process_allgather(np.uint32(number)).tolist()


def any_host(condition: bool) -> bool:
    return any(_gather(condition))


def minimum(number: int) -> int:
    return min(_gather(number))


def all_equal(content: bytes) -> bool:
    return len(set(_gather(zlib.crc32(content)))) == 1


@contextmanager
def fail_together() -> Iterator[None]:
    """Makes a block that fails on one host fail on all, so that none is left waiting."""
    try:
        yield
    except BaseException:
        any_host(True)
        raise
    if any_host(False):
        raise TrainingError("another host has stopped; its own output says why")
