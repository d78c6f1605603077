"""How long a corpus of the CVAE paper's size takes to be ready, and how much memory.

Usage: python -m benchmarks.large_corpus FOLDER [jsonl|src] [PAIRS] [latin|han]

Each start is a process of its own, which does what `train cvae_paper` does before it makes the
model, and then draws batches. The first has an empty cache. Memory is read as Linux reports it.
"""

import json
import os
import re
import string
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from focusjax.apps.cli.process import collect_garbage_seldom, keep_freed_memory
from focusjax.runs.presets import load_config
from focusjax.tokens.buckets import Batcher
from focusjax.tokens.cache import Tokenizing

_WORDS = 60_000
_LENGTHS = 8, 25  # words a side: 16 on average
# The letters, the range of a word's length, and what stands between words.
_SCRIPTS = {
    "latin": (np.array(list(string.ascii_lowercase)), (2, 9), " "),
    "han": (np.array([chr(0x4E00 + n) for n in range(4000)]), (1, 3), ""),
}
_PART = 10_000
_BATCHES = 1000


def write_pairs(folder: Path, kind: str, count: int, script: str) -> None:
    """Made-up words with Zipf's frequencies. No post repeats."""
    random, (letters, sizes, space) = np.random.default_rng(0), _SCRIPTS[script]
    spelled = ["".join(random.choice(letters, size)) for size in random.integers(*sizes, _WORDS)]
    words = np.array(spelled, object)
    weights = 1 / np.arange(1, _WORDS + 1)

    def texts() -> list[str]:
        rows = random.choice(words, (_PART, _LENGTHS[1]), p=weights / weights.sum()).tolist()
        lengths = random.integers(*_LENGTHS, _PART)
        return [space.join(row[:length]) for row, length in zip(rows, lengths, strict=True)]

    folder.mkdir(parents=True)
    for split, size in (("train", count), ("valid", _PART)):
        for _ in range(size // _PART):
            lines = {"src": texts(), "tgt": texts()}
            if kind == "jsonl":
                pairs = zip(*lines.values(), strict=True)
                lines = {
                    kind: [
                        json.dumps({"post": p, "responses": [r]}, ensure_ascii=False)
                        for p, r in pairs
                    ]
                }
            for suffix, own in lines.items():
                with (folder / f"{split}.{suffix}").open("a", encoding="utf-8") as file:
                    file.write("\n".join(own) + "\n")


def _megabytes(field: str) -> str:
    kilobytes = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return f"{int(kilobytes[0]) * 1024 / 1e6:,.0f}"


def start(data: Path) -> str:
    keep_freed_memory()
    collect_garbage_seldom()
    began, config = time.perf_counter(), load_config("cvae_paper")
    tokenizing = Tokenizing(data, config)
    pairs = tokenizing.pairs(tokenizing.codec()).train
    batches = Batcher(pairs, config.train.batch_size, config.train.buckets).shuffled([0], 0)
    next(batches)
    seconds, peak = time.perf_counter() - began, _megabytes("VmHWM")
    for _ in islice(batches, _BATCHES):
        pass
    tokens = len(pairs.source.tokens) / len(pairs)
    return f"{len(pairs):,} | {tokens:.1f} | {seconds:.1f} | {peak} | {_megabytes('RssAnon')}"


def main(folder: Path, kind: str = "jsonl", count: str = "4100000", script: str = "latin") -> None:
    data = folder / f"{kind}_{count}_{script}"
    if not data.exists():
        write_pairs(data, kind, int(count), script)
    print("| Start | Pairs | Tokens a post | Seconds | Peak MB | Own MB, after 1,000 batches |")
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            for name in ("first", "second"):
                print(f"| {name} | {pool.submit(start, data).result()} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
