"""Finds which checkpoints belong to a run, and deletes those and nothing else.

Orbax's `CheckpointManager` is not used for retention, because it deletes a step's whole folder.
That folder may hold a file of the user's, or be shared with a copy of the run through a link. So we
delete file by file, which takes knowing the names that Orbax writes.
"""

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

_METADATA = "_CHECKPOINT_METADATA"
_FILE_WRITTEN_ONCE = "vocabulary.json"
_ITEMS = "params", "optimizer", "average"
_ORBAX_FILE = re.compile(
    rf"""{_METADATA} | commit_success\.txt | orbax\.checkpoint
    | ({"|".join(_ITEMS)})/
      ( _METADATA | _sharding | array_metadatas/process_\d+
      | (ocdbt\.process_\d+/)? (manifest\.ocdbt | d/[0-9a-f]{{32}}) )""",
    re.VERBOSE,
)
_DROPPED = "focusjax-dropped"
_SET_ASIDE = re.compile(rf"\d+\.({_DROPPED}|damaged)\d*")
_UNFINISHED = re.compile(rf"(\d+|{TRIAL})\.orbax-checkpoint-tmp.*|{TRIAL}")


def metadata_of(checkpoint: Path) -> dict[str, Any]:
    return json.loads((checkpoint / _METADATA).read_bytes())["custom_metadata"]


def manifest_of(run: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((run / MANIFEST).read_bytes())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _stamp_of(checkpoint: Path) -> dict[str, Any] | None:
    """Returns the owner's stamp. It is empty if there is none, and None if it is damaged."""
    try:
        return dict(metadata_of(checkpoint).get("owner", {}))
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return None


def saver_of(checkpoint: Path) -> Path | None:
    """Returns the folder in which the checkpoint's run was when it saved it."""
    folder = (_stamp_of(checkpoint) or {}).get("folder")
    return Path(folder) if folder else None


@dataclass(frozen=True)
class Owner:
    """A run's identity. Each checkpoint carries the `stamp` of the run that saved it.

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
        """Identifies the folder across renames but not copies. The time guards against reuse."""
        with suppress(FileNotFoundError):
            return [self.run.stat().st_ino, (self.run / _FILE_WRITTEN_ONCE).lstat().st_ctime_ns]
        return None


def _is_another_tools(checkpoint: Path) -> bool:
    try:
        metadata = json.loads((checkpoint / _METADATA).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):  # One of ours may be damaged.
        return False
    return "progress" not in str(metadata)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def files_in(folder: Path) -> list[Path]:
    """Lists files recursively. Unlike `rglob`, it raises on a folder that it cannot read."""
    walk = os.walk(folder, onerror=_raise_unless_gone)
    return [Path(root, name) for root, _, names in walk for name in names]


def orbax_files(checkpoint: Path) -> list[Path]:
    if _is_another_tools(checkpoint):
        return []
    files = [*checkpoint.glob("*"), *(file for n in _ITEMS for file in files_in(checkpoint / n))]
    return [
        file for file in files if _ORBAX_FILE.fullmatch(file.relative_to(checkpoint).as_posix())
    ]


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
    """Lists those of any run. Orbax gives a checkpoint its step's name only once it is whole."""
    named = (path for path in _entries(folder) if re.fullmatch(r"0|[1-9][0-9]*", path.name))
    return [path for path in named if orbax_files(path)]


def steps_in(folder: Path) -> list[int]:
    """Returns the steps that were saved by the run that `folder` is in, the newest first."""
    checkpoints = _checkpoints_in(folder)
    owner = Owner.of(folder.parent)
    return sorted((int(path.name) for path in checkpoints if owner.can_load(path)), reverse=True)


def has_another_runs(folder: Path) -> bool:
    checkpoints = _checkpoints_in(folder)
    return not all(map(Owner.of(folder.parent).can_load, checkpoints))


def set_aside(path: Path, reason: str) -> Path:
    names = (path.with_name(f"{path.name}.{reason}{number or ''}") for number in count())
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def _delete_orbax_files(checkpoint: Path) -> None:
    for file in orbax_files(checkpoint):
        parents = [checkpoint / part for part in file.relative_to(checkpoint).parents]
        # What is behind a link was moved by the user, or is another run's. Only the link goes.
        links = [folder for folder in parents if folder.is_symlink()]
        (links[-1] if links else file).unlink(missing_ok=True)
        for folder in parents:
            with suppress(OSError):  # It holds something more.
                folder.rmdir()


def delete(folder: Path, steps: Iterable[int], damaged_too: bool = False) -> None:
    """Deletes these steps, and whatever a kill left unfinished. A user's files stay in place."""
    # They are renamed first, so that a kill leaves no partial checkpoint under a step's name.
    dropped = filter(Owner.of(folder.parent).can_delete, (folder / str(step) for step in steps))
    renamed = {set_aside(path, _DROPPED): path for path in dropped}
    for path in _entries(folder):
        if _UNFINISHED.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
        elif (aside := _SET_ASIDE.fullmatch(path.name)) and (damaged_too or aside[1] == _DROPPED):
            _delete_orbax_files(path)
    for path, original in renamed.items():
        if path.exists():
            path.rename(original)


@contextmanager
def vacated(path: Path) -> Iterator[None]:
    """Moves a user's files out of `path` for a while, since Orbax writes only a new folder."""
    aside = set_aside(path, "kept") if os.path.lexists(path) else None
    try:
        yield
    finally:
        if aside and not path.exists():
            aside.rename(path)
        elif aside and not (aside.is_symlink() or (aside / _METADATA).exists()):
            for file in files_in(aside):
                os.renames(file, path / file.relative_to(aside))
