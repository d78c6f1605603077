"""A corpus as training reads it: tokenized once, and mapped from the cache."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from focusjax.core.config import Config
from focusjax.core.console import console, track
from focusjax.core.errors import InputError
from focusjax.core.streams import chunks
from focusjax.corpus.examples import Example
from focusjax.corpus.readers import files_behind
from focusjax.corpus.splits import split_files
from focusjax.focuses.labels import TrainingExamples, read_training_examples
from focusjax.focuses.sheet import fingerprint_of_sheet
from focusjax.tokens.batches import Pairs
from focusjax.tokens.cache import cached, digest
from focusjax.tokens.codec import Codec
from focusjax.tokens.pair_files import map_pairs, write_pairs

_NOTES = "notes.json"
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


@dataclass(frozen=True)
class Tokenizing:
    """The corpus is parsed at most once, and only for what the cache lacks."""

    path: Path
    config: Config

    def codec(self, tokens: Codec | None = None) -> Codec:
        """With the pieces and speakers of `tokens`, or new ones. It names the lead."""
        with cached(self._key("codec", self.config, tokens), partial(self._learn, tokens)) as entry:
            lead = json.loads((entry / _NOTES).read_bytes())
            return Codec.read(entry, self.config.with_data(lead=lead))

    def pairs(self, codec: Codec) -> Tokenized:
        with cached(self._key("pairs", codec.config, codec), partial(self._encode, codec)) as entry:
            facts = Facts(*json.loads((entry / _NOTES).read_bytes()))
            return Tokenized(map_pairs(entry / "train"), map_pairs(entry / "valid"), facts)

    def _key(self, kind: str, config: Config, codec: Codec | None) -> str:
        settings = config.seed, config.data.model_dump(), config.model.marks_turns
        depends_on = kind, self._digests, settings, codec and codec.files()
        return hashlib.sha256(repr(depends_on).encode()).hexdigest()

    @cached_property
    def _digests(self) -> list[tuple[str, str]]:
        """Of the data's files, whose names say how they are read, and of the code that reads."""
        named = split_files(self.path).values() if self.path.is_dir() else [self.path]
        data = [file for path in named for file in files_behind(path)]
        data += map(Path, filter(None, [self.config.data.labels]))
        if odd := [file for file in data if file.exists() and not file.is_file()]:
            raise InputError(f"{odd[0]} is not a plain file; save the data as one")
        code = sorted(Path(__file__).parents[1].rglob("*.py"))
        try:
            digests = [(file.name, digest(file)) for file in (*data, *code)]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        return [("folder", str(self.path.is_dir())), *digests]

    @cached_property
    def _read(self) -> TrainingExamples:
        return read_training_examples(self.path, self.config)

    def _learn(self, tokens: Codec | None, entry: Path) -> None:
        _, lead, train, _ = self._read
        config = self.config.with_data(lead=lead)
        with console.status("learning the tokens"):
            if tokens:
                codec = replace(tokens, config=config).with_characters_of(train)
                codec = codec.with_focuses_of(train)
            else:
                codec = Codec.learn(train, config)
        for name, content in (codec.files() | {_NOTES: json.dumps(lead).encode()}).items():
            (entry / name).write_bytes(content)

    def _encode(self, codec: Codec, entry: Path) -> None:
        _write(entry / "train", codec, self._read.train)
        _write(entry / "valid", codec, self._read.valid)
        lengths = map_pairs(entry / "train").target.lengths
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
    write_pairs(folder, map(codec.pairs, chunks(shown, _EXAMPLES_A_PART)))
