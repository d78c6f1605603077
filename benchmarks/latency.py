"""Measures the latency of `--help`, of `generate`, and of suggestions from a loaded run.

Usage: python -m benchmarks.latency RUN RECORDS [COUNT]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import focusjax
from focusjax.core.config import DataConfig
from focusjax.corpus.readers import read_records
from focusjax.corpus.records import json_line

ROUNDS = 5
PROMPTS = 100


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_command(*arguments: object) -> None:
    command = [sys.executable, "-m", "focusjax", *map(str, arguments)]
    run = partial(subprocess.run, command, check=True, capture_output=True)
    first, *later = (seconds(run) for _ in range(1 + ROUNDS))
    print(f"{arguments[0]}: {first:.2f} s at first, then {statistics.median(later):.2f} s")


def report(action: str, times: list[float]) -> None:
    median, slowest = 1000 * statistics.median(times), 1000 * max(times)
    print(f"{action}: median {median:.1f} ms, slowest {slowest:.1f} ms")


def main(run: Path, path: Path, count: int = PROMPTS) -> None:
    records = [record for _, record in read_records(path, DataConfig())][:count]
    time_command("--help")
    with tempfile.TemporaryDirectory() as folder:
        one = Path(folder) / "one.jsonl"
        one.write_bytes(json_line(records[0]))
        time_command("generate", run, "--input", one)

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
