"""Spreads a step or a search over devices. The only file that knows pmap."""

import ctypes
import os
import platform
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Batch = Any  # a nest of arrays whose first axis is the row

USABLE_MEMORY = 0.85  # The rest of a device's memory goes to the gaps between buffers.

_AXIS = "devices"
_CONTAINERS_LIMIT = Path("/sys/fs/cgroup/memory.max")
_FIRST_WITH_BFLOAT16 = 8  # NVIDIA's compute capability, which also brought TF32


def describe_devices() -> str:
    kinds = Counter(device.device_kind for device in jax.devices())
    listed = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    if jax.process_count() > 1:
        listed += f" on {jax.process_count()} hosts"
    return f"{listed} (JAX {jax.__version__}, {jax.default_backend()} backend)"


def device_memory() -> int:
    """In bytes, of one device. CPU devices share the host's."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        host = min(host, int(_CONTAINERS_LIMIT.read_text()))
    return host // jax.local_device_count()


def release_free_memory() -> None:
    """On a CPU, a backbone's update takes gigabytes in one block, which glibc keeps for the next.

    Compiling or saving can chip that block. The next update then takes another, beside it.
    """
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def is_older_gpu() -> bool:
    """Such as a T4 or a V100, which only imitate bfloat16 and have no TF32."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return major.isdecimal() and int(major) < _FIRST_WITH_BFLOAT16


def _row_count(batch: Batch) -> int:
    return len(jax.tree.leaves(batch)[0])


def split_batch(batch: Batch, devices: int, micro_batch_size: int | None) -> Batch:
    """[batch, ...] becomes [device, micro-batch, row, ...], filled up with rows of padding."""
    share = -(-_row_count(batch) // devices)
    parts = -(-share // (micro_batch_size or share))
    rows = -(-share // parts)

    def split(array: np.ndarray) -> np.ndarray:
        if missing := devices * parts * rows - len(array):
            array = np.concatenate([array, np.zeros((missing, *array.shape[1:]), array.dtype)])
        return array.reshape(devices, parts, rows, *array.shape[1:])

    return jax.tree.map(split, batch)


def replicate(state: Any, count: int | None = None) -> Any:
    """Placed as a step returns it. Otherwise the second update would compile again."""
    devices = jax.local_devices()[:count]
    if len(devices) == 1:
        return jax.device_put(state, devices[0])
    return jax.device_put(state, NamedSharding(Mesh(devices, _AXIS), PartitionSpec()))


class OnDevices:
    """`step(axis_name, state, micro_batches, *rest)`, compiled to take `(state, batch, *rest)`.

    It runs on the first `count` local devices, or on all of all hosts, each of which brings its
    share of the batch. The state keeps its ordinary shapes, so no other file sees a device axis.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        micro_batch_size: int | None,
        donate: bool = False,
        count: int | None = None,
        last: Sequence[Any] = (),
    ) -> None:
        """`last` follows `rest` in every call. Closed over, it would be compiled in."""
        self.micro_batch_size, self._last, self._shapes = micro_batch_size, last, set[str]()
        self.devices = count or jax.local_device_count()
        self._alone = (count or jax.device_count()) == 1

        def on_device(axis_name: str | None, state: Any, micro_batches: Batch, rest: Any) -> Any:
            return step(axis_name, state, micro_batches, *rest)

        donated = (0,) if donate else ()
        self._compiled: Any
        if self._alone:
            self._compiled = jax.jit(partial(on_device, None), donate_argnums=donated)
        else:
            mapped = partial(on_device, _AXIS)
            axes: Any = (None, 0, None)
            self._compiled = jax.pmap(
                mapped, _AXIS, in_axes=axes, out_axes=None, donate_argnums=donated
            )

    def __call__(self, state: Any, batch: Batch, *rest: Any) -> Any:
        shares = self._shares(batch, self.micro_batch_size)
        if self._last and (shape := str(jax.tree.map(np.shape, shares))) not in self._shapes:
            self._shapes.add(shape)
            release_free_memory()
        result = self._compiled(state, shares, (*rest, *self._last))
        # A call that waits its turn already holds its working memory: gigabytes, with a backbone.
        waits = self._last and jax.default_backend() == "cpu"
        return jax.block_until_ready(result) if waits else result

    def bytes_needed(self, rows: int, state: Any, batch: Batch, *rest: Any) -> int:
        """On one device, with micro-batches of `rows`, by the compiler's own count."""
        use = self._compiled.lower(state, self._shares(batch, rows), (*rest, *self._last)).compile()
        use = use.memory_analysis()
        held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
        return held + use.temp_size_in_bytes

    def _shares(self, batch: Batch, rows: int | None) -> Batch:
        shares = split_batch(batch, self.devices, rows)
        return jax.tree.map(lambda x: x[0], shares) if self._alone else shares


def take(batch: Batch, rows: Any) -> Batch:
    return jax.tree.map(lambda array: array[rows], batch)


def by_rows(function: Callable[[Any, Batch], Batch]) -> Callable[[Any, Batch, int], Batch]:
    """Compiles `function(shared, rows)` to take any number of rows, `batch_size` at a time.

    Each local device takes a share of those. The results come back on the host.
    """
    devices = jax.local_devices()
    axes: Any = (None, 0)
    single, mapped = jax.jit(function), jax.pmap(function, in_axes=axes, devices=devices)

    def run_once(shared: Any, rows: Batch) -> Batch:
        if len(devices) == 1:
            return jax.device_get(single(shared, rows))
        shares = jax.tree.map(lambda x: np.stack(np.split(x, len(devices))), rows)
        return jax.tree.map(np.concatenate, jax.device_get(mapped(shared, shares)))

    def run(shared: Any, rows: Batch, batch_size: int) -> Batch:
        count, batch_size = _row_count(rows), batch_size + -batch_size % len(devices)
        places = np.minimum(np.arange(count + -count % batch_size), count - 1).reshape(
            -1, batch_size
        )
        parts = [run_once(shared, take(rows, own)) for own in places]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *parts)

    return run
