"""Examples to token ids, and token ids back to text."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from focusjax.config import Config
from focusjax.data.batches import Pairs, Ragged
from focusjax.data.examples import Example
from focusjax.data.names import count_names, fold
from focusjax.data.tokenizer import Tokenizer, train_tokenizer
from focusjax.data.vocabulary import (
    BLOCK,
    END,
    FIRST_SPEAKER,
    UNK,
    Vocabulary,
)
from focusjax.errors import InputError

Split = Callable[[str], list[str]]

MAX_SPEAKERS = 1000  # each is a token
MAX_FOCUSES = 100  # each has a decoder


def _check_count(names: Sized, most: int, kind: str, remedy: str) -> None:
    if len(names) > most:
        raise InputError(f"train has {len(names):,} {kind}, and the limit is {most:,}; {remedy}")


class Source(NamedTuple):
    ids: list[int]
    unknown: dict[str, int]  # this example's extension of the vocabulary


@dataclass(frozen=True)
class Codec:
    config: Config
    tokenizer: Tokenizer
    vocabulary: Vocabulary

    @classmethod
    def learn(cls, examples: Sequence[Example], config: Config) -> Self:
        """Train a tokenizer on the examples, and collect their speakers and focuses."""
        conversations = {id(e.conversation): e.conversation for e in examples}.values()
        turns = [turn for conversation in conversations for turn in conversation]
        speakers = count_names(turn.speaker for turn in turns) if config.model.marks_turns else {}
        focuses = count_names(example.focus for example in examples)
        if config.model.marks_turns:
            _check_count(speakers, MAX_SPEAKERS, "speakers", "name roles, not people")
            _check_count(focuses, MAX_FOCUSES, "focuses", "merge the rare ones")
        room = config.data.vocab_size - FIRST_SPEAKER - len(speakers)
        if room < 1:
            least = config.data.vocab_size - room
            raise InputError(f"raise data.vocab_size: control and speaker tokens take {least} ids")
        # A conversation's replies are among its turns; a post's are not.
        posts = (example for example in examples if example.position == len(example.conversation))
        responses = [reply for example in posts for reply in example.replies]
        texts = [turn.text for turn in turns] + responses
        tokenizer, pieces = train_tokenizer(texts, config.data, room, config.seed)
        return cls(config, tokenizer, Vocabulary(tuple(speakers), tuple(pieces), tuple(focuses)))

    def source(self, example: Example, split: Split | None = None) -> Source:
        """The most recent turns and tokens. With marks, FRG's input I of section 4.1."""
        data, marks = self.config.data, self.config.model.marks_turns
        tokens: list[str | int] = []
        for turn in example.recent(data.max_turns):
            if marks and fold(turn.speaker) == fold(data.lead):
                tokens.append(BLOCK)
            tokens += (split or self.tokenizer.split)(turn.text)
            if marks:
                tokens.append(self.vocabulary.speaker_id(turn.speaker))
        tokens = (tokens + [BLOCK] * marks)[-data.max_source_length :]
        while tokens and isinstance(tokens[0], int):  # marks that have nothing to close
            del tokens[0]

        known = self.vocabulary.piece_ids
        strange = dict.fromkeys(t for t in tokens if isinstance(t, str) and t not in known)
        unknown = {piece: number for number, piece in enumerate(strange, self.vocabulary.size)}
        ids = [t if isinstance(t, int) else known.get(t) or unknown[t] for t in tokens]
        return Source(ids, unknown)

    def target(self, pieces: Sequence[str], source: Source) -> list[int]:
        ids = [self.vocabulary.piece_ids.get(p) or source.unknown.get(p, UNK) for p in pieces]
        return [*ids, END]

    def pairs(self, examples: Iterable[Example], cut: bool = True) -> Pairs:
        """One pair for each reply. One that is cut has no end token: it did not end there."""
        limit = self.config.data.max_target_length if cut else None
        # Neighbouring examples share most of their turns.
        split = lru_cache(maxsize=2 * self.config.data.max_turns)(self.tokenizer.split)
        sources, targets, focuses = [], [], []
        for example in examples:
            source = self.source(example, split)
            for reply in example.replies:
                sources.append(source.ids)
                targets.append(self.target(split(reply), source)[:limit])
                focuses.append(self.vocabulary.focus_id(example.focus))
        return Pairs.of(Ragged.of(sources), Ragged.of(targets), focuses)

    def pieces(self, ids: Iterable[int], source: Source) -> list[str]:
        unknown = {number: piece for piece, number in source.unknown.items()}
        return [unknown.get(number) or self.vocabulary.token(number) for number in ids]

    def text(self, ids: Iterable[int], source: Source) -> str:
        words = (number for number in ids if number >= self.vocabulary.first_piece or number == UNK)
        return self.tokenizer.join(self.pieces(words, source))
