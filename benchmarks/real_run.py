"""What a real run of `frg_small` loses to its loop and to padding.

Usage: python -m benchmarks.real_run DATA FOLDER

In turns, `focusjax.train` goes on for some updates, and the bare step takes the same batches,
made beforehand. The first updates of a turn, which load the compiled step, are not timed.
"""

import json
import statistics
import sys
from itertools import islice
from pathlib import Path

import jax
import numpy as np

import focusjax
from focusjax.apps.bench import seconds_a_call
from focusjax.apps.cli.process import keep_freed_memory
from focusjax.core.devices import replicate
from focusjax.models.registry import stages_of
from focusjax.runs.folder import METRICS
from focusjax.runs.run import Run
from focusjax.tokens.buckets import Batcher
from focusjax.tokens.cache import Tokenizing
from focusjax.training.programs import Programs

ROUNDS = 5
WINDOW = 50  # updates: the default of train.log_every


def real_rate(data: Path, folder: Path, turn: int) -> float:
    settings = {"train.stop_after": 2 * WINDOW * (turn + 1)}
    focusjax.train("frg_small", data, folder, settings, overwrite=not turn)
    return json.loads((folder / METRICS).read_text().splitlines()[-1])["examples_per_s"]


def main(data: Path, folder: Path) -> None:
    rate = real_rate(data, folder, 0)
    run, key = Run.open(folder), jax.random.key(0)
    config = run.config
    pairs = Tokenizing(data, config).pairs(run.codec).train
    batcher = Batcher(pairs, config.train.batch_size, config.train.buckets)
    batches = list(
        islice(batcher.shuffled((config.seed, 0), 0), max(len(batcher), 2 * WINDOW * ROUNDS))
    )
    programs = Programs(config, stages_of(config, run.codec.vocabulary)[0])
    state = replicate(programs.begin(key, {}))

    def bare_rate(first: int) -> float:
        window = iter(batches[first : first + WINDOW])

        def update() -> object:
            nonlocal state
            state, _ = programs.update(state, next(window), key, np.int32(first))
            return state

        return config.train.batch_size / seconds_a_call(update, WINDOW)

    bare_rate(0)
    rates = [(rate, bare_rate(WINDOW))]
    rates += [
        (real_rate(data, folder, n), bare_rate((2 * n + 1) * WINDOW)) for n in range(1, ROUNDS)
    ]
    real, bare = (statistics.median(column) for column in zip(*rates, strict=True))
    print(f"examples/s: {real:.1f} in the run, {bare:.1f} bare ({real / bare:.0%})")
    tokens = [array for batch in batches[: len(batcher)] for array in (batch.source, batch.target)]
    share = sum(map(np.count_nonzero, tokens)) / sum(array.size for array in tokens)
    print(f"real tokens: {share:.1%}, in the shapes {batcher.shapes}")


if __name__ == "__main__":
    keep_freed_memory()
    main(Path(sys.argv[1]), Path(sys.argv[2]))
