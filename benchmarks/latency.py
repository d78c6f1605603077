"""Measures the latency of suggestions from a loaded run.

Usage: python -m benchmarks.latency RUN RECORDS [COUNT]
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import focusjax
from focusjax.core.config import DataConfig
from focusjax.corpus.readers import read_records

PROMPTS = 100


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def report(action: str, times: list[float]) -> None:
    median, slowest = 1000 * statistics.median(times), 1000 * max(times)
    print(f"{action}: median {median:.1f} ms, slowest {slowest:.1f} ms")


def main(run: Path, path: Path, count: int = PROMPTS) -> None:
    records = [record for _, record in read_records(path, DataConfig())][:count]
    model = focusjax.load(run)
    prompts = [r.post or list(map(vars, r.spoken[:-1])) for r in records]
    for _ in range(2):  # The first pass compiles.
        times = [seconds(partial(model.suggest, prompt)) for prompt in prompts]
    report("suggest", times)
    if continued := [turns for turns in prompts if isinstance(turns, list) and turns[1:]]:
        times = []
        for turns in continued:
            model.suggest(turns[:-1])
            times.append(seconds(partial(model.suggest, turns)))
        report("suggest after one more turn", times)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
