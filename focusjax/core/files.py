"""Paths that users give, and writing files so that nothing of theirs is lost."""

import gzip
import os
import re
import shutil
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from uuid import uuid4

from focusjax.core.errors import InputError

# It also matches a single slash, which is what `Path` leaves of the two.
_BUCKET = re.compile(r"(gs|gcs|s3[an]?|az|abfss?|wasbs?|adl|hdfs|oss|r2|hf):/\S*", re.IGNORECASE)
_GZIP_WBITS = 31
_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_STAGING = ".focusjax-staging-"
PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700


def refuse_buckets(*paths: object) -> None:
    """Refuses cloud URLs, before a library can look for credentials or make a folder `gs:`."""
    for path in map(str, paths):
        if _BUCKET.match(path):
            raise InputError(
                f"{path} is a bucket's URL, and focusjax reads and writes only files; "
                "mount the bucket, as gcsfuse or rclone does, and give the folder's path"
            )


def check_writable(path: Path) -> None:
    """Tries a write in the nearest folder that exists, so that a bad path is found early."""
    try:
        target = path.resolve()
        folder = next(parent for parent in (target, *target.parents) if parent.exists())
        with TemporaryFile(dir=folder.parent if target.is_file() else folder, buffering=0) as trial:
            trial.write(b"0")
    except OSError as error:
        raise InputError(
            f"cannot write to {path}: {error.strerror}; choose another --out"
        ) from None


def make_private(*paths: Path) -> None:
    """Takes all permissions from group and others. It follows no link, and enters no folder."""
    for path in paths:
        with suppress(OSError):  # It is missing, or its disk has no permissions.
            mode = path.lstat().st_mode
            if mode & _GROUP_AND_OTHERS and not stat.S_ISLNK(mode):
                path.chmod(mode & ~_GROUP_AND_OTHERS)


def write_whole(path: Path, content: bytes, *, private: bool = True) -> None:
    """Writes a file atomically. It writes through a link, and keeps the file's permissions.

    Most of what we write quotes the user's text, so a new file is `private` to its owner.
    """
    target = path.resolve()
    with _replacing(target, path, PRIVATE_FILE if private else 0o666) as partial:
        with suppress(OSError):  # The file is new, or its disk has no permissions.
            partial.chmod(target.stat().st_mode | stat.S_IWUSR)  # It is still empty.
        partial.write_bytes(content)
        with suppress(OSError):
            shutil.copymode(target, partial)


def write_private(path: Path, content: bytes) -> None:
    """Writes a run's file atomically. It replaces a link, which may lead into another run."""
    with _replacing(path, path, PRIVATE_FILE) as partial:
        partial.write_bytes(content)


@contextmanager
def _replacing(target: Path, shown: Path, mode: int) -> Iterator[Path]:
    partial = target.with_name(f".{uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(mode)
        yield partial
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(shown)) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def check_empty(folder: Path) -> None:
    """Refuses a folder that has more than a new disk's lost+found or our own staging folders."""
    if folder.exists() and not (
        folder.is_dir()
        and all(name == "lost+found" or name.startswith(_STAGING) for name in os.listdir(folder))  # noqa: PTH208
    ):
        raise InputError(f"{folder} exists, and is not an empty folder; choose another --out")
    check_writable(folder)


@contextmanager
def staged_folder(out: Path, last: str) -> Iterator[Path]:
    """Yields a folder whose files then appear in `out`: all of them, or after a failure none.

    An `out` that exists may be a mount point, which cannot be replaced. The files are then moved
    into it one by one, and the one named `last` shows that they are all there.
    """
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=_STAGING, dir=out if out.exists() else out.parent) as work:
        staged = Path(work, "staged")
        staged.mkdir()
        yield staged
        check_empty(out)
        if not out.exists():
            staged.rename(out)
            return
        names = sorted((path.name for path in staged.iterdir()), key=last.__eq__)
        try:
            for name in names:
                (staged / name).rename(out / name)
        except BaseException:
            for name in names:
                (out / name).unlink(missing_ok=True)
            raise


def gzipped(content: bytes) -> bytes:
    """Compresses reproducibly. The `gzip` module's header depends on the version of Python."""
    return zlib.compress(content, 9, _GZIP_WBITS)


def write_new(contents: Mapping[Path, bytes]) -> None:
    """Writes the files that are missing, gzipped if so named. It refuses if one differs."""
    missing = [path for path in contents if not path.exists()]
    for path, content in contents.items():
        if path not in missing and _content(path) != content:
            raise InputError(f"{path} exists with other content; choose another --out")
    for path in missing:
        write_whole(path, gzipped(contents[path]) if path.suffix == ".gz" else contents[path])


def _content(path: Path) -> bytes | None:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None
