"""How long three suggestions take, one request at a time, in turns with another version.

Usage: python -m benchmarks.suggesting RUN RECORDS OTHER_CHECKOUT [KEY=VALUE ...]

Each version has a process of its own, and is asked through `focusjax.load`. The settings are
for this version alone.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

_ROUNDS = 5

_ASKER = """
import json, sys, time
from focusjax.apps.cli.process import keep_freed_memory
keep_freed_memory()
import focusjax
run, records, *settings = sys.argv[1:]
model = focusjax.load(run, dict(own.split("=") for own in settings))
prompts = [json.loads(line)["turns"][:-1] for line in open(records)][:8]
for _ in sys.stdin:
    start = time.perf_counter()
    replies = [[own.text for own in model.suggest(turns)] for turns in prompts]
    print(json.dumps([(time.perf_counter() - start) / len(prompts), replies]), flush=True)
"""


def _round(asker: subprocess.Popen[str]) -> tuple[float, list[list[str]]]:
    assert asker.stdin and asker.stdout
    print(file=asker.stdin, flush=True)
    return json.loads(asker.stdout.readline())


def main(run: Path, records: Path, other: Path, settings: list[str]) -> None:
    def start(checkout: Path, *settings: str) -> subprocess.Popen[str]:
        command = [sys.executable, "-c", _ASKER, str(run.resolve()), str(records.resolve())]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [*command, *settings], cwd=checkout, stdin=pipe, stdout=pipe, text=True
        )

    with start(Path(__file__).parents[1], *settings) as this, start(other) as that:
        _, *rounds = ([_round(this), _round(that)] for _ in range(1 + _ROUNDS))
    ours, theirs = (statistics.median(own[side][0] for own in rounds) for side in (0, 1))
    same = [a == b for a, b in zip(rounds[0][0][1], rounds[0][1][1], strict=True)]
    print(f"{1000 * ours:.0f} ms against {1000 * theirs:.0f} ms: {theirs / ours:.2f} times as fast")
    print(f"the same three replies for {sum(same)} of {len(same)} inputs")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
