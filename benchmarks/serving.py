"""How long `focusjax serve` takes to answer one client, and sixteen at once.

Usage: python -m benchmarks.serving RUN [KEY=VALUE ...]
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from benchmarks.scoring import examples_of
from focusjax.corpus.examples import Example

_REQUESTS = 320


def main(run: Path, *settings: str) -> None:
    examples = examples_of(run, "test", _REQUESTS)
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
    def ask(example: Example) -> tuple[str, float]:
        turns = [{"speaker": turn.speaker, "text": turn.text} for turn in example.history]
        start = time.perf_counter()
        answer = client.post("/api/suggest", json={"turns": turns}).raise_for_status()
        return answer.text, 1000 * (time.perf_counter() - start)

    print("| Clients | Median ms | 95th percentile | Slowest | Answers a second | As alone |")
    alone: tuple[str, ...] = ()
    for count in (1, 16):
        start = time.perf_counter()
        with ThreadPoolExecutor(count) as clients:
            answers, times = zip(*clients.map(ask, examples), strict=True)
        rate, alone = len(examples) / (time.perf_counter() - start), alone or answers
        waits = " | ".join(f"{ms:.0f}" for ms in np.percentile(times, (50, 95, 100)))
        same = sum(own == other for own, other in zip(answers, alone, strict=True))
        print(f"| {count} | {waits} | {rate:.0f} | {same} of {len(answers)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
