"""A corpus is records in train, valid and test splits, and is known by its content."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress, islice
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from focusjax.core.config import Reading
from focusjax.core.console import console, track
from focusjax.core.errors import InputError
from focusjax.core.files import PRIVATE_FILE, refuse_buckets
from focusjax.core.streams import Spool, chunks
from focusjax.corpus.folders import SPLITS, Layout, checked_layout, split_named
from focusjax.corpus.readers import read_files
from focusjax.corpus.readers.columns import for_split
from focusjax.corpus.readers.fields import PlacedRecords, relative_place
from focusjax.corpus.readers.formats import SUPPORTED_FORMATS
from focusjax.corpus.readers.memory import IN_MEMORY, read_items
from focusjax.corpus.records import Record, json_line
from focusjax.corpus.split_ids import first_indices, shuffled_split_ids, stable_split_ids

# Data is a path, or records or rows in memory, or a mapping of those by split.
Data = str | PathLike[str] | Iterable[Any]

_RECORDS = TypeAdapter(list[Record])
# The fields are listed, so that a new field of a record changes no run's fingerprint.
_HASHED_FIELDS = {"__all__": {"turns", "post", "responses"}}
_HASH_CHUNK_SIZE = 128


class Records(Spool[Record]):
    """Records are counted as they are appended, which spares later passes over them."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        super().__init__()
        self.speakers = Counter[str]()  # This counts each speaker's turns.
        self.labelled = Counter[str]()  # This counts each speaker's turns that have a focus.
        self.blanks = 0
        for record in records:
            self.append(record)

    def append(self, record: Record) -> None:
        super().append(record)
        self.blanks += [record.post, *(record.responses or ())].count("")
        self.blanks += (record.turns == ()) + (record.responses == ())
        for turn in record.turns or ():
            self.blanks += not turn.text
            self.speakers[turn.speaker] += 1
            if turn.focus and not turn.history_only:
                self.labelled[turn.speaker] += 1


@dataclass(frozen=True)
class Corpus:
    path: Path
    splits: dict[str, Records]
    whole: Records | None = None  # It is set if the corpus came in one piece, and was split here.

    def unsplit(self, name: str) -> "Corpus":
        """Returns all of the corpus as that one split, for data that was held out by hand."""
        return self if self.whole is None else Corpus(self.path, {name: self.whole})

    def split(self, name: str) -> Records:
        if name not in self.splits:
            if self.path is IN_MEMORY:
                raise InputError(f"{self.path} has no {name} split; add one, or give one list")
            raise InputError(
                f"{self.path} has no {name} file; add one, such as {name}.jsonl, or name a single "
                f"file. {SUPPORTED_FORMATS}"
            )
        return self.splits[name]

    def fingerprint(self, splits: tuple[str, ...] = ("train", "valid")) -> str:
        """Returns a hash of the splits' content, whatever their path or format."""
        digest = hashlib.sha256()
        for name in splits:
            digest.update(name.encode())
            for chunk in chunks(self.splits.get(name, ()), _HASH_CHUNK_SIZE):
                digest.update(
                    _RECORDS.dump_json(chunk, include=_HASHED_FIELDS, exclude_defaults=True)
                )
        return digest.hexdigest()

    def write(self, folder: Path) -> None:
        """Writes every split as JSON Lines, or none. Only their owner can read the files."""
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        with TemporaryDirectory(prefix=".partial-", dir=nearest) as staging:
            paths = [Path(staging, f"{name}.jsonl") for name in self.splits]
            for path, records in zip(paths, self.splits.values(), strict=True):
                path.touch(PRIVATE_FILE)
                with path.open("wb") as file:
                    file.writelines(map(json_line, records))
            folder.mkdir(parents=True, exist_ok=True)
            for path in reversed(paths):  # Train comes last, so half a corpus cannot be trained on.
                path.replace(folder / path.name)


def load_corpus(data: Data, seed: int, config: Reading) -> Corpus:
    """Reads a corpus. One that does not come in splits is split here."""
    path = Path(data) if isinstance(data, str | PathLike) else IN_MEMORY
    refuse_buckets(path)

    if isinstance(data, Mapping):
        splits = {
            name: _collect(path, read_items(items, for_split(config, name)))
            for name, items in _named_splits(data).items()
        }
        return Corpus(path, splits)
    if path is IN_MEMORY:
        whole = _collect(path, read_items(data, config))
    else:
        layout = checked_layout(path)
        if not layout.whole:
            return Corpus(path, _read_splits(path, layout, seed, config))
        whole = _collect(path, read_files(path, layout.whole, config, layout.are_conversations))
    return Corpus(path, split_records(whole, seed, config.split), whole)


def _read_splits(folder: Path, layout: Layout, seed: int, config: Reading) -> dict[str, Records]:
    splits = {}
    for name, files in layout.splits.items():
        placed = read_files(folder, files, for_split(config, name), layout.are_conversations)
        splits[name] = _collect(files[0], placed)
    if layout.may_lack_valid and splits.keys() == {"train", "test"}:
        console.print(f"{folder} has no validation split, so a tenth of train serves as one")
        both = splits["train"]
        is_valid = stable_split_ids(both, seed) == SPLITS.index("valid")
        train, valid = (Records(compress(both, mask)) for mask in (~is_valid, is_valid))
        return {"train": train, "valid": valid, "test": splits["test"]}
    return splits


def _named_splits(data: Mapping[str, Any]) -> dict[str, Any]:
    splits = {split: data[name] for name, split in split_named(data).items()}
    if len(splits) < len(data):
        raise InputError(
            f"a mapping's keys name its splits, {', '.join(SPLITS)}, and these are "
            f"{', '.join(map(str, list(data)[:10]))}; give records or rows as a list"
        )
    return splits


def _collect(path: Path, placed: PlacedRecords) -> Records:
    """Spools the records, and refuses a post without responses or an id that comes twice."""
    records = Records()
    places = Spool[str]()
    hashed_ids = array("q")
    for place, record in track(placed, f"reading {path.name}"):
        if record.post is not None and record.responses is None:
            raise InputError(
                f'{place}: a post needs a list of "responses"; '
                "name yours with data.columns.response=NAME"
            )
        records.append(record)
        places.append(place)
        hashed_ids.append(hash(str(record.id)))
    if not any(record.spoken or any(record.responses or ()) for record in records):
        raise InputError(f"{path} has no text; it needs at least one conversation or post")
    first = first_indices(np.fromiter(hashed_ids, np.int64))
    for duplicate in np.flatnonzero(first != np.arange(len(first)))[:1]:
        here, there = (next(islice(places, i, None)) for i in (duplicate, first[duplicate]))
        name = next(islice(records, duplicate, None)).id
        raise InputError(
            f"{here}: {relative_place(here, there)} has the id {name} too; make ids unique"
        )
    return records


def split_records(records: Records, seed: int, method: str) -> dict[str, Records]:
    split_ids = (stable_split_ids if method == "stable" else shuffled_split_ids)(records, seed)
    splits = {name: Records() for name in SPLITS}
    for record, number in zip(records, split_ids, strict=True):
        splits[SPLITS[number]].append(record)
    return splits
