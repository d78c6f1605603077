"""`focusjax bench` times a preset on this machine, and reports compilation separately."""

import math
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax

from focusjax.core.config import Config
from focusjax.core.console import console, counted
from focusjax.core.devices import device_memory, matmul_precision
from focusjax.core.errors import InputError, TrainingError, is_out_of_memory
from focusjax.training.workload import (
    Task,
    Workload,
    flops_per_example,
    sequential_steps,
    square_matmul,
)

_ROUND_S = 0.5  # A round queues this much work before it waits, as the training loop does.
_ROUNDS = 7
_LIMIT_S = 30.0  # A slow task gets fewer rounds.
_TRACED_CALLS = 3
_MATMUL_SIZES = (1024, 2048, 4096, 8192)
_SLOW_MATMUL_S = 0.05  # Beyond this, a larger matmul would be no faster.

Figures = dict[str, Any]


class Timing(NamedTuple):
    seconds: float  # This is one call's time in the median round.
    compile_s: float  # The first call took this much longer.


def seconds_per_call(task: Task, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = task()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls


def calls_per_round(seconds: float) -> int:
    return math.ceil(_ROUND_S / seconds)


def measure(task: Task) -> Timing:
    first = seconds_per_call(task)
    deadline = time.perf_counter() + _LIMIT_S
    rounds = [seconds_per_call(task)]
    while len(rounds) < _ROUNDS and time.perf_counter() < deadline:
        rounds.append(seconds_per_call(task, calls_per_round(rounds[-1])))
    seconds = statistics.median(rounds)
    return Timing(seconds, max(first - seconds, 0.0))


def trace(task: Task, folder: Path) -> None:
    with jax.profiler.trace(folder):
        seconds_per_call(task, _TRACED_CALLS)


def peak_matmul_flops(precision: Any) -> float:
    """Returns one device's peak FLOP/s on large square matmuls."""
    best = 0.0
    for side in _MATMUL_SIZES:
        seconds_per_call(task := square_matmul(side, precision))
        calls = calls_per_round(seconds_per_call(task))
        seconds = min(seconds_per_call(task, calls) for _ in range(3))
        best = max(best, 2 * side**3 / seconds)
        if seconds > _SLOW_MATMUL_S:
            break
    return best


def bench(
    config: Config,
    devices: Sequence[int] = (),
    batch_sizes: Sequence[int] = (),
    profile: Path | None = None,
    source_length: int | None = None,
    target_length: int | None = None,
) -> Figures:
    """Times training and decoding on each number of devices, at each batch size.

    The defaults are all devices and the config's size. The headline figures are for the most
    devices, at the fastest size.
    """
    counts = sorted(set(devices)) or [jax.local_device_count()]
    if counts[-1] > jax.local_device_count():
        raise InputError(
            f"--devices asks for {counts[-1]}, but JAX finds {jax.local_device_count()}"
        )
    workload = Workload.of(config, source_length, target_length)
    sweep = {f"-batch-{n}": workload.with_batch_size(n) for n in batch_sizes} or {"": workload}
    flops = flops_per_example(workload)
    peak_flops = peak_matmul_flops(matmul_precision(config.model.precision))
    on_cpu = jax.default_backend() == "cpu"  # There all devices share the same cores.
    steps = {stage.name: sequential_steps(workload, stage) for stage in workload.stages}

    training, decoding = list[Figures](), list[Figures]()
    for count, stage, (suffix, sized) in product(counts, workload.stages, sweep.items()):
        console.print(f"timing stage {stage.name} on {counted(count, 'device')}")
        task = partial(sized.training, stage, count)
        name = f"{stage.name}-{count}{suffix}"
        if row := _time(task, sized.config.train.batch_size, profile and profile / name):
            share = flops * row["examples_per_s"] / (peak_flops if on_cpu else peak_flops * count)
            labels = {"stage": stage.name, "devices": count, "sequential_steps": steps[stage.name]}
            training.append(labels | row | {"share": share})
    for suffix, sized in sweep.items():
        console.print("timing the search")
        traces = profile and profile / f"search{suffix}"
        decoding += filter(None, [_time(sized.decoding, sized.config.decode.batch_size, traces)])

    stages = [
        _fastest([r for r in training if (r["stage"], r["devices"]) == (stage.name, counts[-1])])
        for stage in workload.stages
    ]
    search = _fastest(decoding)
    return {
        "train_examples_per_s": stages[-1]["examples_per_s"],
        "decode_examples_per_s": search["examples_per_s"],
        "compile_s": sum(row["compile_s"] for row in (*stages, search)),
        "batch_size": stages[-1]["batch_size"],
        "decode_batch_size": search["batch_size"],
        "precision": matmul_precision(config.model.precision),
        "source_length": workload.source_length,
        "target_length": workload.target_length,
        "vocab_size": workload.sizes.vocabulary,
        "product_gflops": peak_flops / 1e9,
        "product_share": stages[-1]["share"],
        "device_kind": jax.local_devices()[0].device_kind,
        "device_count": counts[-1],
        **_memory(),
        "training": training,
        "decoding": search,
        "decoding_by_size": decoding,
    }


def _fastest(rows: list[Figures]) -> Figures:
    if not rows:
        raise TrainingError("no batch fits in the device's memory; lower --batch-sizes")
    return max(rows, key=itemgetter("examples_per_s"))


def _time(make: Callable[[], Task], examples: int, traces: Path | None) -> Figures | None:
    """Returns None for a batch that does not fit, so that the rest of a sweep goes on."""
    try:
        seconds, compile_s = measure(task := make())
    except (MemoryError, RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        console.print(f"a batch of {examples:,} does not fit in the device's memory")
        return None
    if traces:  # This comes after the timing, since profiling slows a step.
        trace(task, traces)
    timing = {"examples_per_s": examples / seconds, "ms": 1000 * seconds, "compile_s": compile_s}
    return {"batch_size": examples} | timing


def peak_host_memory_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _memory() -> Figures:
    """Returns the peak memory. On a CPU, the device's peak is the host's."""
    peak = peak_host_memory_mb()
    device = jax.local_devices()[0].memory_stats() or {}
    return {
        "peak_memory_mb": peak,
        "device_memory_mb": device_memory() / 1e6,
        "peak_device_memory_mb": device.get("peak_bytes_in_use", peak * 1e6) / 1e6,
    }
