"""Measures how long `focusjax serve` takes to answer one client, and sixteen at once.

Usage: python -m benchmarks.serving RUN [KEY=VALUE ...]
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from focusjax.core.streams import sample
from focusjax.corpus.examples import Example
from focusjax.evaluation.evaluate import Evaluation

_REQUESTS = 320


def main(run: Path, *settings: str) -> None:
    examples = sample(Evaluation(run, None, "test", {}).examples, _REQUESTS, seed=0)
    command = [sys.executable, "-m", "focusjax", "serve", str(run), "--port", "0", *settings]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = server.stdout.readline().split()[-1]
            print(f"ready after {time.perf_counter() - started:.1f} s\n")
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                measure(client, examples)
        finally:
            server.terminate()


def measure(client: httpx.Client, examples: list[Example]) -> None:
    def milliseconds(example: Example) -> float:
        turns = [{"speaker": turn.speaker, "text": turn.text} for turn in example.history]
        start = time.perf_counter()
        client.post("/api/suggest", json={"turns": turns}).raise_for_status()
        return 1000 * (time.perf_counter() - start)

    print("| Clients | Median ms | 95th percentile | Slowest | Answers a second |")
    for count in (1, 16):
        start = time.perf_counter()
        with ThreadPoolExecutor(count) as clients:
            times = list(clients.map(milliseconds, examples))
        rate = len(examples) / (time.perf_counter() - start)
        latencies = " | ".join(f"{ms:.0f}" for ms in np.percentile(times, (50, 95, 100)))
        print(f"| {count} | {latencies} | {rate:.0f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
