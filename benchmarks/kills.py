"""Kill training at random moments, and check that it ends with the same bits as an unbroken run.

Usage: python -m benchmarks.kills FOLDER [PRESET ...]

A kill waits for a phase of the run, taken in turn, and then for a random delay. Start-up takes
longer than a tiny run's updates, so kills at wholly random times would nearly all land there.
"""

import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from focusjax.corpus.synthetic import write_hearings
from focusjax.runs.checkpoint_files import CHECKPOINTS
from focusjax.runs.checkpoints import Checkpoints
from focusjax.runs.folder import LOCK, METRICS

_KILLS = 20
_STEPS_A_KILL = 4


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _phases(run: Path, steps: int) -> dict[str, tuple[Callable[[], bool], float]]:
    """How each phase shows from outside, and the longest delay after that, in seconds."""
    logged, saves = _size(run / METRICS), set(run.glob(f"{CHECKPOINTS}/*"))
    return {
        "tokenizing": ((run / LOCK).exists, 0.05),
        "saving": (lambda: bool(set(run.glob(f"{CHECKPOINTS}/[0-9]*tmp*")) - saves), 0.15),
        "updating": (lambda: _size(run / METRICS) > logged, 0.5),
        "changing stage": ((run / CHECKPOINTS / str(steps)).exists, 2.0),
    }


def kill_and_finish(command: list[str], run: Path, steps: int, plan: list[str]) -> Counter[str]:
    """Returns how many kills hit a live process in each phase."""
    chance, hits = random.Random(0), Counter[str]()
    for phase in plan:
        has_begun, longest = _phases(run, steps)[phase]
        with subprocess.Popen([*command, "--out", run], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not has_begun():
                time.sleep(0.005)
            time.sleep(chance.uniform(0, longest))
            process.kill()
        if process.returncode > 0:
            raise RuntimeError(
                f"train exited with {process.returncode} before a kill while {phase}"
            )
        hits[phase] += process.returncode < 0
    subprocess.run([*command, "--out", run], check=True, capture_output=True)
    return hits


def final_state(run: Path) -> list[np.ndarray]:
    latest = run.resolve() / CHECKPOINTS / str(Checkpoints(run).recover().step)
    return jax.tree.leaves(jax.device_get(ocp.load_checkpointables(latest)))


def main(folder: Path, presets: list[str]) -> None:
    write_hearings(folder / "data", 200)
    steps = _KILLS * _STEPS_A_KILL
    for preset in presets:
        command = [sys.executable, "-m", "focusjax", "train", preset, "--data", f"{folder}/data"]
        command += [f"train.max_steps={steps}", "train.checkpoint_every=2", "train.log_every=1"]
        command += ["train.validate_every=5", "train.patience=null", "model.dropout=0.2"]
        plan = ["tokenizing", *islice(cycle(["saving", "updating"]), _KILLS - 1)]
        if preset == "frg_tiny":
            plan[_KILLS // 2 : _KILLS // 2 + 2] = ["changing stage"] * 2
        unbroken, killed = folder / f"{preset}_unbroken", folder / f"{preset}_killed"
        hits = kill_and_finish(command, killed, steps, plan)  # first, while it must tokenize
        kill_and_finish(command, unbroken, steps, [])
        np.testing.assert_equal(final_state(killed), final_state(unbroken))
        print(f"{preset}: identical after {hits.total()} kills: {dict(hits)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["frg_tiny", "cvae_tiny"])
