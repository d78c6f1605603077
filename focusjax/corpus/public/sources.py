"""Where a public corpus's original files come from, and how its conversations are split."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pooch
from platformdirs import user_cache_path

from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.records import Record
from focusjax.corpus.splits import SPLITS


class Source(NamedTuple):
    credit: str
    address: str = ""  # without one, the user brings a single file
    checksums: tuple[tuple[str, str], ...] = ()  # each file's name and SHA-256


def fetch(name: str, source: Source) -> list[Path]:
    """Downloads into the user's cache, unless the file is already there."""
    if not source.address:
        raise InputError(f"{name} cannot be downloaded; name your copy with --from PATH")
    pooch.get_logger().setLevel("WARNING")
    folder, paths = user_cache_path("focusjax") / name, []
    for file, checksum in source.checksums:
        console.print(f"fetching {source.address}{file}")
        try:
            paths.append(Path(pooch.retrieve(source.address + file, checksum, file, folder)))
        except (OSError, ValueError) as error:
            raise InputError(
                f"could not download {source.address}{file}: {error}; "
                "get the files another way, and name their folder with --from PATH"
            ) from None
    return paths


def find(source: Source, original: Path) -> list[Path]:
    paths = [original / file for file, _ in source.checksums] or [original]
    for path in paths:
        if not path.is_file():
            wanted = (
                f"a folder with {', '.join(p.name for p in paths)}" if source.address else "a file"
            )
            raise InputError(f"there is no file {path}; --from must name {wanted}")
    return paths


def split_by_id(records: Iterable[Record]) -> dict[str, list[Record]]:
    """About 80/10/10, and the same on every machine."""
    splits: dict[str, list[Record]] = {name: [] for name in SPLITS}
    for record in records:
        tenth = int(hashlib.sha256(str(record.id).encode()).hexdigest(), 16) % 10
        splits[{0: "test", 1: "valid"}.get(tenth, "train")].append(record)
    return splits
