"""Times focusjax and the PyTorch peer in turns, on one device of whatever kind JAX finds.

Both run in this process, so they share the cores and the allocator's settings. Each figure is the
median round's. Where PyTorch cannot use the device, as on a TPU, focusjax is timed alone.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from focusjax.apps.bench import calls_per_round, peak_matmul_flops, seconds_per_call, trace
from focusjax.layers.kernels.products import Precision
from focusjax.runs.presets import load_config, overridden
from focusjax.training.workload import (
    DISTINCT_BATCHES,
    Task,
    Workload,
    flops_per_example,
    sequential_steps,
)

Row = dict[str, Any]

PEERS = "eager", "compiled"
_SETTLE_S = 0.1  # The other library's threads spin for a while after their work.
_LONGEST_S = 45  # A row's rounds start within this time, so slow work gets fewer.


def _peer_tasks() -> Any:
    if find_spec("torch") is None:
        return None
    from benchmarks.peer import tasks

    return tasks if tasks.device() else None


def _seconds(task: Task, calls: int) -> float:
    time.sleep(_SETTLE_S)
    start = time.perf_counter()
    seconds_per_call(task, calls)
    if peer := sys.modules.get("benchmarks.peer.tasks"):
        peer.wait()
    return (time.perf_counter() - start) / calls


def _warmed_up(task: Task, calls: int) -> tuple[Task, int]:
    """Returns the task after its first calls, with the number of calls that make a round."""
    *_, seconds = (_seconds(task, 1) for _ in range(1 + calls))
    return task, calls_per_round(seconds / 2)


def in_turns(
    ours: Task, peers: Mapping[str, Callable[[], Task]], examples: int, rounds: int, mixes: int
) -> Row:
    """Times each in turn. PyTorch first compiles for each of the batches' `mixes` of focuses."""
    ready = {"focusjax": _warmed_up(ours, 1)}
    failures = {}
    for name, make in peers.items():
        try:
            ready[name] = _warmed_up(make(), mixes if name == "compiled" else 1)
        except Exception as error:  # For example, torch.compile may find no compiler.
            failures[name] = f"{type(error).__name__}: {error}"[:500]
    timed: list[list[float]] = []
    deadline = time.perf_counter() + _LONGEST_S
    while len(timed) < rounds and time.perf_counter() < deadline:
        timed.append([_seconds(task, calls) for task, calls in ready.values()])
    rate, *others = (examples / statistics.median(column) for column in zip(*timed, strict=True))
    return {
        "batch_size": examples,
        "rounds": len(timed),
        "examples_per_s": rate,
        "peer_examples_per_s": dict(zip(list(ready)[1:], others, strict=True)),
        "peer_failures": failures,
        "ratio": rate / max(others) if others else None,
    }


def race(
    preset: str,
    precision: Precision,
    peers: Sequence[str] = PEERS,
    rounds: int = 5,
    traces: Path | None = None,
) -> Iterator[Row]:
    """Yields a row for each stage of training, and one for the search."""
    config = load_config(preset, {"model.precision": precision})
    micro_batch_size = config.train.micro_batch_size
    batch_size = micro_batch_size if isinstance(micro_batch_size, int) else config.train.batch_size
    workload = Workload.of(overridden(config, {"train.batch_size": batch_size}))
    peer = _peer_tasks() if peers else None
    about = peer.set_up(precision) if peer else {}
    matmul_rate = peak_matmul_flops(precision)
    to_trace: dict[Path, Task] = {}

    def row(work: str, ours: Task, examples: int, make: Any) -> Row:
        others = {name: partial(make, name) for name in peers if peer}
        timed = in_turns(ours, others, examples, rounds, DISTINCT_BATCHES if "focal" in work else 1)
        if traces:
            to_trace[traces / work.replace(" ", "-")] = ours
        return {"preset": preset, "precision": precision, "work": work} | timed | about

    for stage in workload.stages:
        make = partial(peer.training, workload, stage) if peer else None
        timed = row(f"train {stage.name}", workload.training(stage, 1), batch_size, make)
        yield timed | {
            "sequential_steps": sequential_steps(workload, stage),
            "product_gflops": matmul_rate / 1e9,
            "product_share": flops_per_example(workload) * timed["examples_per_s"] / matmul_rate,
        }
    make = partial(peer.decoding, workload) if peer else None
    yield row("decode", workload.decoding(), config.decode.batch_size, make)
    for folder, task in to_trace.items():  # These come last, in case the profiler crashes.
        trace(task, folder)
