"""A run folder's files: their names, and claiming, locking and deleting them."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from focusjax.core.errors import InputError, TrainingError
from focusjax.core.files import PRIVATE_FILE, PRIVATE_FOLDER, make_private, write_private
from focusjax.corpus.folders import SPLITS
from focusjax.runs import checkpoint_files
from focusjax.runs.checkpoint_files import CHECKPOINTS, MANIFEST, manifest_of, steps_in
from focusjax.tokens.codec import FACTS, LABELLER, TOKENIZER, VOCABULARY

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
EVENTS = "tensorboard"
PREDICTIONS = "predictions.jsonl"
PREDICTED_AT = ".focusjax-predicted-at"  # It holds the latest step when they were made.
NAMES = "focus_names.json"
CONFIDENCE = "confidence.npz"
TRAINED_ON = "trained_on.npy"  # It holds a hash of each training conversation.
RECORDS = "focusjax-records"  # It holds a copy of data that was given in memory.
LOCK = "train.lock"
SAVED = ".focusjax-saved"  # It exists once a checkpoint does, even if that is on another disk.

_SIGNS_OF_A_CHECKPOINT = SAVED, PREDICTIONS, NAMES
_FILES = (
    *_SIGNS_OF_A_CHECKPOINT,
    PREDICTED_AT,
    METRICS,
    CONFIDENCE,
    TRAINED_ON,
    FACTS,
    LABELLER,
    TOKENIZER,
    VOCABULARY,
    CONFIG,
)
_TAG_IN_OUR_EVENTS = b"train/examples_per_s"


def has_checkpoint(folder: Path) -> bool:
    """Whether the run has one. It raises if they have gone, as with an unmounted disk."""
    if steps_in(folder / CHECKPOINTS):
        return True
    if is_run(folder) and any((folder / name).exists() for name in _SIGNS_OF_A_CHECKPOINT):
        if checkpoint_files.has_another_runs(folder / CHECKPOINTS):
            raise InputError(
                f"the checkpoints in {(folder / CHECKPOINTS).resolve()} are another run's, and "
                f"none of {folder}'s own is there; put those back, or use the other run"
            )
        raise TrainingError(
            f"the checkpoints in {folder / CHECKPOINTS} have gone; "
            "mount their disk, or put them back"
        )
    return False


def latest_step(folder: Path) -> int:
    return max(steps_in(folder / CHECKPOINTS), default=0)


def has_stale_predictions(folder: Path) -> bool:
    """Whether the run has trained further since its predictions were made."""
    note = folder / PREDICTED_AT
    return note.exists() and note.read_bytes() != str(latest_step(folder)).encode()


def is_run(folder: Path) -> bool:
    """Whether the folder has a `run.json` of ours. Other tools write that name too."""
    return {"format_version", "data_fingerprint"} <= manifest_of(folder).keys()


def is_export(folder: Path) -> bool:
    return is_run(folder) and bool(manifest_of(folder).get("exported"))


def check_outside_exports(path: Path) -> None:
    """Refuses a path inside an export, which is handed to others and so must never gain a file."""
    for folder in (path.resolve(), *path.resolve().parents):
        with suppress(PermissionError):
            if is_export(folder):
                raise InputError(
                    f"{folder} is not an empty folder but an export, which is never written to; "
                    f"choose another place. To train from it, add train.start_from={folder}"
                )


def _holds_something(path: Path) -> bool:
    return path.is_file() or any(entry.name != "lost+found" for entry in path.glob("*"))


def check_usable(folder: Path) -> None:
    """Refuses a folder in which a new run would write over someone else's files."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out must be a folder")
    check_outside_exports(folder)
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
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    if not is_run(folder) and (folder / LOCK).exists() and (folder / LOCK).stat().st_size:
        raise InputError(f"{folder} has another tool's {LOCK}; choose another --out")
    if is_run(folder) and (folder / LOCK).is_symlink():  # It is the lock of another run.
        (folder / LOCK).unlink()
    lock = FileLock(folder / LOCK, mode=PRIVATE_FILE)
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
        if missing and not (folder / MANIFEST).exists():  # The input was refused.
            (folder / LOCK).unlink(missing_ok=True)
            with suppress(OSError):
                for path in missing:
                    path.rmdir()


def clear_run(folder: Path) -> None:
    """Deletes what a run wrote, except the manifest, which marks a half-made run as ours."""
    steps = steps_in(folder / CHECKPOINTS)
    for name in _SIGNS_OF_A_CHECKPOINT:
        (folder / name).unlink(missing_ok=True)
    checkpoint_files.delete(folder / CHECKPOINTS, steps, damaged_too=True)
    for path in (*_event_files(folder), *(folder / name for name in _FILES)):
        path.unlink(missing_ok=True)


def _event_files(folder: Path) -> list[Path]:
    paths = (folder / EVENTS).glob("events.out.tfevents.*")
    return [path for path in paths if path.is_file() and _TAG_IN_OUR_EVENTS in path.read_bytes()]


def replace_file_links(folder: Path) -> None:
    """Replaces links by copies, since the run that they lead to may change or delete its files."""
    for path in (folder / name for name in (MANIFEST, *_FILES)):
        if path.is_symlink() and path.is_file():
            write_private(path, path.read_bytes())


def make_run_private(folder: Path) -> None:
    """Makes the run's files private. A user's own files and folders stay as they are."""
    make_private(*(folder / name for name in (MANIFEST, *_FILES)), *_event_files(folder))
    if not (folder / RECORDS).is_symlink():
        make_private(*(folder / RECORDS / f"{split}.jsonl" for split in SPLITS))
    owner = checkpoint_files.Owner.of(folder)
    for step in steps_in(folder / CHECKPOINTS):
        checkpoint = folder / CHECKPOINTS / str(step)
        if owner.can_delete(checkpoint) and not checkpoint.is_symlink():
            make_private(checkpoint, *checkpoint_files.orbax_files(checkpoint))


def keep_records(folder: Path, splits: Path) -> None:
    """Copies the splits into the run. One that is not given again stays, as it may be unique."""
    records = folder / RECORDS
    if records.is_symlink():  # It may lead to those of another run.
        shared = records.resolve()
        records.unlink()
        if shared.is_dir():
            shutil.copytree(shared, records)
    records.mkdir(PRIVATE_FOLDER, exist_ok=True)
    for path in splits.iterdir():
        write_private(records / path.name, path.read_bytes())


def drop_records(folder: Path) -> None:
    if (folder / RECORDS).is_symlink():
        (folder / RECORDS).unlink()
    for split in SPLITS:
        (folder / RECORDS / f"{split}.jsonl").unlink(missing_ok=True)
    with suppress(OSError):  # It holds something else.
        (folder / RECORDS).rmdir()


def logged(folder: Path) -> list[dict[str, Any]]:
    """Returns the lines of metrics.jsonl, except those that a kill or a bad disk has garbled."""
    path = folder / METRICS
    lines = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            lines.append(json.loads(line))
    return [line for line in lines if isinstance(line, dict) and "step" in line]
