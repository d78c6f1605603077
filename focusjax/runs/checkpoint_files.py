"""A run's checkpoints as files: which of them are its own, and deleting those and no others."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

from focusjax.core.errors import TrainingError

MANIFEST = "run.json"
CHECKPOINTS = "checkpoints"
TRIAL = "focusjax-trial"

_NOTES = "_CHECKPOINT_METADATA"
_WRITTEN_ONCE = "vocabulary.json"
_ITEMS = "params", "optimizer", "average"
_OWN_FILE = re.compile(
    rf"""{_NOTES} | commit_success\.txt | orbax\.checkpoint
    | ({"|".join(_ITEMS)})/
      ( _METADATA | _sharding | array_metadatas/process_\d+
      | (ocdbt\.process_\d+/)? (manifest\.ocdbt | d/[0-9a-f]{{32}}) )""",
    re.VERBOSE,
)
_DROPPED = "focusjax-dropped"
_SET_ASIDE = re.compile(rf"\d+\.({_DROPPED}|damaged)\d*")
_UNFINISHED = re.compile(rf"(\d+|{TRIAL})\.orbax-checkpoint-tmp.*|{TRIAL}")


def notes_of(checkpoint: Path) -> dict[str, Any]:
    return json.loads((checkpoint / _NOTES).read_bytes())["custom_metadata"]


def manifest_of(run: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((run / MANIFEST).read_bytes())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _stamp_of(checkpoint: Path) -> dict[str, Any] | None:
    """It is empty in a checkpoint of format 1 or 2, and None if the notes are damaged."""
    try:
        return dict(notes_of(checkpoint).get("owner", {}))
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return None


def saver_of(checkpoint: Path) -> Path | None:
    """Where its run was when it was saved."""
    folder = (_stamp_of(checkpoint) or {}).get("folder")
    return Path(folder) if folder else None


@dataclass(frozen=True)
class Owner:
    """A run, as its checkpoints know it. Each has the `stamp` of the run that saved it.

    A copy of a run has the same id, and through a link it may see the same checkpoints. So each
    `train` command has an id too, and the stamp tells the very folder that it ran in.
    """

    run: Path
    run_id: str | None
    command_ids: list[str]

    @classmethod
    def of(cls, run: Path) -> Self:
        manifest = manifest_of(run)
        return cls(run.resolve(), manifest.get("run_id"), manifest.get("command_ids", []))

    @property
    def is_linked(self) -> bool:
        return not self._holds(self.run / CHECKPOINTS)

    def stamp(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "command_id": self.command_ids[-1],
            "folder": str(self.run),
            "inode": self._inode(),
        }

    def can_load(self, checkpoint: Path) -> bool:
        if (stamp := _stamp_of(checkpoint)) is None:  # Reading it will report the damage.
            return True
        is_in_history = not stamp or stamp.get("command_id") in self.command_ids
        return stamp.get("run_id") == self.run_id and (is_in_history or self._holds(checkpoint))

    def saved_here(self, checkpoint: Path) -> bool:
        """Whether this folder saved it, rather than the one that this is a copy of."""
        inode = self._inode()
        return inode is not None and (_stamp_of(checkpoint) or {}).get("inode") == inode

    def can_delete(self, checkpoint: Path) -> bool:
        return self.can_load(checkpoint) and (not self.is_linked or self.saved_here(checkpoint))

    def _holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.run)

    def _inode(self) -> list[int] | None:
        """Renaming the folder keeps it, and no copy has it. The time tells a reused number."""
        with suppress(FileNotFoundError):
            return [self.run.stat().st_ino, (self.run / _WRITTEN_ONCE).lstat().st_ctime_ns]
        return None


def _is_another_tools(checkpoint: Path) -> bool:
    try:
        notes = json.loads((checkpoint / _NOTES).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):  # as one of ours may be damaged
        return False
    return "progress" not in str(notes)


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def files_in(folder: Path) -> list[Path]:
    """Unlike `rglob`, it does not take a folder that it cannot read for an empty one."""
    walk = os.walk(folder, onerror=_unless_gone)
    return [Path(root, name) for root, _, names in walk for name in names]


def own_files(checkpoint: Path) -> list[Path]:
    if _is_another_tools(checkpoint):
        return []
    files = [*checkpoint.glob("*"), *(file for n in _ITEMS for file in files_in(checkpoint / n))]
    return [file for file in files if _OWN_FILE.fullmatch(file.relative_to(checkpoint).as_posix())]


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        if folder.is_symlink():
            raise TrainingError(
                f"{folder} is a link to {folder.readlink()}, which is not there; mount its disk"
            ) from None
        return []


def _checkpoints_in(folder: Path) -> list[Path]:
    """Of any run. A checkpoint takes its step's name only when it is whole."""
    named = (path for path in _entries(folder) if re.fullmatch(r"0|[1-9][0-9]*", path.name))
    return [path for path in named if own_files(path)]


def steps_in(folder: Path) -> list[int]:
    """Those of the run that `folder` is in, the newest first."""
    checkpoints = _checkpoints_in(folder)
    owner = Owner.of(folder.parent)
    return sorted((int(path.name) for path in checkpoints if owner.can_load(path)), reverse=True)


def has_another_runs(folder: Path) -> bool:
    checkpoints = _checkpoints_in(folder)
    return not all(map(Owner.of(folder.parent).can_load, checkpoints))


def set_aside(path: Path, reason: str) -> Path:
    names = (path.with_name(f"{path.name}.{reason}{number or ''}") for number in count())
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def _delete_own(checkpoint: Path) -> None:
    for file in own_files(checkpoint):
        way = [checkpoint / part for part in file.relative_to(checkpoint).parents]
        # What is behind a link was moved by the user, or is another run's. Only the link goes.
        links = [folder for folder in way if folder.is_symlink()]
        (links[-1] if links else file).unlink(missing_ok=True)
        for folder in way:
            with suppress(OSError):  # It holds something more.
                folder.rmdir()


def delete(folder: Path, steps: Iterable[int], damaged_too: bool = False) -> None:
    """Also what a kill left unfinished. A user's file among them stays where it is."""
    # Renamed first, so that a kill leaves no part of one under a step's name.
    dropped = filter(Owner.of(folder.parent).can_delete, (folder / str(step) for step in steps))
    renamed = {set_aside(path, _DROPPED): path for path in dropped}
    for path in _entries(folder):
        if _UNFINISHED.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
        elif (aside := _SET_ASIDE.fullmatch(path.name)) and (damaged_too or aside[1] == _DROPPED):
            _delete_own(path)
    for path, original in renamed.items():
        if path.exists():
            path.rename(original)


@contextmanager
def vacated(path: Path) -> Iterator[None]:
    """Orbax writes only a new folder, so a user's files there step aside, and then come back."""
    aside = set_aside(path, "kept") if os.path.lexists(path) else None
    try:
        yield
    finally:
        if aside and not path.exists():
            aside.rename(path)
        elif aside and not (aside.is_symlink() or (aside / _NOTES).exists()):
            for file in files_in(aside):
                os.renames(file, path / file.relative_to(aside))
