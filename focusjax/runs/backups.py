"""Copies of a run on a slow disk that keeps what is deleted, as Google Drive does in its Trash.

There are two zip files, written over in turn. Nothing is deleted, and one of them is always whole.
A notebook's kernel imports this just after pip has replaced its packages, so it needs none.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from focusjax.core.errors import TrainingError
from focusjax.core.files import PRIVATE_FILE, make_private
from focusjax.runs.checkpoint_files import CHECKPOINTS, files_in, metadata_of, orbax_files, steps_in


def _serial_number(backup: Path) -> int:
    """Returns a backup's serial number. It is 0 if the file is missing or truncated."""
    with suppress(FileNotFoundError, BadZipFile, ValueError), ZipFile(backup) as archive:
        return int(archive.comment)
    return 0


def _worth_keeping(run: Path) -> list[Path]:
    """Returns the run's files, with only the latest checkpoint and the best one."""
    folder = run / CHECKPOINTS
    files = [file for file in files_in(run) if folder not in file.parents]
    latest = steps_in(folder)[0]
    best = metadata_of(folder / str(latest))["progress"]["best_step"]
    return files + [
        file for step in {latest, best} - {None} for file in orbax_files(folder / str(step))
    ]


class Backups:
    def __init__(self, run: Path, folder: Path) -> None:
        self._run, self._folder = run, folder
        both = (folder / f"focusjax-backup-{name}.zip" for name in "ab")
        self._newer, self._older = sorted(both, key=_serial_number, reverse=True)

    def save(self) -> Path | None:
        """Backs up a run that has a checkpoint. No process may be training it."""
        if not steps_in(self._run / CHECKPOINTS):
            return None
        self._folder.mkdir(parents=True, exist_ok=True)
        number = max(_serial_number(self._newer), _serial_number(self._older)) + 1
        self._older.touch(PRIVATE_FILE)
        with ZipFile(self._older, "w") as archive:
            for file in _worth_keeping(self._run):
                archive.write(file, file.relative_to(self._run))
            archive.comment = str(number).encode()
        self._newer, self._older = self._older, self._newer
        return self._newer

    def restore(self) -> Path | None:
        """Restores the run if it is missing, and returns the backup that it came from."""
        if self._run.exists():
            return None
        self._run.parent.mkdir(parents=True, exist_ok=True)
        for _ in range(2):
            if _serial_number(self._newer):
                with suppress(BadZipFile):
                    return self._restore_from(self._newer)
            self._newer, self._older = self._older, self._newer
        if self._newer.exists() and self._older.exists():
            raise TrainingError(f"both backups in {self._folder} are damaged; restore an older one")
        # The run may have been trained in the backup folder itself.
        return self._restore_from(self._folder) if steps_in(self._folder / CHECKPOINTS) else None

    def _restore_from(self, source: Path) -> Path:
        with TemporaryDirectory(dir=self._run.parent) as work:
            copy = Path(work, "run")
            if source.is_dir():
                shutil.copytree(source, copy, ignore=shutil.ignore_patterns("focusjax-backup-*"))
            else:
                with ZipFile(source) as archive:
                    archive.extractall(copy)
            make_private(copy, *copy.rglob("*"))
            copy.rename(self._run)
        return source
