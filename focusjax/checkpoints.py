"""Checkpoints: the latest two, and the best that they name. The only file that knows Orbax."""

import logging
import shutil
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from focusjax import hosts
from focusjax.console import console
from focusjax.errors import InputError, TrainingError
from focusjax.models.base import Params, Tree
from focusjax.run_folder import CHECKPOINTS

_DAMAGED = ".damaged"

Choose = Callable[[list[str]], list[str]]  # the items to read, of those that a checkpoint has


@dataclass(frozen=True)
class Progress:
    """Where a run stands. It is saved with each checkpoint, so the two always agree."""

    step: int = 0  # updates in all
    stage: int = 0
    stage_step: int = 0
    best_step: int | None = None  # of this stage
    stale: int = 0  # validations since the best one
    best_figures: dict[str, float] = field(default_factory=dict)  # its results on valid


def _checksum(tree: Tree) -> int:
    """Whatever the order of the leaves, which Orbax changes when it loads without a target."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree))


def _present(items: dict[str, Tree]) -> dict[str, Tree]:
    return {name: tree for name, tree in items.items() if tree is not None}


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        logging.getLogger("absl").setLevel(logging.CRITICAL)
        self._folder = (run_folder / CHECKPOINTS).resolve()  # Orbax fails late on a relative path
        self._latest = Progress()
        self._damaged: set[int] = set()

    def _steps(self) -> list[int]:
        """The newest first. A folder takes its step's name only when it is whole."""
        names = (path.name for path in self._folder.glob("*"))
        return sorted(map(int, filter(str.isdecimal, names)), reverse=True)

    def _read(self, step: int, choose: Choose) -> tuple[Progress, dict[str, Tree]] | None:
        """Nothing, if the checkpoint is damaged. That is reported once."""
        if step in self._damaged:
            return None
        path = self._folder / str(step)
        try:
            notes = ocp.checkpointables_metadata(path).custom_metadata
            items = choose(list(notes["checksums"]))
            trees = ocp.load_checkpointables(path, dict.fromkeys(items)) if items else {}
            trees = jax.device_get(trees)
            if any(_checksum(trees[item]) != notes["checksums"][item] for item in items):
                raise ValueError("its numbers are not those that were saved")
            return Progress(**notes["progress"]), trees
        except MemoryError:
            raise
        except Exception as error:  # Orbax raises another kind for each file that it can trip on
            cause = " ".join(str(error).split())[:120]
            console.print(f"the checkpoint of step {step} is damaged, and is not used: {cause}")
            self._damaged.add(step)
            return None

    def _first_sound(self, steps: list[int], choose: Choose) -> tuple[Progress, dict[str, Tree]]:
        if found := next(filter(None, (self._read(step, choose) for step in steps)), None):
            return found
        raise InputError(
            f"every checkpoint in {self._folder} is damaged; "
            "restore a copy, or train again with --overwrite"
        )

    def recover(self) -> Progress:
        """Where training goes on from. Damaged checkpoints past it are set aside."""
        if self._steps():
            self._latest, _ = self._first_sound(self._steps(), list)
        hosts.wait()
        for step in self._damaged if hosts.is_first() else ():
            aside = self._folder / f"{step}{_DAMAGED}"
            shutil.rmtree(aside, ignore_errors=True)
            (self._folder / str(step)).rename(aside)
        self._damaged.clear()
        return self._latest

    def best(self) -> tuple[Progress, Params]:
        """The current stage's best parameters, or else the latest. Averaged ones, if kept."""
        latest, _ = self._first_sound(self._steps(), lambda _: [])
        progress, trees = self._first_sound(
            [latest.best_step or latest.step, *self._steps()],
            lambda items: ["average" if "average" in items else "params"],
        )
        return progress, trees.popitem()[1]

    def load(self, step: int, shapes: dict[str, Tree]) -> dict[str, Tree]:
        """On the host, in the form of `shapes`."""
        like = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), _present(shapes))
        return ocp.load_checkpointables(self._folder / str(step), like)

    def save(self, progress: Progress, items: dict[str, Tree]) -> None:
        """Saves host copies, which belong to no device, and returns once they are on disk."""
        items = jax.device_get(_present(items))
        checksums = {name: _checksum(tree) for name, tree in items.items()}
        notes = {"progress": asdict(progress), "checksums": checksums}
        try:
            ocp.save_checkpointables(
                self._folder / str(progress.step), items, custom_metadata=notes
            )
        except (OSError, ValueError, RuntimeError) as error:
            raise TrainingError(
                f"could not save step {progress.step}: {' '.join(str(error).split())[:300]}; "
                f"once there is room, the same command resumes at step {self._latest.step}"
            ) from error
        if hosts.is_first():
            self._keep_only(progress, self._latest)
        self._latest = progress

    def _keep_only(self, *wanted: Progress) -> None:
        kept = {step for progress in wanted for step in (progress.step, progress.best_step)}
        for step in set(self._steps()) - kept:
            # Renamed first, so that a kill leaves no part of it under a step's name.
            (self._folder / str(step)).rename(self._folder / f"{step}.old")
        for path in (*self._folder.glob("*.old"), *self._folder.glob("*.orbax-checkpoint-tmp*")):
            shutil.rmtree(path, ignore_errors=True)
