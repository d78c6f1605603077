"""Several hosts that train one run. Each function also holds for a single one."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

from focusjax.console import console
from focusjax.errors import InputError, TrainingError


def join(coordinator: str, count: int, index: int) -> None:
    """Host 0 listens at `coordinator` alone, not on every interface."""
    if not coordinator.rpartition(":")[2].isdecimal() or not 0 <= index < count:
        raise InputError(
            "give each host the same --coordinator ADDRESS:PORT and --hosts N, "
            "and its own --host-index from 0 to N-1"
        )
    jax.config.update("jax_enable_preemption_service", False)  # it would take over SIGTERM
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )
    console.quiet = not is_first()
    wait()  # connects them while they are still in step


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
