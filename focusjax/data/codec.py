"""Examples to token ids, and token ids back to text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from focusjax.config import Config
from focusjax.data.batches import Pairs, Ragged
from focusjax.data.examples import Example
from focusjax.data.tokenizer import Tokenizer, train_tokenizer
from focusjax.data.vocabulary import (
    BLOCK,
    END,
    FIRST_SPEAKER,
    NO_FOCUS,
    UNK,
    UNSEEN_SPEAKER,
    Vocabulary,
)
from focusjax.errors import InputError

Split = Callable[[str], list[str]]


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
        speakers = sorted({turn.speaker for turn in turns}) if config.model.marks_turns else []
        room = config.data.vocab_size - FIRST_SPEAKER - len(speakers)
        if room < 1:
            least = config.data.vocab_size - room
            raise InputError(f"raise data.vocab_size: control and speaker tokens take {least} ids")
        # A conversation's replies are among its turns; a post's are not.
        posts = (example for example in examples if example.position == len(example.conversation))
        responses = [reply for example in posts for reply in example.replies]
        texts = [turn.text for turn in turns] + responses
        tokenizer, pieces = train_tokenizer(texts, config.data, room, config.seed)
        focuses = sorted({example.focus for example in examples if example.focus})
        return cls(config, tokenizer, Vocabulary(tuple(speakers), tuple(pieces), tuple(focuses)))

    def source(self, example: Example, split: Split | None = None) -> Source:
        """The most recent turns and tokens. With marks, FRG's input I of section 4.1."""
        data, marks = self.config.data, self.config.model.marks_turns
        tokens: list[str | int] = []
        for turn in example.recent(data.max_turns):
            if marks and turn.speaker == data.lead:
                tokens.append(BLOCK)
            tokens += (split or self.tokenizer.split)(turn.text)
            if marks:
                tokens.append(self.vocabulary.speaker_ids.get(turn.speaker, UNSEEN_SPEAKER))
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
                focuses.append(self.vocabulary.focus_ids.get(example.focus, NO_FOCUS))
        return Pairs.of(Ragged.of(sources), Ragged.of(targets), focuses)

    def text(self, ids: Iterable[int], source: Source) -> str:
        pieces = {number: piece for piece, number in source.unknown.items()} | {UNK: "<unk>"}
        first, known = self.vocabulary.first_piece, self.vocabulary.pieces
        words = (number for number in ids if number >= first or number == UNK)
        return self.tokenizer.join([pieces.get(n) or known[n - first] for n in words])
