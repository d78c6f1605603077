"""Examples to token ids, and token ids back to text. A model's config picks its codec."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter

from focusjax.core.config import Config
from focusjax.core.errors import InputError, naming_if_damaged
from focusjax.corpus.examples import Example
from focusjax.corpus.words import count_names, fold
from focusjax.facts.checker import FactChecker, Known
from focusjax.facts.statistics import SEVERAL, learn_checker, merged, read_screen, screen_bytes
from focusjax.focuses.labeller import DISCOVERED, Labeller, Labels, focus_ids
from focusjax.tokens.batches import Pairs, Ragged
from focusjax.tokens.vocabulary import BLOCK, END, FIRST_SPEAKER, UNK, Vocabulary

Token = int | str  # a piece's id, or its text if it has none

VOCABULARY = "vocabulary.json"
TOKENIZER = "tokenizer.model"
LABELLER = "labeller.npz"
FACTS = "facts.json"

MAX_SPEAKERS = 1000  # each is a token
MAX_FOCUSES = 100  # each has a decoder
_LONGEST_UNKNOWN = 40  # characters: a run of unknown ones is one token, however long


def _check_count(names: Sized, most: int, kind: str, remedy: str) -> None:
    if len(names) > most:
        raise InputError(f"train has {len(names):,} {kind}, and the limit is {most:,}; {remedy}")


def _texts(examples: Iterable[Example]) -> Iterator[str]:
    seen = None
    for example in examples:
        if example.conversation is not seen:
            seen = example.conversation
            yield from (turn.text for turn in seen)
        if example.position == len(seen):  # a conversation's replies are among its turns
            yield from example.replies


def _names(examples: Iterable[Example], config: Config) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The speakers and the labels, as far as the model reads them."""
    model, speakers, labels, seen = config.model, Counter[str](), Counter[str | None](), None
    conversations = Counter[str | None]()  # by speaker
    for example in examples if model.marks_turns or model.learns_focuses else ():
        if model.learns_focuses:
            labels[example.focus] += 1
        if model.marks_turns and example.conversation is not seen:
            seen = example.conversation
            speakers.update(turn.speaker for turn in seen)
            conversations.update({fold(turn.speaker) for turn in seen})
    # A speaker of a few conversations among many is a person, whose name must not be passed on.
    fewest = min(SEVERAL, max(conversations.values(), default=0) / 2) if config.data.blanks else 0
    roles = (name for name in count_names(speakers) if conversations[fold(name)] >= fewest)
    return tuple(roles), tuple(count_names(labels))


def _focuses(
    examples: Iterable[Example], labels: tuple[str, ...], config: Config
) -> tuple[Labeller | None, tuple[str, ...]]:
    _check_count(labels, MAX_FOCUSES, "focuses", "merge the rare ones")
    if not config.data.has_labeller:
        return None, labels
    from focusjax.focuses.learning import learn_labeller  # it imports scikit-learn

    return learn_labeller(examples, labels, config)


class Source(NamedTuple):
    ids: list[int]
    unknown: dict[str, int]  # this example's extension of the vocabulary


@dataclass(frozen=True)
class Codec(ABC):
    """A subclass says how text splits into pieces. It may also lay out its own `source`."""

    config: Config
    tokenizer: bytes | None  # whatever it needs to split text, which is stored with the run
    vocabulary: Vocabulary
    labeller: Labeller | None = None  # for the replies that have no label
    facts: FactChecker | None = None  # Runs of formats 1 and 2 have none.

    @cached_property
    def checker(self) -> FactChecker:
        return self.facts or FactChecker()

    @property
    def copies_values(self) -> bool:
        """Whether each value of a source is one token."""
        return False

    @classmethod
    def for_learning(
        cls, texts: Iterable[str], config: Config, facts: FactChecker
    ) -> Iterable[str]:
        """The texts as `learn_pieces` is to see them."""
        return texts

    @classmethod
    @abstractmethod
    def learn_pieces(
        cls, texts: Iterable[str], config: Config, room: int
    ) -> tuple[bytes | None, list[str]]:
        """The `tokenizer`, and its pieces. `data.vocab_size` leaves `room` for that many."""

    @abstractmethod
    def encode(self, texts: Iterable[str]) -> Mapping[str, list[Token]]:
        """Each text's pieces, by their ids in the vocabulary."""

    def encode_prefix(self, text: str) -> list[Token]:
        """The pieces of a reply's beginning, which a codec may split otherwise than a whole one."""
        return self.encode([text])[text]

    @abstractmethod
    def spell(self, piece: str) -> str:
        """As text, with any space before it."""

    @property
    def space(self) -> int | None:
        """The piece that is only a space, which a word must follow."""
        return None

    @cached_property
    def repeatable(self) -> tuple[int, ...]:
        """The tokens of numbers and blanks, and those that are only a part of a character."""
        first, nothing = self.vocabulary.first_piece, Source([], {})
        return tuple(
            number
            for number, piece in enumerate(self.vocabulary.pieces, first)
            if any(letter in "0123456789_" for letter in piece)
            or not (piece[-1:].isascii() or all(self.pieces([number], nothing)))
        )

    def check(self) -> None:  # noqa: B027
        """Raises if the stored tokenizer is damaged."""

    @classmethod
    def depends_on(cls, config: Config) -> Any:
        """What its tokens depend on beside the corpus and `data.*`, for the cache's key."""
        return None

    def advice(self, train: Pairs) -> str | None:
        """What to tell the user about these tokens, before training."""
        return None

    def mention_new_speakers(self, heard: Iterable[str]) -> None:
        self.vocabulary.mention_new_speakers(heard)

    def grown(self, texts: Iterable[str]) -> Self:
        """With any pieces that it lacks for another corpus, after its own."""
        return self

    @classmethod
    def learn(cls, examples: Iterable[Example], config: Config) -> Self:
        speakers, labels = _names(examples, config)
        _check_count(speakers, MAX_SPEAKERS, "speakers", "name roles, not people")
        labeller, focuses = _focuses(examples, labels, config)
        if (room := config.data.vocab_size - FIRST_SPEAKER - len(speakers)) < 1:
            least = config.data.vocab_size - room
            raise InputError(f"raise data.vocab_size: control and speaker tokens take {least} ids")
        facts = learn_checker(examples)
        texts = cls.for_learning(_texts(examples), config, facts)
        tokenizer, pieces = cls.learn_pieces(texts, config, room)
        return cls(config, tokenizer, Vocabulary(speakers, tuple(pieces), focuses), labeller, facts)

    def adapted(self, examples: Iterable[Example], config: Config) -> Self:
        """For another corpus or other labels. Every token keeps its id."""
        speakers, labels = _names(examples, config)
        self.mention_new_speakers(speakers)
        labeller, focuses = _focuses(examples, labels, config)
        vocabulary = replace(self.vocabulary, focuses=focuses)
        facts = merged(self.checker, examples)
        codec = replace(self, config=config, vocabulary=vocabulary, labeller=labeller, facts=facts)
        return codec.grown(self.for_learning(_texts(examples), config, facts))

    def is_discovered(self, focus: str) -> bool:
        numbers = range(1, 2 * MAX_FOCUSES) if self.config.data.discover else ()
        return focus in map(DISCOVERED.format, numbers)

    def files(self) -> dict[str, bytes]:
        fields = TypeAdapter(Vocabulary).dump_python(self.vocabulary, exclude_defaults=True)
        words = json.dumps(fields, ensure_ascii=False, indent=1).encode()
        labeller = self.labeller.to_bytes() if self.labeller else None
        files = {VOCABULARY: words, TOKENIZER: self.tokenizer, LABELLER: labeller}
        files[FACTS] = screen_bytes(self.facts) if self.facts else None
        return {name: content for name, content in files.items() if content}

    @classmethod
    def read(cls, folder: Path, config: Config) -> Self:
        """From where its `files` were written."""
        with naming_if_damaged(folder / VOCABULARY) as path:
            vocabulary = TypeAdapter(Vocabulary).validate_json(path.read_bytes())
        with naming_if_damaged(folder / LABELLER) as path:
            labeller = Labeller.read(path) if config.data.has_labeller else None
        with naming_if_damaged(folder / FACTS) as path:
            facts = read_screen(path) if config.data.blanks or path.exists() else None
        with naming_if_damaged(folder / TOKENIZER) as path:
            tokenizer = path.read_bytes() if path.exists() else None
            codec = cls(config, tokenizer, vocabulary, labeller, facts)
            codec.check()
        return codec

    def source(self, example: Example, encoded: Mapping[str, list[Token]] | None = None) -> Source:
        """The most recent turns and tokens. With marks, FRG's input I of section 4.1."""
        data, marks = self.config.data, self.config.model.marks_turns
        turns = example.recent(data.max_turns)
        encoded = encoded or self.encode(turn.text for turn in turns)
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

        if set(map(type, tokens)) <= {int}:
            return Source(tokens, {})
        tokens = [UNK if type(t) is str and len(t) > _LONGEST_UNKNOWN else t for t in tokens]
        strange = dict.fromkeys(token for token in tokens if isinstance(token, str))
        unknown = {piece: number for number, piece in enumerate(strange, self.vocabulary.size)}
        return Source([unknown.get(token, token) for token in tokens], unknown)

    def target(
        self, reply: str, source: Source, encoded: Mapping[str, list[Token]] | None = None
    ) -> list[int]:
        tokens = (encoded or self.encode([reply]))[reply]
        return [t if isinstance(t, int) else source.unknown.get(t, UNK) for t in tokens] + [END]

    def spelt(self, reply: str, source: Source) -> list[tuple[int, str]]:
        """Each token of a reply's beginning with its text, even if it is unknown or a blank."""
        encoded = {reply: self.encode_prefix(reply)}
        known = iter(self.pieces([n for n in encoded[reply] if isinstance(n, int)], source))
        pieces = [token if isinstance(token, str) else next(known) for token in encoded[reply]]
        return list(zip(self.target(reply, source, encoded), map(self.spell, pieces), strict=False))

    def with_blanks(self, examples: Sequence[Example]) -> Sequence[Example]:
        """The examples with a blank for each value that a reply makes up.

        The lead's own earlier turns tell nothing, since what they made up was a blank too.
        """
        if not self.config.data.blanks or self.copies_values:  # which makes blanks in `target`
            return examples
        blanked, lead, checker = [], fold(self.config.data.lead), self.checker
        for _, same in groupby(examples, lambda example: id(example.conversation)):
            known, done = Known(), 0
            for example in same:
                for turn in example.conversation[done : example.position]:
                    if fold(turn.speaker) != lead or turn.history_only:
                        known.add(checker.known_in([turn]))
                done = example.position
                replies = tuple(checker.blanked(reply, known) for reply in example.replies)
                blanked.append(example._replace(replies=replies))
        return blanked

    def pairs(self, examples: Sequence[Example], cut: bool = True) -> Pairs:
        """One pair for each reply. One that is cut has no end token: it did not end there."""
        limit = self.config.data.max_target_length if cut else None
        turns = self.config.data.max_turns
        said = {turn.text for example in examples for turn in example.recent(turns)}
        encoded = self.encode(said.union(*(example.replies for example in examples)))
        sources, targets = [], []
        for example in examples:
            source = self.source(example, encoded)
            for reply in example.replies:
                sources.append(source.ids)
                targets.append(self.target(reply, source, encoded)[:limit])
        return Pairs.of(Ragged.of(sources), Ragged.of(targets), self.focuses(examples))

    def rows(self, examples: Sequence[Example]) -> Pairs:
        """What training reads. A codec may put many replies in a row."""
        return self.pairs(examples)

    def focuses(self, examples: Sequence[Example]) -> Labels:
        return focus_ids(examples, self.vocabulary.focuses, self.labeller)

    def pieces(self, ids: Iterable[int], source: Source) -> list[str]:
        unknown = {number: piece for piece, number in source.unknown.items()}
        return [unknown.get(number) or self.vocabulary.token(number) for number in ids]

    def is_text(self, number: int) -> bool:
        return number >= self.vocabulary.first_piece or number == UNK

    def text(self, ids: Iterable[int], source: Source) -> str:
        pieces = self.pieces(filter(self.is_text, ids), source)
        return " ".join("".join(map(self.spell, pieces)).split())
