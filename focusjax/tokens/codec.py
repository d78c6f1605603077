"""Examples to token ids, and token ids back to text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter

from focusjax.core.config import Config
from focusjax.core.errors import InputError, naming_if_damaged
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.corpus.words import count_names, fold
from focusjax.focuses.labeller import DISCOVERED, Labeller
from focusjax.tokens.batches import Pairs, Ragged, Rows
from focusjax.tokens.pieces import Encoder, Token, Tokenizer, train_tokenizer
from focusjax.tokens.vocabulary import BLOCK, END, FIRST_SPEAKER, NO_FOCUS, UNK, Vocabulary

VOCABULARY = "vocabulary.json"
TOKENIZER = "tokenizer.model"
LABELLER = "labeller.npz"

MAX_SPEAKERS = 1000  # each is a token
MAX_FOCUSES = 100  # each has a decoder


def _check_count(names: Sized, most: int, kind: str, remedy: str) -> None:
    if len(names) > most:
        raise InputError(f"train has {len(names):,} {kind}, and the limit is {most:,}; {remedy}")


def _turns(examples: Iterable[Example]) -> Iterator[Turn]:
    """Each once, though the examples of a conversation share them."""
    seen = None
    for example in examples:
        if example.conversation is not seen:
            yield from (seen := example.conversation)


def _texts(examples: Iterable[Example]) -> Iterator[str]:
    seen = None
    for example in examples:
        if example.conversation is not seen:
            seen = example.conversation
            yield from (turn.text for turn in seen)
        if example.position == len(seen):  # a conversation's replies are among its turns
            yield from example.replies


def _focuses(
    examples: Iterable[Example], config: Config
) -> tuple[Labeller | None, tuple[str, ...]]:
    if not config.model.marks_turns:
        return None, ()
    focuses = tuple(count_names(example.focus for example in examples))
    _check_count(focuses, MAX_FOCUSES, "focuses", "merge the rare ones")
    if not config.data.has_labeller:
        return None, focuses
    from focusjax.focuses.learning import learn_labeller  # it imports scikit-learn

    return learn_labeller(examples, focuses, config)


class Source(NamedTuple):
    ids: list[int]
    unknown: dict[str, int]  # this example's extension of the vocabulary


@dataclass(frozen=True)
class Codec:
    config: Config
    tokenizer: Tokenizer
    vocabulary: Vocabulary
    labeller: Labeller | None = None  # for the replies that have no label

    @classmethod
    def learn(cls, examples: Iterable[Example], config: Config) -> Self:
        """Train a tokenizer on the examples, and collect their speakers and focuses."""
        marks = config.model.marks_turns
        speakers = count_names(turn.speaker for turn in _turns(examples)) if marks else {}
        _check_count(speakers, MAX_SPEAKERS, "speakers", "name roles, not people")
        labeller, focuses = _focuses(examples, config)
        room = config.data.vocab_size - FIRST_SPEAKER - len(speakers)
        if room < 1:
            least = config.data.vocab_size - room
            raise InputError(f"raise data.vocab_size: control and speaker tokens take {least} ids")
        tokenizer, pieces = train_tokenizer(_texts(examples), config.data, room, config.seed)
        return cls(config, tokenizer, Vocabulary(tuple(speakers), tuple(pieces), focuses), labeller)

    def with_characters_of(self, examples: Iterable[Example]) -> Self:
        """Grown by the characters, or whole words, that a tokenizer of their own would add."""
        data, known = self.config.data, self.vocabulary.piece_ids
        room = max(1, data.vocab_size - self.vocabulary.first_piece)
        _, pieces = train_tokenizer(_texts(examples), data, room, self.config.seed)
        new = [p for p in pieces if p not in known and (len(p) == 1 or data.tokenizer == "words")]
        vocabulary = replace(self.vocabulary, pieces=(*self.vocabulary.pieces, *new))
        return replace(self, tokenizer=self.tokenizer.with_pieces(new), vocabulary=vocabulary)

    def with_focuses_of(self, examples: Iterable[Example]) -> Self:
        """The same tokens, for another corpus or other labels."""
        if self.config.model.marks_turns:
            self.vocabulary.mention_new_speakers(turn.speaker for turn in _turns(examples))
        labeller, focuses = _focuses(examples, self.config)
        return replace(
            self, vocabulary=replace(self.vocabulary, focuses=focuses), labeller=labeller
        )

    def is_discovered(self, focus: str) -> bool:
        numbers = range(1, 2 * MAX_FOCUSES) if self.config.data.discover else ()
        return focus in map(DISCOVERED.format, numbers)

    def files(self) -> dict[str, bytes]:
        words = json.dumps(asdict(self.vocabulary), ensure_ascii=False, indent=1).encode()
        labeller = self.labeller.to_bytes() if self.labeller else None
        files = {VOCABULARY: words, TOKENIZER: self.tokenizer.model, LABELLER: labeller}
        return {name: content for name, content in files.items() if content}

    @classmethod
    def read(cls, folder: Path, config: Config) -> Self:
        """From where its `files` were written."""
        with naming_if_damaged(folder / VOCABULARY) as path:
            vocabulary = TypeAdapter(Vocabulary).validate_json(path.read_bytes())
        with naming_if_damaged(folder / TOKENIZER) as path:
            tokenizer = Tokenizer(None if config.data.tokenizer == "words" else path.read_bytes())
            tokenizer.check(vocabulary.pieces)
        with naming_if_damaged(folder / LABELLER) as path:
            labeller = Labeller.read(path) if config.data.has_labeller else None
        return cls(config, tokenizer, vocabulary, labeller)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.vocabulary.piece_ids)

    def source(self, example: Example, encoded: Mapping[str, list[Token]] | None = None) -> Source:
        """The most recent turns and tokens. With marks, FRG's input I of section 4.1."""
        data, marks = self.config.data, self.config.model.marks_turns
        turns = example.recent(data.max_turns)
        encoded = encoded or self.encoder.encode(turn.text for turn in turns)
        tokens: list[Any] = []
        for turn in turns:
            if marks and fold(turn.speaker) == fold(data.lead):
                tokens.append(BLOCK)
            tokens += encoded[turn.text]
            if marks:
                tokens.append(self.vocabulary.speaker_id(turn.speaker))
        tokens = (tokens + [BLOCK] * marks)[-data.max_source_length :]
        while marks and tokens and tokens[0] in range(self.vocabulary.first_piece):
            del tokens[0]  # a mark that has nothing to close

        if str not in map(type, tokens):
            return Source(tokens, {})
        strange = dict.fromkeys(token for token in tokens if isinstance(token, str))
        unknown = {piece: number for number, piece in enumerate(strange, self.vocabulary.size)}
        return Source([unknown.get(token, token) for token in tokens], unknown)

    def target(
        self, reply: str, source: Source, encoded: Mapping[str, list[Token]] | None = None
    ) -> list[int]:
        tokens = (encoded or self.encoder.encode([reply]))[reply]
        return [t if isinstance(t, int) else source.unknown.get(t, UNK) for t in tokens] + [END]

    def pairs(self, examples: Sequence[Example], cut: bool = True) -> Pairs:
        """One pair for each reply. One that is cut has no end token: it did not end there."""
        limit = self.config.data.max_target_length if cut else None
        turns = self.config.data.max_turns
        said = {turn.text for example in examples for turn in example.recent(turns)}
        encoded = self.encoder.encode(said.union(*(example.replies for example in examples)))
        sources, targets = [], []
        for example in examples:
            source = self.source(example, encoded)
            for reply in example.replies:
                sources.append(source.ids)
                targets.append(self.target(reply, source, encoded)[:limit])
        return Pairs.of(Ragged.of(sources), Ragged.of(targets), self.focuses(examples))

    def focuses(self, examples: Sequence[Example]) -> Rows:
        """For each reply: its label's id, or else the labeller's guess."""
        given = np.array([self.vocabulary.focus_id(e.focus) for e in examples for _ in e.replies])
        if self.labeller is None:
            return given
        guesses = self.labeller.label([reply for example in examples for reply in example.replies])
        return np.where(given == NO_FOCUS, guesses, given)

    def pieces(self, ids: Iterable[int], source: Source) -> list[str]:
        unknown = {number: piece for piece, number in source.unknown.items()}
        return [unknown.get(number) or self.vocabulary.token(number) for number in ids]

    def text(self, ids: Iterable[int], source: Source) -> str:
        words = (number for number in ids if number >= self.vocabulary.first_piece or number == UNK)
        return self.tokenizer.join(self.pieces(words, source))
