"""A run folder's files: their names, and claiming, locking and deleting them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from focusjax.core.errors import InputError, TrainingError
from focusjax.core.files import write_whole
from focusjax.corpus.folders import SPLITS
from focusjax.runs import checkpoint_files
from focusjax.runs.checkpoint_files import CHECKPOINTS, steps_in
from focusjax.tokens.codec import LABELLER, TOKENIZER, VOCABULARY

MANIFEST = "run.json"
CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
EVENTS = "tensorboard"
PREDICTIONS = "predictions.jsonl"
NAMES = "focus_names.json"
CONFIDENCE = "confidence.npz"
TRAINED_ON = "trained_on.npy"  # a hash of each conversation
RECORDS = "focusjax-records"  # a copy of data that was given in memory
LOCK = "train.lock"
SAVED = ".focusjax-saved"  # there once a checkpoint is, even if that is on another disk

_SIGNS_OF_A_CHECKPOINT = SAVED, PREDICTIONS, NAMES
_FILES = (
    *_SIGNS_OF_A_CHECKPOINT,
    METRICS,
    CONFIDENCE,
    TRAINED_ON,
    LABELLER,
    TOKENIZER,
    VOCABULARY,
    CONFIG,
)
_IN_OWN_EVENTS = b"train/examples_per_s"


def has_checkpoint(folder: Path) -> bool:
    """A disk that is not mounted looks like an empty folder, and must not pass for a new run."""
    if steps_in(folder / CHECKPOINTS):
        return True
    if is_run(folder) and any((folder / name).exists() for name in _SIGNS_OF_A_CHECKPOINT):
        raise TrainingError(
            f"the checkpoints in {folder / CHECKPOINTS} have gone; "
            "mount their disk, or put them back"
        )
    return False


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def is_run(folder: Path) -> bool:
    """Other tools write a `run.json` too."""
    return {"format_version", "data_fingerprint"} <= _manifest(folder).keys()


def is_export(folder: Path) -> bool:
    return is_run(folder) and bool(_manifest(folder).get("exported"))


def _holds_something(path: Path) -> bool:
    return path.is_file() or any(own.name != "lost+found" for own in path.glob("*"))


def check_usable(folder: Path) -> None:
    """Refuse a place where a new run would write over someone else's files."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out must be a folder")
    if is_export(folder):
        raise InputError(
            f"{folder} is an export, and cannot be trained on; "
            f"choose another --out, and add train.start_from={folder}"
        )
    if is_run(folder):
        return
    if (folder / MANIFEST).exists():
        raise InputError(
            f"{folder / MANIFEST} is another tool's, or is damaged; "
            "restore it from a copy, or choose another --out"
        )
    clashes = [name for name in _FILES if os.path.lexists(folder / name)]
    # An empty folder is no clash: it may be a link to a larger disk.
    clashes += [name for name in (CHECKPOINTS, EVENTS) if _holds_something(folder / name)]
    if clashes:
        raise InputError(f"{folder} is not a run but has {clashes[0]}; choose another --out")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes out. The system lets go of the lock when its holder dies."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    if not is_run(folder) and (folder / LOCK).exists() and (folder / LOCK).stat().st_size:
        raise InputError(f"{folder} has another tool's {LOCK}; choose another --out")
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


def clear_run(folder: Path) -> None:
    """Delete what a run wrote, but for its manifest, by which a half-made run is known as ours."""
    steps = steps_in(folder / CHECKPOINTS)
    for name in _SIGNS_OF_A_CHECKPOINT:
        (folder / name).unlink(missing_ok=True)
    checkpoint_files.delete(folder / CHECKPOINTS, steps, damaged_too=True)
    for path in (folder / EVENTS).glob("events.out.tfevents.*"):
        if path.is_file() and _IN_OWN_EVENTS in path.read_bytes():
            path.unlink()
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)


def keep_records(folder: Path, splits: Path) -> None:
    """A split that is not given again stays, as this may be its only copy."""
    for path in splits.iterdir():
        write_whole(folder / RECORDS / path.name, path.read_bytes())


def drop_records(folder: Path) -> None:
    for split in SPLITS:
        (folder / RECORDS / f"{split}.jsonl").unlink(missing_ok=True)
    with suppress(OSError):  # unless it holds something
        (folder / RECORDS).rmdir()


def logged(folder: Path) -> list[dict[str, Any]]:
    """The lines of the metrics, without any that a kill or a failing disk left unreadable."""
    path, lines = folder / METRICS, []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            lines.append(json.loads(line))
    return [line for line in lines if isinstance(line, dict) and "step" in line]
