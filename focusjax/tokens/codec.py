"""Turns examples into token ids, and ids back into text. A model's config picks its codec."""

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
from focusjax.core.console import console
from focusjax.core.errors import InputError, naming_if_damaged
from focusjax.corpus.examples import Example
from focusjax.corpus.words import BLANK, count_names, fold
from focusjax.facts.checker import FactChecker, Known
from focusjax.facts.statistics import SEVERAL, checker_bytes, learn_checker, merged, read_checker
from focusjax.focuses.labeller import DISCOVERED, Labeller, Labels, focus_ids
from focusjax.tokens.batches import Pairs, Ragged
from focusjax.tokens.vocabulary import BLOCK, END, FIRST_SPEAKER, UNK, UNSEEN_SPEAKER, Vocabulary

Token = int | str  # A token is a piece's id, or its text if it is out of vocabulary.

VOCABULARY = "vocabulary.json"
TOKENIZER = "tokenizer.model"
LABELLER = "labeller.npz"
FACTS = "facts.json"

MAX_SPEAKERS = 1000  # Each speaker is a token.
MAX_FOCUSES = 100  # Each focus has a decoder.
_LONGEST_UNKNOWN = 40  # A run of unknown characters is one token, and beyond this length it is UNK.


def _check_count(names: Sized, limit: int, kind: str, remedy: str) -> None:
    if len(names) > limit:
        raise InputError(f"train has {len(names):,} {kind}, and the limit is {limit:,}; {remedy}")


def _texts(examples: Iterable[Example]) -> Iterator[str]:
    conversation = None
    for example in examples:
        if example.conversation is not conversation:
            conversation = example.conversation
            yield from (turn.text for turn in conversation)
        # In a conversation, the replies are among its turns.
        if example.position == len(conversation):
            yield from example.replies


def _names(examples: Iterable[Example], config: Config) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the speakers and the focus labels, as far as the model reads them."""
    model = config.model
    speakers = Counter[str]()
    labels = Counter[str | None]()
    conversation = None
    conversation_counts = Counter[str | None]()
    for example in examples if model.marks_turns or model.learns_focuses else ():
        if model.learns_focuses:
            labels[example.focus] += 1
        if model.marks_turns and example.conversation is not conversation:
            conversation = example.conversation
            speakers.update(turn.speaker for turn in conversation)
            conversation_counts.update({fold(turn.speaker) for turn in conversation})
    # A speaker of a few conversations among many is a person, whose name must not be passed on.
    min_count = (
        min(SEVERAL, max(conversation_counts.values(), default=0) / 2) if config.data.blanks else 0
    )
    roles = (name for name in count_names(speakers) if conversation_counts[fold(name)] >= min_count)
    return tuple(roles), tuple(count_names(labels))


def _focuses(
    examples: Iterable[Example], labels: tuple[str, ...], config: Config
) -> tuple[Labeller | None, tuple[str, ...]]:
    _check_count(labels, MAX_FOCUSES, "focuses", "merge the rare ones")
    if not config.data.has_labeller:
        return None, labels
    from focusjax.focuses.learning import learn_labeller  # It imports scikit-learn.

    return learn_labeller(examples, labels, config)


class Source(NamedTuple):
    ids: list[int]
    unknown: dict[str, int]  # This is the pointer's extended vocabulary: the example's OOV pieces.

    def target_ids(self, tokens: Iterable[Token]) -> list[int]:
        """Returns a reply's ids, with END. An OOV piece is UNK unless it can be copied."""
        return [t if isinstance(t, int) else self.unknown.get(t, UNK) for t in tokens] + [END]


@dataclass(frozen=True)
class Codec(ABC):
    """A tokenizer with its vocabulary. A subclass splits the text, and may lay out `source` too."""

    config: Config
    tokenizer: bytes | None  # This is the serialized tokenizer, which is stored with the run.
    vocabulary: Vocabulary
    labeller: Labeller | None = None  # It labels the replies that have no label.
    facts: FactChecker | None = None  # A run without blanks may have none.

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
        """Returns the texts as `learn_pieces` is to see them."""
        return texts

    @classmethod
    @abstractmethod
    def learn_pieces(
        cls, texts: Iterable[str], config: Config, room: int
    ) -> tuple[bytes | None, list[str]]:
        """Returns the `tokenizer` and its pieces, for which `data.vocab_size` leaves `room`."""

    @abstractmethod
    def encode(self, texts: Iterable[str]) -> Mapping[str, list[Token]]:
        """Maps each text to its tokens."""

    def encode_prefix(self, text: str) -> list[Token]:
        """Tokenizes the beginning of a reply, which may split differently from a whole one."""
        return self.encode([text])[text]

    @abstractmethod
    def spell(self, piece: str) -> str:
        """Returns a piece as text, with any space before it."""

    @property
    def space(self) -> int | None:
        """The piece that is only a space, which a word must follow."""
        return None

    @cached_property
    def repeatable(self) -> tuple[int, ...]:
        """The tokens that n-gram blocking exempts: digits, and parts of characters or of blanks."""
        first = self.vocabulary.first_piece
        empty_source = Source([], {})
        return tuple(
            token_id
            for token_id, piece in enumerate(self.vocabulary.pieces, first)
            if any(letter in "0123456789_" for letter in piece.replace(BLANK, ""))
            or not (piece[-1:].isascii() or all(self.pieces([token_id], empty_source)))
        )

    def check(self) -> None:  # noqa: B027
        """Raises if the stored tokenizer is damaged."""

    @classmethod
    def depends_on(cls, config: Config) -> Any:
        """Returns what decides its tokens beside the corpus and `data.*`, for the cache's key."""
        return None

    def advice(self, train: Pairs) -> str | None:
        """Returns a notice about these tokens, if the user needs one before training."""
        return None

    def mention_new_speakers(self, heard: Iterable[str]) -> None:
        speaker_id = self.vocabulary.speaker_id
        new = sorted(name for name in set(heard) if name and speaker_id(name) == UNSEEN_SPEAKER)
        if new and any(self.vocabulary.speakers):
            console.print(
                f"new speakers, read as one unknown speaker: {', '.join(new[:10])}; "
                f"the run knows {', '.join(self.vocabulary.speakers[:10])}"
            )

    def grown(self, texts: Iterable[str]) -> Self:
        """Returns the codec with any pieces that it lacks for `texts` appended."""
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
        """Returns the codec for another corpus or other labels. Every token keeps its id."""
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
        vocabulary = json.dumps(fields, ensure_ascii=False, indent=1).encode()
        labeller = self.labeller.to_bytes() if self.labeller else None
        files = {VOCABULARY: vocabulary, TOKENIZER: self.tokenizer, LABELLER: labeller}
        files[FACTS] = checker_bytes(self.facts) if self.facts else None
        return {name: content for name, content in files.items() if content}

    @classmethod
    def read(cls, folder: Path, config: Config) -> Self:
        """Reads a codec from the folder to which its `files` were written."""
        with naming_if_damaged(folder / VOCABULARY) as path:
            vocabulary = TypeAdapter(Vocabulary).validate_json(path.read_bytes())
        with naming_if_damaged(folder / LABELLER) as path:
            labeller = Labeller.read(path) if config.data.has_labeller else None
        with naming_if_damaged(folder / FACTS) as path:
            facts = read_checker(path) if config.data.blanks or path.exists() else None
        with naming_if_damaged(folder / TOKENIZER) as path:
            tokenizer = path.read_bytes() if path.exists() else None
            codec = cls(config, tokenizer, vocabulary, labeller, facts)
            codec.check()
        return codec

    def source(self, example: Example, encoded: Mapping[str, list[Token]] | None = None) -> Source:
        """Encodes the most recent turns. With marks, this is FRG's input I of section 4.1."""
        data = self.config.data
        marks = self.config.model.marks_turns
        turns = example.recent(data.max_turns)
        encoded = encoded or self.encode(turn.text for turn in turns)
        tokens: list[Any] = []
        for turn in turns:
            if marks and fold(turn.speaker) == fold(data.lead):
                tokens.append(BLOCK)
            tokens += encoded[turn.text]
            if marks:
                tokens.append(self.vocabulary.speaker_id(turn.speaker))
        if marks:
            tokens.append(BLOCK)
        tokens = tokens[-data.max_source_length :]
        while marks and tokens and tokens[0] in range(self.vocabulary.first_piece):
            del tokens[0]  # Truncation has left a mark with nothing to close.

        if set(map(type, tokens)) <= {int}:
            return Source(tokens, {})
        tokens = [UNK if type(t) is str and len(t) > _LONGEST_UNKNOWN else t for t in tokens]
        oov_pieces = dict.fromkeys(token for token in tokens if isinstance(token, str))
        unknown = {piece: index for index, piece in enumerate(oov_pieces, self.vocabulary.size)}
        return Source([unknown.get(token, token) for token in tokens], unknown)

    def target(
        self, reply: str, source: Source, encoded: Mapping[str, list[Token]] | None = None
    ) -> list[int]:
        return source.target_ids((encoded or self.encode([reply]))[reply])

    def spelt(self, reply: str, source: Source) -> list[tuple[int, str]]:
        """Returns the id and text of each token of a reply's beginning, even of UNK or a blank."""
        encoded = {reply: self.encode_prefix(reply)}
        known = iter(self.pieces([n for n in encoded[reply] if isinstance(n, int)], source))
        pieces = [token if isinstance(token, str) else next(known) for token in encoded[reply]]
        return list(zip(self.target(reply, source, encoded), map(self.spell, pieces), strict=False))

    def with_blanks(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Returns the examples with a blank for each value that a reply makes up.

        The lead's own earlier turns tell nothing, since what they made up was a blank too.
        """
        # A copying codec makes its blanks in `target`.
        if not self.config.data.blanks or self.copies_values:
            return examples
        blanked = []
        lead = fold(self.config.data.lead)
        checker = self.checker
        for _, conversation_examples in groupby(examples, lambda example: id(example.conversation)):
            known, turns_read = Known(), 0
            for example in conversation_examples:
                for turn in example.conversation[turns_read : example.position]:
                    if fold(turn.speaker) != lead or turn.history_only:
                        known.add(checker.known_in([turn]))
                turns_read = example.position
                replies = tuple(checker.blanked(reply, known) for reply in example.replies)
                blanked.append(example._replace(replies=replies))
        return blanked

    def pairs(self, examples: Sequence[Example], cut: bool = True) -> Pairs:
        """Returns a pair for each reply. A truncated reply has no END, as it did not end there."""
        limit = self.config.data.max_target_length if cut else None
        turns = self.config.data.max_turns
        texts = {turn.text for example in examples for turn in example.recent(turns)}
        encoded = self.encode(texts.union(*(example.replies for example in examples)))
        sources, targets = [], []
        for example in examples:
            source = self.source(example, encoded)
            for reply in example.replies:
                sources.append(source.ids)
                targets.append(self.target(reply, source, encoded)[:limit])
        return Pairs.of(Ragged.of(sources), Ragged.of(targets), self.focuses(examples))

    def rows(self, examples: Sequence[Example]) -> Pairs:
        """Returns the rows that training reads. A codec may pack many replies into one."""
        return self.pairs(examples)

    def focuses(self, examples: Sequence[Example]) -> Labels:
        return focus_ids(examples, self.vocabulary.focuses, self.labeller)

    def pieces(self, ids: Iterable[int], source: Source) -> list[str]:
        unknown = {token_id: piece for piece, token_id in source.unknown.items()}
        return [unknown.get(token_id) or self.vocabulary.token(token_id) for token_id in ids]

    def is_text(self, token_id: int) -> bool:
        return token_id >= self.vocabulary.first_piece or token_id == UNK

    def text(self, ids: Iterable[int], source: Source) -> str:
        pieces = self.pieces(filter(self.is_text, ids), source)
        return " ".join("".join(map(self.spell, pieces)).split())
