"""A corpus: records in train, valid and test splits, known by its content."""

import hashlib
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Int
from pydantic import TypeAdapter

from focusjax.core.config import Reading
from focusjax.core.console import track
from focusjax.core.errors import InputError
from focusjax.core.files import write_whole
from focusjax.core.streams import Spool, chunks
from focusjax.corpus.readers import SUFFIXES, read_records
from focusjax.corpus.records import Record, json_line

SPLITS = ("train", "valid", "test")
_RECORDS = TypeAdapter(list[Record])
# Named, so that a new field of a record changes no run's fingerprint.
_HASHED = {"__all__": {"turns", "post", "responses"}}
_RECORDS_A_HASH = 128


@dataclass(frozen=True)
class Corpus:
    path: Path
    splits: dict[str, Spool[Record]]

    def split(self, name: str) -> Spool[Record]:
        if name not in self.splits:
            kinds = ", ".join(SUFFIXES[1:])
            raise InputError(
                f"{self.path} has no {name} file; add {name}.jsonl, or another kind: {kinds}"
            )
        return self.splits[name]

    def fingerprint(self, splits: tuple[str, ...] = ("train", "valid")) -> str:
        """A hash of the splits, by default those of training, whatever the path or format."""
        digest = hashlib.sha256()
        for name in splits:
            digest.update(name.encode())
            for chunk in chunks(self.splits.get(name, ()), _RECORDS_A_HASH):
                digest.update(_RECORDS.dump_json(chunk, include=_HASHED, exclude_defaults=True))
        return digest.hexdigest()

    def write(self, folder: Path) -> None:
        for name, records in self.splits.items():
            write_whole(folder / f"{name}.jsonl", b"".join(map(json_line, records)))


def load_corpus(path: Path, seed: int, config: Reading) -> Corpus:
    """A folder of split files, or one file that is split here."""
    if not path.is_dir():
        return Corpus(path, split_records(read_corpus_file(path, config), seed))
    files = split_files(path).items()
    return Corpus(path, {name: read_corpus_file(file, config) for name, file in files})


def split_files(folder: Path) -> dict[str, Path]:
    found = {}
    for name in SPLITS:
        names = {name + suffix + end for suffix in SUFFIXES for end in ("", ".gz")}
        files = sorted(file for file in folder.iterdir() if file.name.lower() in names)
        if len(files) > 1:
            raise InputError(f"{folder} has both {files[0].name} and {files[1].name}; keep one")
        if files:
            found[name] = files[0]
    return found


def read_corpus_file(path: Path, config: Reading) -> Spool[Record]:
    records = Spool[Record]()
    lines, hashed_ids = array("q"), array("q")
    for line, record in track(read_records(path, config), f"reading {path.name}"):
        if record.post is not None and record.responses is None:
            raise InputError(f'{path}, line {line}: a post needs a list of "responses"')
        records.append(record)
        lines.append(line)
        hashed_ids.append(hash(str(record.id)))
    first = _first_places(np.array(hashed_ids))
    for again in np.flatnonzero(first != np.arange(len(first)))[:1]:
        name = next(record.id for place, record in enumerate(records) if place == again)
        raise InputError(
            f"{path}, line {lines[again]}: line {lines[first[again]]} has the id {name} too; "
            "make ids unique"
        )
    return records


def _first_places(values: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Where each value first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def split_records(records: Spool[Record], seed: int) -> dict[str, Spool[Record]]:
    """80/10/10 by conversation. Records with the same post stay together, or test would leak."""
    hashes = (hash(record.post or number) for number, record in enumerate(records))
    distinct, groups = np.unique(_first_places(np.fromiter(hashes, np.int64)), return_inverse=True)
    held_out = max(1, round(len(distinct) / 10)) if len(distinct) >= len(SPLITS) else 0
    shares = np.repeat(np.arange(len(SPLITS)), [len(distinct) - 2 * held_out, held_out, held_out])
    splits = {name: Spool[Record]() for name in SPLITS}
    numbers = np.random.default_rng(seed).permutation(shares)[groups]
    for record, number in zip(records, numbers, strict=True):
        splits[SPLITS[number]].append(record)
    return splits
