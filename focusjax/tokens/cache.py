"""A corpus as training reads it: tokenized once, and mapped from a per-user cache.

An entry is a folder, which is rebuilt unless its checksum holds. Its key covers all that decides
the tokens: the data's bytes, the seed, the `data.*` keys, the codec, and the code that reads them.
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
from itertools import chain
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
from focusjax.corpus.choices import CHOSEN
from focusjax.corpus.examples import Example
from focusjax.corpus.folders import files_behind
from focusjax.corpus.split_ids import describe_overlap, overlapping, training_hashes
from focusjax.focuses.labels import TrainingExamples, fingerprint_of_sheet, read_training_examples
from focusjax.tokens.batches import Pairs, map_pairs, write_pairs
from focusjax.tokens.codec import Codec
from focusjax.tokens.pieces import codec_class

_MAX_BYTES = 10 * 1024**3
_KEY = "[0-9a-f]" * 64  # This glob matches the name of an entry.
_CHECKSUM = "checksum"  # It is written last, so it also shows that the entry is whole.


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(entry: Path) -> list[Path]:
    return sorted(path for path in entry.rglob("*") if path.is_file() and path.name != _CHECKSUM)


def _checksum(entry: Path) -> bytes:
    return " ".join(map(digest, _files(entry))).encode()


@contextmanager
def cached(key: str, build: Callable[[Path], None]) -> Iterator[Path]:
    """Yields an entry, which `build` fills on a miss. Read or map its files inside the block."""
    with ExitStack() as stack:
        root = user_cache_path("focusjax") / "tokens"
        try:
            root.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)  # It holds the user's text.
            make_private(root)
            stack.enter_context(FileLock(root / f"{key}.lock", mode=PRIVATE_FILE))
        except OSError:  # A read-only home only costs time.
            root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        entry, checksum_file = root / key, root / key / _CHECKSUM
        if not checksum_file.exists() or checksum_file.read_bytes() != _checksum(entry):
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir(PRIVATE_FOLDER)
            try:
                build(entry)
            except BaseException:
                shutil.rmtree(entry)
                raise
            checksum_file.write_bytes(_checksum(entry))
            make_private(*entry.rglob("*"))
            _evict(root, entry)
        entry.touch()
        yield entry


def _evict(root: Path, newest: Path) -> None:
    """Deletes the least recently used entries. A run that has one mapped keeps its data."""
    used = 0
    with suppress(FileNotFoundError):  # Another process is evicting too.
        entries = (path for path in root.glob(_KEY) if path.is_dir())
        for entry in sorted(entries, key=lambda path: -path.stat().st_mtime):
            used += sum(path.stat().st_size for path in _files(entry))
            if used > _MAX_BYTES and entry != newest:
                with suppress(Timeout), FileLock(f"{entry}.lock", blocking=False):
                    shutil.rmtree(entry, ignore_errors=True)


# These packages turn files into tokens, and import no others of ours.
_TOKENIZING_PACKAGES = "core", "corpus", "facts", "focuses", "tokens"
_NOTES = "notes.json"
_CONVERSATIONS = "conversations.npy"
_EXAMPLES_PER_CHUNK = 4096
_REPLY_LENGTH_PERCENTILES = (1, 99)


class Summary(NamedTuple):
    """The fields of a run's manifest that come from its corpus, in the manifest's order."""

    fingerprint: str
    shortest_reply: int
    longest_reply: int
    labels_fingerprint: str | None


class Tokenized(NamedTuple):
    train: Pairs
    valid: Pairs
    summary: Summary
    conversations: UInt64[np.ndarray, " record"]  # These are hashes of train's conversations.
    overlaps: list[str]  # There is a notice for each split that overlaps what was trained on.


@dataclass(frozen=True)
class TokenCache:
    """Tokenizes a corpus through the cache. It parses the corpus only once, and only on a miss."""

    path: Path
    config: Config

    def codec(self, base: Codec | None = None) -> Codec:
        """Returns a new codec, or `base` adapted to this corpus. Its config names the lead."""
        with cached(self._key("codec", self.config, base), partial(self._learn, base)) as entry:
            lead = json.loads((entry / _NOTES).read_bytes())
            return codec_class(self.config).read(entry, self.config.with_data(lead=lead))

    def pairs(
        self, codec: Codec, inherited: Sequence[int] = (), keep_overlap: bool = False
    ) -> Tokenized:
        """Tokenizes the splits. Valid loses conversations that are in train, or `inherited`."""
        key = self._key(f"pairs {inherited} {keep_overlap}", codec.config, codec)
        with cached(key, partial(self._encode, codec, inherited, keep_overlap)) as entry:
            summary, overlaps = json.loads((entry / _NOTES).read_bytes())
            train, valid = map_pairs(entry / "train"), map_pairs(entry / "valid")
            conversations = np.load(entry / _CONVERSATIONS)
            return Tokenized(train, valid, Summary(*summary), conversations, overlaps)

    def _key(self, kind: str, config: Config, codec: Codec | None) -> str:
        model = config.model
        reads = model.marks_turns, model.learns_focuses, model.copies_values, codec_class(config)
        settings = config.seed, config.data.model_dump(), codec_class(config).depends_on(config)
        inputs = kind, self._digests, reads, settings, codec and codec.files()
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    @cached_property
    def _digests(self) -> tuple[list[str], list[tuple[str, str]]]:
        """The data's paths, which say how it is read, and the hashes of the data and the code."""
        files = files_behind(self.path)
        paths = [os.path.relpath(file, self.path) for file in files]
        if self.config.data.labels:
            files.append(Path(self.config.data.labels))
        if special := [file for file in files if file.exists() and not file.is_file()]:
            raise InputError(f"{special[0]} is not a plain file; save the data as one")
        files += _source_files(codec_class(self.config))
        try:
            return paths, [(file.name, digest(file)) for file in files]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None

    @cached_property
    def examples(self) -> TrainingExamples:
        return read_training_examples(self.path, self.config)

    def _learn(self, base: Codec | None, entry: Path) -> None:
        _, lead, train, _ = self.examples
        config = self.config.with_data(lead=lead)
        with console.status("learning the tokens"):
            learn = base.adapted if base else codec_class(config).learn
            codec = learn(train, config)
        for name, content in (codec.files() | {_NOTES: json.dumps(lead).encode()}).items():
            (entry / name).write_bytes(content)

    def _encode(
        self, codec: Codec, inherited: Sequence[int], keep_overlap: bool, entry: Path
    ) -> None:
        corpus, _, train, valid = self.examples
        trained_on = training_hashes(corpus.split("train"))
        np.save(entry / _CONVERSATIONS, trained_on)
        trained_on = np.union1d(trained_on, np.array(inherited, np.uint64))
        notices = []
        records = corpus.split("valid")
        if not keep_overlap and (ids := overlapping(records, trained_on)):
            valid, remark = _without_conversations(valid, set(ids))
            notices.append(f"{describe_overlap('valid', ids, len(records))}, {remark}")
        if (test := corpus.splits.get("test")) and (ids := overlapping(test, trained_on)):
            notices.append(f"{describe_overlap('test', ids, len(test))}, which scores leave out")
        _write_split(entry / "train", codec, train)
        _write_split(entry / "valid", codec, valid)
        lengths = map_pairs(entry / "train").reply_lengths
        shortest, longest = np.percentile(lengths, _REPLY_LENGTH_PERCENTILES)
        # The lengths include the end token, which the limits of the search do not count.
        limits = max(1, int(shortest) - 1), int(longest)
        sheet = codec.config.data.labels
        labels = fingerprint_of_sheet(Path(sheet)) if sheet else None
        summary = Summary(corpus.fingerprint(), *limits, labels)
        (entry / _NOTES).write_bytes(json.dumps([summary, notices]).encode())


def _source_files(codec: type[Codec]) -> list[Path]:
    """Lists the code that decides tokens. A model's codec brings the modules beside its own."""
    root = Path(__file__).parents[1]
    files = {file for name in _TOKENIZING_PACKAGES for file in (root / name).rglob("*.py")}
    for cls in codec.__mro__:
        if issubclass(cls, Codec):
            files.update(Path(inspect.getfile(cls)).parent.glob("*.py"))
    return sorted(files)


def _without_conversations(
    valid: Iterable[Example], ids: set[str]
) -> tuple[Iterable[Example], str]:
    """Leaves them out, unless nothing would remain. It also returns the end of a notice."""
    held_out = Stream(lambda: (example for example in valid if example.conversation_id not in ids))
    if any(held_out):
        return held_out, "which validation leaves out"
    return valid, "so it cannot show overfitting; give it conversations of its own"


def _with_choices_repeated(examples: Iterable[Example], share: float) -> Iterable[Example]:
    """Repeats recorded choices until they make up `share`.

    This happens only now, or a value of one choice would pass for a fact of many conversations.
    """
    if not (share and (choices := [e for e in examples if e.id.startswith(CHOSEN)])):
        return examples
    others = sum(1 for _ in examples) - len(choices)
    copies = round(share / (1 - share) * others / len(choices))
    return Stream(lambda: chain(examples, choices * (copies - 1)))


def _write_split(folder: Path, codec: Codec, examples: Iterable[Example]) -> None:
    examples = _with_choices_repeated(examples, codec.config.data.choices_share)
    total = sum(1 for _ in examples) if console.is_terminal else None
    parts = chunks(track(examples, f"tokenizing {folder.name}", total), _EXAMPLES_PER_CHUNK)
    write_pairs(folder, (codec.rows(codec.with_blanks(part)) for part in parts))
