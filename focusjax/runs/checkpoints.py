"""Saves and restores checkpoints with Orbax. It keeps the latest two, and the best of each."""

import json
import logging
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from focusjax.core import hosts
from focusjax.core.console import console
from focusjax.core.errors import InputError, TrainingError
from focusjax.core.files import PRIVATE_FOLDER, make_private, write_private
from focusjax.models.base import Params, Tree
from focusjax.runs import checkpoint_files as files
from focusjax.runs.folder import MANIFEST, SAVED
from focusjax.tokens.codec import VOCABULARY

# A missing, truncated or garbled file raises these, in Python and in TensorStore.
_DAMAGE = FileNotFoundError, json.JSONDecodeError, UnicodeError, LookupError, TypeError
_DAMAGE_CODES = "DATA_LOSS", "OUT_OF_RANGE", "NOT_FOUND"

Choose = Callable[[list[str]], list[str]]  # It picks which of a checkpoint's items to read.


@dataclass(frozen=True)
class Progress:
    """How far a run has come. It is saved with each checkpoint, so the two always agree."""

    step: int = 0  # This counts the updates of all stages.
    stage: int = 0
    stage_step: int = 0
    best_step: int | None = None  # It is the best of this stage.
    stale: int = 0  # This counts the validations since the best one, for early stopping.
    # These are the validation metrics of the best step.
    best_figures: dict[str, float] = field(default_factory=dict)

    @property
    def used_step(self) -> int:
        """The step whose weights write replies. It is 0 if none has beaten the starting weights."""
        return self.step if self.best_step is None else self.best_step


Saved = tuple[Progress, dict[str, Tree]]


def checksum(tree: Tree) -> int:
    """Returns a checksum that ignores the leaves' order, which Orbax may change on loading."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree))


def vocabulary_checksum(run: Path) -> int:
    return zlib.crc32(b"".join((run / VOCABULARY).read_bytes().split()))


def _without_none(items: dict[str, Tree]) -> dict[str, Tree]:
    return {name: tree for name, tree in items.items() if tree is not None}


def _root_cause(error: BaseException) -> BaseException:
    """Returns the first error of a chain. Orbax reports most as an incompatible handler."""
    return _root_cause(error.__cause__) if error.__cause__ else error


def _suggests_damage(error: BaseException) -> bool:
    return isinstance(error, _DAMAGE) or str(error).startswith(_DAMAGE_CODES)


def _describe(error: BaseException) -> str:
    return " ".join(str(_root_cause(error)).partition("[tensorstore_spec")[0].split())[-300:]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences Orbax, whose absl would also set up the host program's logging if that has none.

    A failed read or write leaves a task for each array, and each prints its own failure. They do
    so at any later time, so after a failure the two filters stay.
    """
    root, absl, asyncio = map(logging.getLogger, (None, "absl", "asyncio"))
    handler = logging.NullHandler()
    old_level = absl.level
    old_hook = sys.unraisablehook

    def is_not_tensorstores(record: logging.LogRecord) -> bool:
        return not any(mark in record.getMessage() for mark in ("tensorstore_spec", "OCDBT"))

    def unless_too_late(failure: Any) -> None:
        if str(failure.exc_value) != "Event loop is closed":
            old_hook(failure)

    asyncio.addFilter(is_not_tensorstores)
    sys.unraisablehook = unless_too_late
    absl.setLevel(logging.CRITICAL)
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
        absl.setLevel(old_level)
    asyncio.removeFilter(is_not_tensorstores)
    sys.unraisablehook = old_hook


def _try_reading(path: Path, choose: Choose) -> Saved | str:
    """Returns a checkpoint, or what seems damaged in it. Any other failure is an OSError."""
    try:
        metadata = files.metadata_of(path)
        items = choose(list(metadata["checksums"]))
        with _quietly():
            trees = ocp.load_checkpointables(path, dict.fromkeys(items)) if items else {}
        trees = jax.device_get(trees)
        if any(checksum(trees[item]) != metadata["checksums"][item] for item in items):
            return "its numbers are not those that were saved"
        return Progress(**metadata["progress"]), trees
    except MemoryError:
        raise
    except Exception as error:  # Orbax raises a different kind for each of its files.
        if _suggests_damage(_root_cause(error)):
            return "a file is missing, cut short or garbled"
        raise OSError from error


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self._run = run_folder.resolve()  # Orbax fails late on a relative path.
        self._folder = self._run / files.CHECKPOINTS
        self._latest = Progress()
        self.damaged: set[int] = set()
        self._has_saved = False

    @contextmanager
    def _reading(self, step: int) -> Iterator[Path]:
        try:
            yield self._folder / str(step)
        except OSError as error:
            raise TrainingError(
                f"cannot read the checkpoint of step {step} in {self._folder}: {_describe(error)}; "
                "nothing was changed, so try again once its disk works"
            ) from error

    def _read(self, step: int, choose: Choose) -> Saved | None:
        """Returns None if a trainer has deleted the checkpoint, or if it proves damaged."""
        with self._reading(step) as path:
            if isinstance(result := _try_reading(path, choose), str):
                # It is damage only if the disk gives every file, and the same thing happens again.
                for file in files.orbax_files(path):
                    with suppress(FileNotFoundError):
                        file.read_bytes()
                result = _try_reading(path, choose)
            if not isinstance(result, str):
                with suppress(FileNotFoundError):
                    self._check_vocabulary(path)
                return result
            if step in files.steps_in(self._folder):
                console.print(
                    f"the checkpoint of step {step} is damaged, and is not used: {result}"
                )
                self.damaged.add(step)
            return None

    def _check_vocabulary(self, checkpoint: Path) -> None:
        """Refuses another run's weights, which could load without an error and write nonsense."""
        saved_with = files.metadata_of(checkpoint).get("vocabulary")
        if saved_with not in (None, vocabulary_checksum(self._run)):
            raise InputError(
                f"{checkpoint} was saved with another {VOCABULARY} than {self._run} has; "
                "they are of two runs, so put the run's own files back"
            )

    def _first_intact(self, choose: Choose, preferred: int | None = None) -> Saved:
        """Lists the steps anew after each failure, as a trainer may be saving and deleting."""
        while steps := [step for step in files.steps_in(self._folder) if step not in self.damaged]:
            if saved := self._read(preferred if preferred in steps else steps[0], choose):
                return saved
        if not files.steps_in(self._folder):
            raise TrainingError(f"the checkpoints in {self._folder} have gone; mount their disk")
        raise InputError(
            f"every checkpoint in {self._folder} is damaged; "
            "restore a copy, or train again with --overwrite"
        )

    def recover(self) -> Progress:
        """Returns where training resumes. It sets aside any later checkpoint that is damaged."""
        with hosts.fail_together():
            if files.steps_in(self._folder):
                self._latest, _ = self._first_intact(list)
        for step in self.damaged if hosts.is_first() else ():
            files.set_aside(self._folder / str(step), "damaged")
        self.damaged.clear()
        return self._latest

    def latest(self) -> Progress:
        return self._first_intact(lambda _: [])[0]

    def best(self) -> tuple[Progress, Params]:
        """Returns the stage's best parameters, or else the latest. They are the EMA, if kept."""
        progress, trees = self._first_intact(
            lambda items: ["average" if "average" in items else "params"], self.latest().best_step
        )
        return progress, trees.popitem()[1]

    def load(self, step: int, shapes: dict[str, Tree]) -> dict[str, Tree]:
        """Restores a step to the host, with the structure of `shapes`."""
        target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), _without_none(shapes))
        with self._reading(step) as path:
            try:
                with _quietly():
                    return ocp.load_checkpointables(path, target)
            except LookupError as error:
                raise OSError from error

    def try_saving(self, items: dict[str, Tree]) -> None:
        """Saves once as a trial, so that a bad disk is found before any work is at stake."""
        if self._has_saved:
            return
        try:
            self._write(files.TRIAL, self._latest, items, "a trial save failed")
        finally:
            if hosts.is_first():
                files.delete(self._folder, ())

    def save(self, progress: Progress, items: dict[str, Tree]) -> None:
        """Saves host copies, which belong to no device, and returns once they are on disk."""
        self._write(str(progress.step), progress, items, f"could not save step {progress.step}")
        kept = {progress.step, progress.best_step, self._latest.step, self._latest.best_step}
        if hosts.is_first():
            write_private(self._run / SAVED, b"")
            files.delete(self._folder, {*files.steps_in(self._folder)} - kept)
        self._latest = progress

    def _write(self, name: str, progress: Progress, items: dict[str, Tree], failure: str) -> None:
        items = jax.device_get(_without_none(items))
        path = self._folder / name
        checksums = {name: checksum(tree) for name, tree in items.items()}
        metadata: dict[str, Any] = {"progress": asdict(progress), "checksums": checksums}
        try:
            metadata["vocabulary"] = vocabulary_checksum(self._run)
            with ExitStack() as stack:
                # The other hosts must not list files while the first deletes.
                with hosts.fail_together():
                    if hosts.is_first():
                        self._check_folder()
                        metadata["owner"] = files.Owner.of(self._run).stamp()
                        self._folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
                        files.delete(self._folder, ())
                        stack.enter_context(files.vacated(path))
                with _quietly():
                    ocp.save_checkpointables(path.resolve(), items, custom_metadata=metadata)
                if hosts.is_first():
                    make_private(path, *path.rglob("*"))
        except (OSError, ValueError, RuntimeError) as error:
            raise TrainingError(
                f"{failure}: {_describe(error)}; {self._folder} must be mounted, have room and "
                f"allow renaming, and the same command then goes on from step {self._latest.step}"
            ) from error
        self._has_saved = True

    def _check_folder(self) -> None:
        """Refuses a disk that has gone, under whose mount point Orbax would make new folders."""
        (self._run / MANIFEST).stat()
        if self._latest.step not in (0, *files.steps_in(self._folder)):
            raise OSError(f"the checkpoint of step {self._latest.step} has gone")
        if files.Owner.of(self._run).is_linked and files.has_another_runs(self._folder):
            raise OSError("another run has begun to save its checkpoints there")
