"""This module converts a public corpus to JSON Lines, for `focusjax data prepare`."""

import hashlib
import pickle
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import pooch
from platformdirs import user_cache_path

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.files import write_new
from focusjax.corpus.records import json_line
from focusjax.corpus.sources import CORPORA, Download

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, EOFError, RecursionError)


def prepare(name: str, out: Path, original: Path | None = None) -> None:
    if name not in CORPORA:
        raise InputError(f"unknown corpus {name}; choose one of {', '.join(CORPORA)}")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out must be a folder")
    source, convert = CORPORA[name]
    files = find(source, original) if original else fetch(name, source)
    try:
        splits = convert(files)
    except (*_MALFORMED, pickle.UnpicklingError, zipfile.BadZipFile) as error:
        problem = str(error).partition("\n")[0]
        raise InputError(f"{original} does not hold {name} as it was released: {problem}") from None
    if not any(splits.values()):
        raise InputError(f"{original} does not hold {name} as it was released: it has no records")

    files_of = {out / f"{split}.jsonl.gz": records for split, records in splits.items()}
    write_new({path: b"".join(map(json_line, records)) for path, records in files_of.items()})
    for path, records in files_of.items():
        console.print(f"wrote {counted(len(records), 'record')} to {path}")
    console.print(source.credit)
    if original and (changed := _changed(source, files)):
        console.print(
            f"this is not {name} as it was released, so its scores cannot be compared with "
            f"published ones; the checksum differs for {', '.join(changed)}"
        )


def _changed(source: Download, files: list[Path]) -> list[str]:
    """Names the files that differ from the release by more than Git's line ends."""
    changed = []
    for (name, checksum), file in zip(source.checksums, files, strict=False):
        content = file.read_bytes()
        forms = content, content.replace(b"\r\n", b"\n")
        if all(hashlib.sha256(form).hexdigest() != checksum for form in forms):
            changed.append(name)
    return changed


def fetch(name: str, source: Download) -> list[Path]:
    """Downloads the files into the user's cache, unless they are already there."""
    if not source.address:
        raise InputError(f"{name} cannot be downloaded; name your copy with --from PATH")
    pooch.get_logger().setLevel("WARNING")
    folder = user_cache_path("focusjax") / name
    paths = []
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


def find(source: Download, original: Path) -> list[Path]:
    """Finds the files in `original`, which may also be a clone of their repository."""
    within_clone = original.joinpath(*Path(urlsplit(source.address).path).parts[4:])
    folder = within_clone if within_clone.is_dir() else original
    paths = [folder / file for file, _ in source.checksums] or [original]
    for path in paths:
        if not path.is_file():
            wanted = (
                f"a folder with {', '.join(p.name for p in paths)}" if source.address else "a file"
            )
            raise InputError(f"there is no file {path}; --from must name {wanted}")
    return paths
