"""A run folder's files: their names, and claiming, locking and deleting them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from focusjax.data.codec import LABELLER, TOKENIZER, VOCABULARY
from focusjax.errors import InputError

MANIFEST = "run.json"
CONFIG = "config.yaml"
CHECKPOINTS = "checkpoints"
METRICS = "metrics.jsonl"
EVENTS = "tensorboard"
PREDICTIONS = "predictions.jsonl"
NAMES = "focus_names.json"
LOCK = "train.lock"
# The manifest is deleted last and written first, so that a half-made run is known as ours.
OWN_FILES = (
    CHECKPOINTS,
    EVENTS,
    METRICS,
    PREDICTIONS,
    NAMES,
    LABELLER,
    TOKENIZER,
    VOCABULARY,
    CONFIG,
    MANIFEST,
)


def has_checkpoint(folder: Path) -> bool:
    return any(path.name.isdigit() for path in folder.glob(f"{CHECKPOINTS}/*"))


def check_usable(folder: Path) -> None:
    """Refuse a place where a new run would write over someone else's files."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out must be a folder")
    clashes = [name for name in OWN_FILES if (folder / name).exists()]
    if clashes and MANIFEST not in clashes:
        raise InputError(f"{folder} is not a run but has {clashes[0]}; choose another --out")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes out. The system lets go of the lock when its holder dies."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another process is training {folder}; end it, or choose another --out"
        ) from None
    try:
        yield
    finally:
        lock.release()
        if missing and not (folder / MANIFEST).exists():  # the input was refused
            (folder / LOCK).unlink(missing_ok=True)
            with suppress(OSError):
                for path in missing:
                    path.rmdir()


def delete_run(folder: Path) -> None:
    """Delete a run's own files, and leave any others."""
    for path in (folder / name for name in OWN_FILES):
        if path.is_dir():
            # Renamed first, so that a kill leaves no half of a run to be resumed.
            old = path.with_name(f"{path.name}.deleting")
            shutil.rmtree(old, ignore_errors=True)
            shutil.rmtree(path.rename(old))
        else:
            path.unlink(missing_ok=True)


def metric_lines(folder: Path) -> list[bytes]:
    """Without a last line that a kill cut short."""
    path = folder / METRICS
    return path.read_bytes().split(b"\n")[:-1] if path.is_file() else []
