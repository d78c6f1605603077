"""How time and memory grow with ten times the examples, and with ten times the history.

Usage: python -m benchmarks.scaling FOLDER

Each case runs `frg_small` in a process of its own. Time leaves out compiling, and memory what the
process held before the work, since either would flatter the ratio.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.made_up import write_corpus
from focusjax.apps.bench import measure, peak_host_memory_mb
from focusjax.apps.cli.process import keep_freed_memory
from focusjax.inference.decoding import Plan, encode, search
from focusjax.runs.presets import load_config
from focusjax.tokens.buckets import Batcher
from focusjax.tokens.cache import Tokenizing
from focusjax.training.programs import Programs
from focusjax.training.workload import REPLIES, Workload

Cost = tuple[float, float]  # seconds and MB

TURNS = 16  # half of them are examples


def preparing(folder: Path, examples: int) -> Cost:
    """From the file to an epoch of batches. An update's own time does not depend on the corpus."""
    write_corpus(folder / str(examples), TURNS, 13, examples * 2 // TURNS)
    config = load_config("frg_small", {"data.lead": "judge"})
    start, held = time.perf_counter(), peak_host_memory_mb()
    tokenizing = Tokenizing(folder / str(examples), config)
    pairs = tokenizing.pairs(tokenizing.codec()).train
    batcher = Batcher(pairs, config.train.batch_size, config.train.buckets)
    for _ in islice(batcher.shuffled([0], 0), len(batcher)):
        pass
    return time.perf_counter() - start, peak_host_memory_mb() - held


def _cost(function: Callable[..., Any], *arguments: Any) -> Cost:
    """The memory is the compiled program's own temporaries."""
    program = jax.jit(function).lower(*arguments).compile()
    analysis: Any = program.memory_analysis()
    return measure(partial(program, *arguments)).seconds, analysis.temp_size_in_bytes / 1e6


def _workload(history: int) -> Workload:
    limits = {"data.max_source_length": history, "data.max_turns": history // 10}
    return Workload(load_config("frg_small", limits), history, 14)


def training(history: int) -> Cost:
    workload, key = _workload(history), jax.random.key(0)
    programs = Programs(workload.config, workload.stages[-1])
    batch = workload.batches(workload.config.train.batch_size)[0]
    return _cost(programs.update, programs.begin(key, {}), batch, key, np.int32(0))


def decoding(history: int) -> Cost:
    workload = _workload(history)
    stage, decode = workload.stages[-1], workload.config.decode
    settings = decode, workload.rules, Plan.of(stage.model, 1), workload.constraints

    def function(params: Any, source: Any, key: Any) -> Any:
        encoded, _ = encode(stage.model, params, source)
        return [search(stage.model, params, encoded, n, key, *settings) for n in range(REPLIES)]

    source = workload.batches(decode.batch_size)[0].source
    return _cost(function, workload.variables(), source, jax.random.key(0))


def main(folder: Path) -> None:
    cases: dict[str, tuple[Callable[[int], Cost], int]] = {
        "examples prepared": (partial(preparing, folder), 10_000),
        "tokens of history, an update": (training, 200),
        "tokens of history, a batch decoded": (decoding, 200),
    }
    folder.mkdir(parents=True, exist_ok=True)
    print("| Work | Seconds | Ratio | MB | Ratio |\n|---|--:|--:|--:|--:|")
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=folder.resolve())  # an empty cache
    spawn = get_context("spawn")
    with ProcessPoolExecutor(1, spawn, keep_freed_memory, max_tasks_per_child=1) as pool:
        for name, (case, size) in cases.items():
            (time_1, memory_1), (time_10, memory_10) = pool.map(case, (size, 10 * size))
            print(
                f"| {size:,} and {10 * size:,} {name} | {time_1:.2f}, {time_10:.2f} "
                f"| {time_10 / time_1:.1f} | {memory_1:,.0f}, {memory_10:,.0f} "
                f"| {memory_10 / memory_1:.1f} |"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
