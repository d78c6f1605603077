"""Measures `focusjax serve` with one client and with sixteen, each in a conversation that goes on.

Usage: python -m benchmarks.serving RUN [TURNS] [KEY=VALUE ...]

Each client begins in the middle of a test conversation, and its next TURNS answers are timed.
The server is the one in the working directory, so another checkout can be measured too.
"""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import httpx
import numpy as np

from focusjax.corpus.examples import Example, examples_of
from focusjax.corpus.splits import load_corpus
from focusjax.runs.run import Run

_CLIENTS = 16
_ALONE = 4  # So many conversations are held one after the other.


def conversations(folder: Path, turns: int) -> list[list[Example]]:
    run = Run.open(folder)
    test = load_corpus(run.data(None), run.config.seed, run.config.data).split("test")
    grouped = groupby(examples_of(test, run.config.data.lead), lambda e: e.conversation_id)
    whole = (list(examples) for _, examples in grouped)
    halves = (examples[len(examples) // 2 :][: turns + 1] for examples in whole)
    return [examples for examples in halves if len(examples) > turns][: 1 + _ALONE + _CLIENTS]


def seconds_to_answer(client: httpx.Client, example: Example) -> float:
    turns = [{"speaker": turn.speaker, "text": turn.text} for turn in example.history]
    start = time.perf_counter()
    client.post("/api/suggest", json={"turns": turns}).raise_for_status()
    return time.perf_counter() - start


def measure(client: httpx.Client, talks: list[list[Example]], clients: int) -> str:
    """Returns a row of the table."""

    def hold(examples: list[Example]) -> list[float]:
        return [seconds_to_answer(client, example) for example in examples]

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(hold, (talk[:1] for talk in talks)))
        start = time.perf_counter()
        times = np.concatenate(list(pool.map(hold, (talk[1:] for talk in talks))))
    rate = len(times) / (time.perf_counter() - start)
    median, slow = np.percentile(times, (50, 95))
    return f"| {clients} | {median:.3f} | {slow:.3f} | {rate:.2f} |"


def wait_until_idle(process: int) -> None:
    """A server goes on compiling for a while after its first answer."""

    def ticks() -> int:
        return sum(map(int, Path(f"/proc/{process}/stat").read_text().split()[13:15]))

    before = -10
    time.sleep(2)  # It begins only after a pause.
    while (now := ticks()) - before > 5:
        before = now
        time.sleep(0.5)


def peak_megabytes(process: int) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 // 10**6


def main(run: Path, turns: str = "3", *settings: str) -> None:
    first, *talks = conversations(run, int(turns))
    command = [sys.executable, "-m", "focusjax", "serve", str(run), "--port", "0", *settings]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = server.stdout.readline().split()[-1]
            with httpx.Client(base_url=address, timeout=600, trust_env=False) as client:
                seconds_to_answer(client, first[0])
                print(f"the first answer came after {time.perf_counter() - started:.1f} s\n")
                wait_until_idle(server.pid)
                print("| Clients | Median s | 95th percentile | Answers a second | Peak MB |")
                for clients, some in (1, talks[:_ALONE]), (_CLIENTS, talks[_ALONE:]):
                    print(measure(client, some, clients), f"{peak_megabytes(server.pid):,} |")
        finally:
            server.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
