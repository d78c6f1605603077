"""Data parallelism for a training step or a search. No other file uses `pmap`."""

import ctypes
import os
import platform
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from focusjax.core.sharding import AXIS_NAME, along, devices_of_shards

Batch = Any  # This is a pytree of arrays whose first axis is the batch.

USABLE_MEMORY = 0.85  # The rest of a device's memory goes to the gaps between buffers.

_CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")
_AMPERE = 8  # NVIDIA GPUs have bfloat16 and TF32 from this compute capability on.


def describe_devices() -> str:
    kinds = Counter(device.device_kind for device in jax.devices())
    listed = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    if jax.process_count() > 1:
        listed += f" on {jax.process_count()} hosts"
    return f"{listed} (JAX {jax.__version__}, {jax.default_backend()} backend)"


def device_memory() -> int:
    """Returns one device's memory in bytes. CPU devices share that of the host."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        host = min(host, int(_CGROUP_MEMORY_LIMIT.read_text()))
    return host // jax.local_device_count()


def release_free_memory() -> None:
    """Gives freed memory back to the system, on a CPU.

    A backbone's update takes gigabytes in one block, which glibc keeps for the next. Compiling or
    saving can fragment that block, and the next update would then allocate a second.
    """
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _cpu_flags() -> set[str]:
    path = Path("/proc/cpuinfo")
    return set(path.read_text().split()) if path.exists() else set()


def has_fast_bfloat16() -> bool:
    """Tells whether the device has instructions for it. Such a CPU has those for int8 too."""
    if jax.default_backend() == "cpu":
        return not _cpu_flags().isdisjoint({"avx512_bf16", "amx_bf16"})
    return not is_older_gpu()


def has_amx() -> bool:
    return "amx_bf16" in _cpu_flags()


def matmul_precision(name: str) -> Any:
    """Returns the precision in which `model.precision` has this device multiply trained weights.

    On a CPU, only a frozen backbone gains from a lower one, and its weights carry their own type.
    """
    if name not in ("auto", "int8"):
        return name
    return "bfloat16" if jax.default_backend() != "cpu" and has_fast_bfloat16() else "float32"


def is_older_gpu() -> bool:
    """Whether the GPU, like a T4 or a V100, only emulates bfloat16 and has no TF32."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return major.isdecimal() and int(major) < _AMPERE


def _row_count(batch: Batch) -> int:
    return len(jax.tree.leaves(batch)[0])


def split_batch(batch: Batch, devices: int, micro_batch_size: int | None) -> Batch:
    """Reshapes [batch, ...] to [device, micro-batch, row, ...], with rows of padding as needed."""
    per_device = -(-_row_count(batch) // devices)
    micro_batches = -(-per_device // (micro_batch_size or per_device))
    rows = -(-per_device // micro_batches)

    def split(array: np.ndarray) -> np.ndarray:
        if missing := devices * micro_batches * rows - len(array):
            array = np.concatenate([array, np.zeros((missing, *array.shape[1:]), array.dtype)])
        return array.reshape(devices, micro_batches, rows, *array.shape[1:])

    return jax.tree.map(split, batch)


def replicate(state: Any, count: int | None = None) -> Any:
    """Copies a state to `count` devices, with the sharding in which a step returns it.

    With any other sharding, the second update would compile again.
    """
    devices = jax.local_devices()[:count]
    if len(devices) == 1:
        return jax.device_put(state, devices[0])
    return jax.device_put(state, along(None, devices))


class DataParallel:
    """Compiles `step(axis_name, state, micro_batches, *args)` to take `(state, batch, *args)`.

    It runs on the first `count` local devices, or on all devices of all hosts, each of which brings
    its shard of the batch. The state is replicated and keeps its ordinary shapes, so no other file
    sees a device axis. With frozen weights in shards, it is one `jit` over all devices instead.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        micro_batch_size: int | None,
        donate: bool = False,
        count: int | None = None,
        frozen: Sequence[Any] = (),
    ) -> None:
        """Passes `frozen` after `args` in every call, as a closure would be compiled in."""
        self.micro_batch_size = micro_batch_size
        self._frozen = frozen
        self._shapes = set[str]()
        self._holders = devices_of_shards(frozen)
        self.devices = len(self._holders) or count or jax.local_device_count()
        self._is_mapped = not self._holders and (count or jax.device_count()) > 1

        def on_device(axis_name: str | None, state: Any, micro_batches: Batch, args: Any) -> Any:
            return step(axis_name, state, micro_batches, *args)

        donated = (0,) if donate else ()
        self._compiled: Any
        if self._is_mapped:
            mapped = partial(on_device, AXIS_NAME)
            axes: Any = (None, 0, None)
            self._compiled = jax.pmap(
                mapped, AXIS_NAME, in_axes=axes, out_axes=None, donate_argnums=donated
            )
        else:
            whole = along(None, self._holders) if self._holders else None
            by_row = along(1, self._holders) if self._holders else None
            self._compiled = jax.jit(
                partial(on_device, None),
                in_shardings=(whole, by_row, None),
                out_shardings=whole,
                donate_argnums=donated,
            )

    def __call__(self, state: Any, batch: Batch, *args: Any) -> Any:
        shards = self._shard(batch, self.micro_batch_size)
        if self._frozen and (shape := str(jax.tree.map(np.shape, shards))) not in self._shapes:
            self._shapes.add(shape)
            release_free_memory()
        result = self._compiled(state, shards, (*args, *self._frozen))
        # A queued call already holds its working memory, which is gigabytes with a backbone.
        blocks = self._frozen and jax.default_backend() == "cpu"
        return jax.block_until_ready(result) if blocks else result

    def lower(self, rows: int | None, state: Any, batch: Batch, *args: Any) -> jax.stages.Lowered:
        """Lowers the step with micro-batches of `rows` on each device."""
        return self._compiled.lower(state, self._shard(batch, rows), (*args, *self._frozen))

    def _shard(self, batch: Batch, rows: int | None) -> Batch:
        shards = split_batch(batch, self.devices, rows)
        if self._is_mapped:
            return shards
        return jax.tree.map(
            lambda x: x.swapaxes(0, 1).reshape(x.shape[1], -1, *x.shape[3:]), shards
        )


def bytes_needed(program: jax.stages.Compiled) -> int:
    """Returns XLA's estimate of the memory that a program takes on one device."""
    stats: Any = program.memory_analysis()
    buffers = stats.argument_size_in_bytes + stats.output_size_in_bytes
    return buffers - stats.alias_size_in_bytes + stats.temp_size_in_bytes


def take(batch: Batch, rows: Any) -> Batch:
    return jax.tree.map(lambda array: array[rows], batch)


def batched_map(function: Callable[[Any, Batch], Batch]) -> Callable[[Any, Batch, int], Batch]:
    """Compiles `function(shared, rows)` to take any number of rows, `batch_size` at a time.

    Each batch is sharded over the local devices. The results come back on the host.
    """
    devices = jax.local_devices()
    axes: Any = (None, 0)
    jitted, mapped = jax.jit(function), jax.pmap(function, in_axes=axes, devices=devices)

    def run_once(shared: Any, rows: Batch) -> Batch:
        if len(devices) == 1:
            return jax.device_get(jitted(shared, rows))
        shards = jax.tree.map(lambda x: np.stack(np.split(x, len(devices))), rows)
        return jax.tree.map(np.concatenate, jax.device_get(mapped(shared, shards)))

    def run(shared: Any, rows: Batch, batch_size: int) -> Batch:
        count = _row_count(rows)
        batch_size += -batch_size % len(devices)
        # The last row is repeated to fill the last batch.
        indices = np.minimum(np.arange(count + -count % batch_size), count - 1)
        parts = [run_once(shared, take(rows, batch)) for batch in indices.reshape(-1, batch_size)]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *parts)

    return run
