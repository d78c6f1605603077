"""Kills a training command in given phases of its run, and then lets it finish.

A kill waits for a phase of the run, taken in turn, and then for a random delay. Start-up takes
longer than a tiny run's updates, so kills at wholly random times would nearly all land there.
"""

import random
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from focusjax.runs.checkpoint_files import CHECKPOINTS
from focusjax.runs.folder import LOCK, METRICS


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _phases(run: Path, steps: int) -> dict[str, tuple[Callable[[], bool], float]]:
    """Returns a test of whether each phase has begun, and the longest delay after it in seconds."""
    logged = _size(run / METRICS)
    saves = set(run.glob(f"{CHECKPOINTS}/*"))
    return {
        "tokenizing": ((run / LOCK).exists, 0.05),
        "saving": (lambda: bool(set(run.glob(f"{CHECKPOINTS}/[0-9]*tmp*")) - saves), 0.15),
        "updating": (lambda: _size(run / METRICS) > logged, 0.5),
        "changing stage": ((run / CHECKPOINTS / str(steps)).exists, 2.0),
    }


def kill_and_finish(command: list[str], run: Path, steps: int, plan: list[str]) -> Counter[str]:
    """Returns how many kills hit a live process in each phase."""
    rng = random.Random(0)
    hits = Counter[str]()
    for phase in plan:
        has_begun, longest = _phases(run, steps)[phase]
        with subprocess.Popen([*command, "--out", run], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not has_begun():
                time.sleep(0.005)
            time.sleep(rng.uniform(0, longest))
            process.kill()
        if process.returncode > 0:
            raise RuntimeError(
                f"train exited with {process.returncode} before a kill while {phase}"
            )
        hits[phase] += process.returncode < 0
    subprocess.run([*command, "--out", run], check=True, capture_output=True)
    return hits
