"""Orbax checkpoints: the latest, and the best that it names. The only file that knows Orbax."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from focusjax.errors import TrainingError
from focusjax.models.base import Params, Tree
from focusjax.run import CHECKPOINTS


@dataclass(frozen=True)
class Progress:
    """Where a run stands. It is saved with each checkpoint, so the two always agree."""

    step: int = 0  # updates in all
    stage: int = 0
    stage_step: int = 0
    best_step: int | None = None  # of this stage
    best_bound: float | None = None
    stale: int = 0  # validations since the best one


class _KeepLatestAndBest:
    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        latest = checkpoints[-1]
        return [each.step in (latest.step, latest.metrics["best_step"]) for each in checkpoints]


class Checkpoints:
    def __init__(self, checkpointer: Any) -> None:
        self._checkpointer = checkpointer

    def progress(self) -> Progress:
        latest = self._checkpointer.latest
        return Progress(**latest.metrics) if latest else Progress()

    def save(self, progress: Progress, items: dict[str, Tree]) -> None:
        """Saves host copies, which belong to no device, and returns once they are on disk."""
        try:
            self._checkpointer.save_checkpointables(
                progress.step, jax.device_get(items), metrics=asdict(progress)
            )
        except (OSError, ValueError) as error:
            raise TrainingError(f"could not save step {progress.step}: {error}") from error

    def load(self, step: int, shapes: dict[str, Tree]) -> dict[str, Tree]:
        device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        placed = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=device), shapes
        )
        return jax.device_get(self._checkpointer.load_checkpointables(step, placed))

    def best_params(self) -> Params:
        """The current stage's best parameters, or the latest if it has no best yet."""
        progress = self.progress()
        step = progress.best_step or progress.step
        return jax.device_get(self._checkpointer.load_checkpointables(step, {"params": None}))[
            "params"
        ]


@contextmanager
def open_checkpoints(run_folder: Path) -> Iterator[Checkpoints]:
    logging.getLogger("absl").setLevel(logging.ERROR)
    folder = (run_folder / CHECKPOINTS).resolve()  # Orbax fails late on a relative path
    with ocp.training.Checkpointer(
        folder, preservation_policy=_KeepLatestAndBest()
    ) as checkpointer:
        yield Checkpoints(checkpointer)
