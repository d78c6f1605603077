"""A corpus as training reads it: tokenized once, and mapped from a per-user cache.

An entry of the cache is a folder, which is whole and sound or else made anew.
"""

import hashlib
import inspect
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from jaxtyping import UInt64
from platformdirs import user_cache_path

from focusjax.core.config import Config
from focusjax.core.console import console, track
from focusjax.core.errors import InputError
from focusjax.core.files import PRIVATE_FILE, PRIVATE_FOLDER, make_private
from focusjax.core.streams import Stream, chunks
from focusjax.corpus.examples import Example
from focusjax.corpus.folders import files_behind
from focusjax.corpus.split_ids import describe_overlap, learnt_hashes, overlapping
from focusjax.focuses.labels import TrainingExamples, fingerprint_of_sheet, read_training_examples
from focusjax.tokens.batches import Pairs, map_pairs, write_pairs
from focusjax.tokens.codec import Codec
from focusjax.tokens.pieces import codec_class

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
            root.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)  # it holds the user's text
            make_private(root)
            stack.enter_context(FileLock(root / f"{key}.lock", mode=PRIVATE_FILE))
        except OSError:  # a read-only home only costs time
            root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        entry, seal = root / key, root / key / _CHECKSUM
        if not seal.exists() or seal.read_bytes() != _checksum(entry):
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir(PRIVATE_FOLDER)
            try:
                build(entry)
            except BaseException:
                shutil.rmtree(entry)
                raise
            seal.write_bytes(_checksum(entry))
            make_private(*entry.rglob("*"))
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


_NOTES = "notes.json"
_CONVERSATIONS = "conversations.npy"
_OVERLAPS = "overlaps.json"
_EXAMPLES_A_PART = 4096
_REPLY_LENGTH_PERCENTILES = (1, 99)


class Facts(NamedTuple):
    fingerprint: str
    shortest_reply: int
    longest_reply: int
    labels_fingerprint: str | None


class Tokenized(NamedTuple):
    train: Pairs
    valid: Pairs
    facts: Facts
    conversations: UInt64[np.ndarray, " record"]  # a hash of each of train
    overlaps: list[str]  # a notice for each other split that has some that were trained on


@dataclass(frozen=True)
class Tokenizing:
    """The corpus is parsed at most once, and only for what the cache lacks."""

    path: Path
    config: Config

    def codec(self, tokens: Codec | None = None) -> Codec:
        """With the pieces and speakers of `tokens`, or new ones. It names the lead."""
        with cached(self._key("codec", self.config, tokens), partial(self._learn, tokens)) as entry:
            lead = json.loads((entry / _NOTES).read_bytes())
            return codec_class(self.config).read(entry, self.config.with_data(lead=lead))

    def pairs(
        self, codec: Codec, inherited: Sequence[int] = (), keep_overlap: bool = False
    ) -> Tokenized:
        """Valid goes without the conversations of train, and those with an `inherited` hash."""
        key = self._key(f"pairs {inherited} {keep_overlap}", codec.config, codec)
        with cached(key, partial(self._encode, codec, inherited, keep_overlap)) as entry:
            facts = Facts(*json.loads((entry / _NOTES).read_bytes()))
            train, valid = map_pairs(entry / "train"), map_pairs(entry / "valid")
            overlaps = json.loads((entry / _OVERLAPS).read_bytes())
            return Tokenized(train, valid, facts, np.load(entry / _CONVERSATIONS), overlaps)

    def _key(self, kind: str, config: Config, codec: Codec | None) -> str:
        reads = (
            config.model.marks_turns,
            config.model.learns_focuses,
            codec_class(config),
            config.model.copies_values,
        )
        settings = (
            config.seed,
            config.data.model_dump(),
            reads,
            codec_class(config).depends_on(config),
        )
        depends_on = kind, self._digests, settings, codec and codec.files()
        return hashlib.sha256(repr(depends_on).encode()).hexdigest()

    @cached_property
    def _digests(self) -> list[tuple[str, str]]:
        """Of the data's files, whose names say how they are read, and of all our code."""
        data = files_behind(self.path)
        names = [os.path.relpath(file, self.path) for file in data]
        data += map(Path, filter(None, [self.config.data.labels]))
        if odd := [file for file in data if file.exists() and not file.is_file()]:
            raise InputError(f"{odd[0]} is not a plain file; save the data as one")
        code = sorted(Path(__file__).parents[1].rglob("*.py"))
        code.append(Path(inspect.getfile(codec_class(self.config))))  # another package may own it
        try:
            digests = [(file.name, digest(file)) for file in (*data, *code)]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        return [("names", repr(names)), *digests]

    @cached_property
    def _read(self) -> TrainingExamples:
        return read_training_examples(self.path, self.config)

    def _learn(self, tokens: Codec | None, entry: Path) -> None:
        _, lead, train, _ = self._read
        config = self.config.with_data(lead=lead)
        with console.status("learning the tokens"):
            codec = (
                tokens.adapted(train, config)
                if tokens
                else codec_class(config).learn(train, config)
            )
        for name, content in (codec.files() | {_NOTES: json.dumps(lead).encode()}).items():
            (entry / name).write_bytes(content)

    def _unseen_valid(
        self, learnt: UInt64[np.ndarray, " _"]
    ) -> tuple[Iterable[Example], str | None]:
        valid, records = self._read.valid, self._read.corpus.split("valid")
        if not (ids := overlapping(records, learnt)):
            return valid, None
        found, left_out = describe_overlap("valid", ids, len(records)), set(ids)
        unseen = Stream(lambda: (e for e in valid if e.conversation_id not in left_out))
        if any(unseen):
            return unseen, f"{found}, which validation leaves out"
        return valid, f"{found}, so it cannot show overfitting; give it conversations of its own"

    def _encode(
        self, codec: Codec, inherited: Sequence[int], keep_overlap: bool, entry: Path
    ) -> None:
        learnt = learnt_hashes(self._read.corpus.split("train"))
        np.save(entry / _CONVERSATIONS, learnt)
        learnt = np.union1d(learnt, np.array(inherited, np.uint64))
        valid, notice = (self._read.valid, None) if keep_overlap else self._unseen_valid(learnt)
        notices = [notice] if notice else []
        test = self._read.corpus.splits.get("test")
        if test and (ids := overlapping(test, learnt)):
            notices.append(f"{describe_overlap('test', ids, len(test))}, which scores leave out")
        (entry / _OVERLAPS).write_bytes(json.dumps(notices).encode())
        _write(entry / "train", codec, self._read.train)
        _write(entry / "valid", codec, valid)
        lengths = map_pairs(entry / "train").reply_lengths
        shortest, longest = np.percentile(lengths, _REPLY_LENGTH_PERCENTILES)
        # The lengths include the end token, which the limits of the search do not count.
        limits = max(1, int(shortest) - 1), int(longest)
        sheet = codec.config.data.labels
        labels = fingerprint_of_sheet(Path(sheet)) if sheet else None
        facts = Facts(self._read.corpus.fingerprint(), *limits, labels)
        (entry / _NOTES).write_bytes(json.dumps(facts).encode())


def _write(folder: Path, codec: Codec, examples: Iterable[Example]) -> None:
    total = sum(1 for _ in examples) if console.is_terminal else None
    shown = track(examples, f"tokenizing {folder.name}", total)
    write_pairs(folder, map(codec.rows, map(codec.with_blanks, chunks(shown, _EXAMPLES_A_PART))))
