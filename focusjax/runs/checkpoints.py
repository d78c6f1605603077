"""Checkpoints: the latest two, and the best that they name. The only file that knows Orbax."""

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

# What a file that is missing, cut short or garbled raises, in Python and in TensorStore.
_DAMAGE = FileNotFoundError, json.JSONDecodeError, UnicodeError, LookupError, TypeError
_DAMAGE_CODES = "DATA_LOSS", "OUT_OF_RANGE", "NOT_FOUND"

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

    @property
    def used_step(self) -> int:
        """Whose weights write replies. It is 0 if nothing has beaten the starting ones."""
        return self.step if self.best_step is None else self.best_step


Saved = tuple[Progress, dict[str, Tree]]


def checksum(tree: Tree) -> int:
    """Whatever the order of the leaves, which Orbax changes when it loads without a target."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree))


def vocabulary_checksum(run: Path) -> int:
    return zlib.crc32(b"".join((run / VOCABULARY).read_bytes().split()))


def _present(items: dict[str, Tree]) -> dict[str, Tree]:
    return {name: tree for name, tree in items.items() if tree is not None}


def _root(error: BaseException) -> BaseException:
    """Orbax reports most failures as an incompatible handler."""
    return _root(error.__cause__) if error.__cause__ else error


def _suggests_damage(error: BaseException) -> bool:
    return isinstance(error, _DAMAGE) or str(error).startswith(_DAMAGE_CODES)


def _in_words(error: BaseException) -> str:
    return " ".join(str(_root(error)).partition("[tensorstore_spec")[0].split())[-300:]


@contextmanager
def _without_orbaxs_logging() -> Iterator[None]:
    """It logs through absl, which would also set up the host program's logging if that has none."""
    root, absl, handler = logging.getLogger(), logging.getLogger("absl"), logging.NullHandler()
    level = absl.level
    absl.setLevel(logging.CRITICAL)
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
        absl.setLevel(level)


@contextmanager
def _quietly() -> Iterator[None]:
    """A failed read or write leaves a task for each array, and each prints its own failure.

    They do so at any later time, so after a failure the filters stay.
    """
    logger, hook = logging.getLogger("asyncio"), sys.unraisablehook

    def is_not_tensorstores(record: logging.LogRecord) -> bool:
        return not any(mark in record.getMessage() for mark in ("tensorstore_spec", "OCDBT"))

    def unless_too_late(failure: Any) -> None:
        if str(failure.exc_value) != "Event loop is closed":
            hook(failure)

    logger.addFilter(is_not_tensorstores)
    sys.unraisablehook = unless_too_late
    with _without_orbaxs_logging():
        yield
    logger.removeFilter(is_not_tensorstores)
    sys.unraisablehook = hook


def _try_reading(path: Path, choose: Choose) -> Saved | str:
    """A checkpoint, or else what seems damaged in it. Any other failure is an OSError."""
    try:
        notes = files.notes_of(path)
        items = choose(list(notes["checksums"]))
        with _quietly():
            trees = ocp.load_checkpointables(path, dict.fromkeys(items)) if items else {}
        trees = jax.device_get(trees)
        if any(checksum(trees[item]) != notes["checksums"][item] for item in items):
            return "its numbers are not those that were saved"
        return Progress(**notes["progress"]), trees
    except MemoryError:
        raise
    except Exception as error:  # Orbax raises another kind for each file that it can trip on
        if _suggests_damage(_root(error)):
            return "a file is missing, cut short or garbled"
        raise OSError from error


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self._run = run_folder.resolve()  # Orbax fails late on a relative path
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
                f"cannot read the checkpoint of step {step} in {self._folder}: {_in_words(error)}; "
                "nothing was changed, so try again once its disk works"
            ) from error

    def _read(self, step: int, choose: Choose) -> Saved | None:
        """Nothing if a trainer has dropped it, or if it proves damaged, which is reported once."""
        with self._reading(step) as path:
            if isinstance(found := _try_reading(path, choose), str):
                # It is damage only if the disk gives every file, and the same thing happens again.
                for file in files.own_files(path):
                    with suppress(FileNotFoundError):
                        file.read_bytes()
                found = _try_reading(path, choose)
            if not isinstance(found, str):
                with suppress(FileNotFoundError):
                    self._check_vocabulary(path)
                return found
            if step in files.steps_in(self._folder):
                console.print(f"the checkpoint of step {step} is damaged, and is not used: {found}")
                self.damaged.add(step)
            return None

    def _check_vocabulary(self, checkpoint: Path) -> None:
        """Weights of the same shapes would answer in other tokens, without an error."""
        if files.notes_of(checkpoint).get("vocabulary") not in (
            None,
            vocabulary_checksum(self._run),
        ):
            raise InputError(
                f"{checkpoint} was saved with another {VOCABULARY} than {self._run} has; "
                "they are of two runs, so put the run's own files back"
            )

    def _first_sound(self, choose: Choose, preferred: int | None = None) -> Saved:
        """Listed anew after each failure, as a trainer may be saving and dropping them."""
        while steps := [step for step in files.steps_in(self._folder) if step not in self.damaged]:
            if found := self._read(preferred if preferred in steps else steps[0], choose):
                return found
        if not files.steps_in(self._folder):
            raise TrainingError(f"the checkpoints in {self._folder} have gone; mount their disk")
        raise InputError(
            f"every checkpoint in {self._folder} is damaged; "
            "restore a copy, or train again with --overwrite"
        )

    def recover(self) -> Progress:
        """Where training goes on from. Damaged checkpoints past it are set aside."""
        with hosts.together():
            if files.steps_in(self._folder):
                self._latest, _ = self._first_sound(list)
        for step in self.damaged if hosts.is_first() else ():
            files.set_aside(self._folder / str(step), "damaged")
        self.damaged.clear()
        return self._latest

    def latest(self) -> Progress:
        return self._first_sound(lambda _: [])[0]

    def best(self) -> tuple[Progress, Params]:
        """The current stage's best parameters, or else the latest. Averaged ones, if kept."""
        progress, trees = self._first_sound(
            lambda items: ["average" if "average" in items else "params"], self.latest().best_step
        )
        return progress, trees.popitem()[1]

    def load(self, step: int, shapes: dict[str, Tree]) -> dict[str, Tree]:
        """On the host, in the form of `shapes`."""
        like = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), _present(shapes))
        with self._reading(step) as path:
            try:
                with _quietly():
                    return ocp.load_checkpointables(path, like)
            except LookupError as error:
                raise OSError from error

    def try_saving(self, items: dict[str, Tree]) -> None:
        """Finds a disk that cannot take a checkpoint before any work is at stake."""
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
        kept = {step for own in (progress, self._latest) for step in (own.step, own.best_step)}
        if hosts.is_first():
            write_private(self._run / SAVED, b"")
            files.delete(self._folder, {*files.steps_in(self._folder)} - kept)
        self._latest = progress

    def _write(self, name: str, progress: Progress, items: dict[str, Tree], failure: str) -> None:
        items, path = jax.device_get(_present(items)), self._folder / name
        checksums = {name: checksum(tree) for name, tree in items.items()}
        notes: dict[str, Any] = {"progress": asdict(progress), "checksums": checksums}
        try:
            notes["vocabulary"] = vocabulary_checksum(self._run)
            with ExitStack() as stack:
                with hosts.together():  # the others must not look while the first deletes
                    if hosts.is_first():
                        self._check_mounted()
                        self._check_unshared()
                        notes["owner"] = files.Owner.of(self._run).stamp()
                        self._folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
                        files.delete(self._folder, ())
                        stack.enter_context(files.vacated(path))
                with _quietly():
                    ocp.save_checkpointables(path.resolve(), items, custom_metadata=notes)
                if hosts.is_first():
                    make_private(path, *path.rglob("*"))
        except (OSError, ValueError, RuntimeError) as error:
            raise TrainingError(
                f"{failure}: {_in_words(error)}; {self._folder} must be mounted, have room and "
                f"allow renaming, and the same command then goes on from step {self._latest.step}"
            ) from error
        self._has_saved = True

    def _check_unshared(self) -> None:
        if files.Owner.of(self._run).is_linked and files.has_another_runs(self._folder):
            raise OSError("another run has begun to save its checkpoints there")

    def _check_mounted(self) -> None:
        """Or Orbax would make the folders anew, under the mount point of a disk that has gone."""
        (self._run / MANIFEST).stat()
        if self._latest.step not in (0, *files.steps_in(self._folder)):
            raise OSError(f"the checkpoint of step {self._latest.step} has gone")
