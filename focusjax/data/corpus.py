"""A corpus: records in train, valid and test splits, known by its content."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from focusjax.config import DataConfig
from focusjax.data.readers import SUFFIXES, read_records
from focusjax.data.records import Record
from focusjax.errors import InputError

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class Corpus:
    path: Path
    splits: dict[str, list[Record]]

    def split(self, name: str) -> list[Record]:
        if name not in self.splits:
            kinds = ", ".join(SUFFIXES[1:])
            raise InputError(
                f"{self.path} has no {name} file; add {name}.jsonl, or another kind: {kinds}"
            )
        return self.splits[name]

    def fingerprint(self) -> str:
        """A hash of what training sees, whatever the path, format or encoding."""
        digest = hashlib.sha256()
        for name in ("train", "valid"):
            digest.update(name.encode())
            for record in self.splits.get(name, []):
                digest.update(
                    record.model_dump_json(exclude={"id"}, exclude_defaults=True).encode()
                )
        return digest.hexdigest()


def load_corpus(path: Path, seed: int, config: DataConfig) -> Corpus:
    """A folder of split files, or one file that is split here."""
    if not path.is_dir():
        return Corpus(path, split_records(read_corpus_file(path, config), seed))
    splits = {}
    for name in SPLITS:
        names = {name + suffix + end for suffix in SUFFIXES for end in ("", ".gz")}
        files = sorted(file for file in path.iterdir() if file.name.lower() in names)
        if len(files) > 1:
            raise InputError(f"{path} has both {files[0].name} and {files[1].name}; keep one")
        if files:
            splits[name] = read_corpus_file(files[0], config)
    return Corpus(path, splits)


def read_corpus_file(path: Path, config: DataConfig) -> list[Record]:
    records = []
    first_line: dict[str, int] = {}
    for number, record in read_records(path, config):
        if record.post is not None and record.responses is None:
            raise InputError(f'{path}, line {number}: a post needs a list of "responses"')
        if first := first_line.get(str(record.id)):
            raise InputError(
                f"{path}, line {number}: line {first} has the id {record.id} too; make ids unique"
            )
        first_line[str(record.id)] = number
        records.append(record)
    return records


def split_records(records: list[Record], seed: int) -> dict[str, list[Record]]:
    """80/10/10 by conversation. Records with the same post stay together, or test would leak."""
    groups = [record.post or number for number, record in enumerate(records)]
    distinct = list(dict.fromkeys(groups))
    if len(distinct) < len(SPLITS):
        return {"train": records, "valid": [], "test": []}
    held_out = max(1, round(len(distinct) / 10))
    names = ["train"] * (len(distinct) - 2 * held_out) + ["valid", "test"] * held_out
    split_of = dict(zip(distinct, np.random.default_rng(seed).permutation(names), strict=True))
    splits: dict[str, list[Record]] = {name: [] for name in SPLITS}
    for record, group in zip(records, groups, strict=True):
        splits[split_of[group]].append(record)
    return splits
