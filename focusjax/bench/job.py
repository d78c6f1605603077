"""`focusjax bench`: measure a preset on this machine."""

import os
import resource
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from focusjax.bench.arithmetic import flops_an_example, product_rate
from focusjax.bench.timing import measure, seconds_a_call
from focusjax.bench.workload import Task, Workload
from focusjax.config import Config
from focusjax.console import console, counted
from focusjax.errors import InputError

Figures = dict[str, Any]

_TRACED_CALLS = 3


def bench(config: Config, devices: Sequence[int] = (), profile: Path | None = None) -> Figures:
    """Train on each number of `devices`, or on all. The headline figures are for the most."""
    counts = sorted(set(devices)) or [jax.local_device_count()]
    if counts[-1] > jax.local_device_count():
        raise InputError(
            f"--devices asks for {counts[-1]}, but JAX finds {jax.local_device_count()}"
        )
    workload = Workload.of(config)
    flops, rate = flops_an_example(workload), product_rate(config.model.precision)
    on_cpu = jax.default_backend() == "cpu"  # where all devices share the same cores

    training = []
    for count in counts:
        for stage in workload.stages:
            console.print(f"timing stage {stage.name} on {counted(count, 'device')}")
            task = workload.training(stage, count)
            figures = _time(task, config.train.batch_size, profile, f"{stage.name}-{count}")
            share = flops * figures["examples_per_s"] / (rate if on_cpu else rate * count)
            training.append({"stage": stage.name, "devices": count, **figures, "share": share})
            del task  # the next stage needs its memory
    console.print("timing the search")
    decoding = _time(workload.decoding(), config.decode.batch_size, profile, "search")
    return {
        "train_examples_per_s": training[-1]["examples_per_s"],
        "decode_examples_per_s": decoding["examples_per_s"],
        "compile_s": sum(row["compile_s"] for row in training[-len(workload.stages) :])
        + decoding["compile_s"],
        "batch_size": config.train.batch_size,
        "decode_batch_size": config.decode.batch_size,
        "precision": config.model.precision,
        "source_length": workload.source_length,
        "target_length": workload.target_length,
        "vocab_size": workload.sizes.vocabulary,
        "product_gflops": rate / 1e9,
        "product_share": training[-1]["share"],
        "device_kind": jax.local_devices()[0].device_kind,
        "device_count": counts[-1],
        **_memory(),
        "training": training,
        "decoding": decoding,
    }


def _time(task: Task, examples: int, profile: Path | None, name: str) -> Figures:
    seconds, compile_s = measure(task)
    if profile:  # afterwards, since tracing slows a step
        with jax.profiler.trace(profile / name):
            seconds_a_call(task, _TRACED_CALLS)
    return {"examples_per_s": examples / seconds, "ms": 1000 * seconds, "compile_s": compile_s}


def peak_host_memory_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _memory() -> Figures:
    """A CPU's device memory is the host's."""
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    peak, device = peak_host_memory_mb(), jax.local_devices()[0].memory_stats() or {}
    return {
        "peak_memory_mb": peak,
        "device_memory_mb": device.get("bytes_limit", host) / 1e6,
        "peak_device_memory_mb": device.get("peak_bytes_in_use", peak * 1e6) / 1e6,
    }
