"""The per-user cache of tokenized corpora. An entry is a folder: whole and sound, or made anew."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

_MOST_BYTES = 10 * 1024**3
_KEY = "[0-9a-f]" * 64  # the name of an entry
_CHECKSUM = "checksum"  # written last


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(entry: Path) -> list[Path]:
    return sorted(path for path in entry.rglob("*") if path.is_file() and path.name != _CHECKSUM)


def _checksum(entry: Path) -> bytes:
    return " ".join(map(digest, _files(entry))).encode()


@contextmanager
def cached(key: str, build: Callable[[Path], None]) -> Iterator[Path]:
    """The entry, which `build` fills if need be. Read or map its files before the block ends."""
    with ExitStack() as stack:
        root = user_cache_path("focusjax") / "tokens"
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the user's text
            stack.enter_context(FileLock(root / f"{key}.lock"))
        except OSError:  # a read-only home only costs time
            root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        entry, seal = root / key, root / key / _CHECKSUM
        if not seal.exists() or seal.read_bytes() != _checksum(entry):
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir()
            try:
                build(entry)
            except BaseException:
                shutil.rmtree(entry)
                raise
            seal.write_bytes(_checksum(entry))
            _make_room(root, entry)
        entry.touch()
        yield entry


def _make_room(root: Path, newest: Path) -> None:
    """Deletes the entries that were used longest ago. A run that has one mapped keeps its data."""
    used = 0
    with suppress(FileNotFoundError):  # another process is making room too
        entries = (path for path in root.glob(_KEY) if path.is_dir())
        for entry in sorted(entries, key=lambda path: -path.stat().st_mtime):
            used += sum(path.stat().st_size for path in _files(entry))
            if used > _MOST_BYTES and entry != newest:
                with suppress(Timeout), FileLock(f"{entry}.lock", blocking=False):
                    shutil.rmtree(entry, ignore_errors=True)
