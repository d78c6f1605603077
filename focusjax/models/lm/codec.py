"""Conversations as a pretrained model reads them: a line of "speaker: text" for each turn.

Training reads a conversation once. Its rows hold whole conversations, as many as fit, with marks
on the tokens of their replies.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any, NamedTuple, Self

import numpy as np

from focusjax.core.config import Config
from focusjax.core.errors import InputError
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.corpus.words import find_name
from focusjax.focuses.labeller import NO_FOCUS
from focusjax.models.lm.backbone import read_architecture
from focusjax.models.lm.files import tokenizer_file
from focusjax.models.lm.tokenizer import line_break, line_endings, open_tokenizer
from focusjax.tokens.batches import UNLABELLED, Pairs, Ragged
from focusjax.tokens.codec import Codec, Source, Token
from focusjax.tokens.vocabulary import END, START

# Version 1 splits each name, text and line break apart, and a reply ends by that line break alone.
LEGACY, _VERSION = 1, 2

_DROPPED_AT_ONCE = 5  # A long history loses a fifth at a time, so that its start seldom moves.
_PINNED = 4  # The pinned turns may take a quarter of the source.
_CARRIED_OVER = 4  # So may the history with which a long conversation's later rows begin.
_SHORTEST_SOURCE = 96
_NAME_TOKENS = 20
_POOR_TOKENS_PER_BYTE = 0.4  # A language that the tokenizer was made for has about 0.25.
_MEASURED_TOKENS = 50_000
_BROKEN = "\N{REPLACEMENT CHARACTER}"

Encoded = Mapping[str, list[Any]]


class _Window(NamedTuple):
    tokens: list[int]
    marks: list[int]  # A token is marked if one of a reply's follows it.
    target: list[int]


class BackboneCodec(Codec):
    """A piece's id is the backbone's own, plus `first_piece`. END is its line break.

    A history and a row of training hold the backbone's own split, in which the last token of a
    line may include the line break. A `target` has that token's stem, and then END.
    """

    @classmethod
    def learn(cls, examples: Iterable[Example], config: Config) -> Self:
        codec = super().learn(examples, config)
        return replace(codec, vocabulary=replace(codec.vocabulary, codec_version=_VERSION))

    @classmethod
    def depends_on(cls, config: Any) -> Any:
        return tokenizer_file(config.model.backbone).read_bytes(), config.model.pinned_turns

    @classmethod
    def learn_pieces(
        cls, texts: Iterable[str], config: Config, room: int
    ) -> tuple[bytes | None, list[str]]:
        if config.data.max_source_length < _SHORTEST_SOURCE:
            raise InputError(f"raise data.max_source_length to {_SHORTEST_SOURCE} or more")
        name = config.model.backbone  # type: ignore[attr-defined]
        size, content = read_architecture(name).vocab_size, tokenizer_file(name).read_bytes()
        try:
            tokenizer = open_tokenizer(content, legacy=False)
        except ValueError as error:
            raise InputError(f"cannot read the tokenizer of {name}: {error}") from None
        return content, [tokenizer.id_to_token(number) or "" for number in range(size)]

    @property
    def _is_legacy(self) -> bool:
        return self.vocabulary.codec_version == LEGACY

    @cached_property
    def _tokenizer(self) -> Any:
        return open_tokenizer(self.tokenizer or b"", self._is_legacy)

    @cached_property
    def _line_break(self) -> int:
        return line_break(self._tokenizer) + self.vocabulary.first_piece

    @cached_property
    def _stems(self) -> dict[int, list[int]]:
        """Maps each token that ends a line to what stands for it before END in a target."""
        first, stems = self.vocabulary.first_piece, {END: list[int]()}
        for ending, stem in line_endings(self._tokenizer, self._is_legacy).items():
            stems[ending + first] = [] if stem + first == self._line_break else [stem + first]
        return stems

    def check(self) -> None:
        if self._tokenizer.id_to_token(0) != self.vocabulary.pieces[0]:
            raise ValueError("it does not split text into the pieces of the vocabulary")

    def mention_new_speakers(self, heard: Iterable[str]) -> None:
        """None is new to a model that reads their names."""

    def advice(self, train: Pairs) -> str | None:
        ids = [
            number for number in train.target.tokens[:_MEASURED_TOKENS].tolist() if number != END
        ]
        rate = len(ids) / max(1, len(self.text(ids, Source([], {})).encode()))
        if rate < _POOR_TOKENS_PER_BYTE:
            return None
        return (
            f"the backbone fits this corpus's language badly: it needs {rate:.2f} tokens for a "
            "byte of text, where its own languages need about 0.25. For Chinese and a hundred "
            "other languages, try model.backbone=Qwen/Qwen3-0.6B-Base"
        )

    def encode(self, texts: Iterable[str]) -> dict[str, list[Token]]:
        """Splits texts as they stand after a speaker's name. A last token may hold a line break."""
        if self._is_legacy:
            return self._after_name(texts, "")
        lines = self._after_name(texts, "\n")
        return {
            text: ids[:-1] if ids[-1:] == [self._line_break] else ids for text, ids in lines.items()
        }

    def encode_prefix(self, text: str) -> list[Token]:
        return self._after_name([text], "")[text]

    def _after_name(self, texts: Iterable[str], ending: str) -> dict[str, list[Token]]:
        texts = list(texts)
        name = len(self._split([":"])[0])
        lines = self._split([f": {' '.join(text.split())}{ending}" for text in texts])
        return {text: list(ids[name:]) for text, ids in zip(texts, lines, strict=True)}

    def _ended(self, ids: list[int]) -> list[int]:
        return ids if ids and ids[-1] in self._stems else [*ids, END]

    def target(self, reply: str, source: Source, encoded: Encoded | None = None) -> list[int]:
        *ids, ending = self._ended((encoded or self.encode([reply]))[reply])  # type: ignore[arg-type]
        return [*ids, *self._stems[ending], END]

    def _split(self, texts: list[str]) -> list[list[int]]:
        found = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [
            [number + self.vocabulary.first_piece for number in encoding.ids] for encoding in found
        ]

    def pieces(self, ids: Iterable[int], source: Source) -> list[str]:
        """A character that takes several tokens goes to the last, and the others are empty.

        Bytes that make no whole character are left out.
        """
        first, decode, pieces = self.vocabulary.first_piece, self._tokenizer.decode, []
        waiting = word = [self._split(["a"])[0][-1] - first]  # It keeps a leading space.
        before = len(decode(word))
        for number in ids:
            if number < first:
                text = self.vocabulary.token(number)
            else:
                waiting = [*waiting, number - first]
                text = decode(waiting, skip_special_tokens=False)[before:]
            unfinished = text.endswith(_BROKEN)
            pieces.append("" if unfinished else text.replace(_BROKEN, ""))
            waiting = waiting if unfinished else word
        return pieces

    def spell(self, piece: str) -> str:
        return piece

    @cached_property
    def _names(self) -> dict[tuple[str, bool], list[int]]:
        return {}

    def _name(self, speaker: str, opening: bool = False) -> list[int]:
        """Spells a name as training did, whatever its letter case.

        Some tokenizers put a space before the opening of a text, but not before its later lines.
        """
        name = find_name(speaker, self.vocabulary.speakers) or " ".join(speaker.split()) or "post"
        if (known := self._names.get((name, opening))) is None:
            known, above, both = self._split([f"{name}:", "a\n", f"a\n{name}:"])
            if not (opening or self._is_legacy) and both[: len(above)] == above:
                known = both[len(above) :]
            known = known[-_NAME_TOKENS:]
            if name in self.vocabulary.speakers:
                self._names[name, opening] = known
        return known

    @cached_property
    def _prompt(self) -> list[int]:
        return self._name(self.config.data.lead or "reply")

    def _lines(self, turns: Iterable[Turn], encoded: Encoded, opening: bool) -> list[list[int]]:
        return [
            [*self._name(turn.speaker, opening and not number), *self._ended(encoded[turn.text])]
            for number, turn in enumerate(turns)
        ]

    def _pinned(self, example: Example) -> tuple[Turn, ...]:
        count = self.config.model.pinned_turns  # type: ignore[attr-defined]
        return example.conversation[: min(count, example.position - 1)]  # The last keeps its end.

    def _history(self, pinned: list[list[int]], lines: list[list[int]], room: int) -> list[int]:
        """Returns what fits of them in `room` tokens, and then the name of the one who replies."""
        first, rest = [*chain(*pinned)], [*chain(*lines)]
        room -= 1 + len(self._prompt)
        if len(first) + len(rest) > room:
            most = max(room // _PINNED, room - len(rest))
            first = first if len(first) <= most else self._ended(first[: most - 1])
            excess, stride = len(first) + len(rest) - room, max(1, room // _DROPPED_AT_ONCE)
            dropped = max(0, excess + -excess % stride)
            # It begins at a turn's start, if one is near.
            near = range(max(0, dropped - stride // 4), min(dropped, len(rest)))
            whole = max((at + 1 for at in near if rest[at] in self._stems), default=dropped)
            rest = rest[whole if whole >= excess else dropped :]
        return [START, *first, *rest, *self._prompt]

    def source(self, example: Example, encoded: Encoded | None = None) -> Source:
        data, pinned = self.config.data, self._pinned(example)
        recent = example.recent(min(data.max_turns, example.position - len(pinned)))
        first = self._lines(pinned, self.encode(turn.text for turn in pinned), opening=True)
        encoded = encoded or self.encode(turn.text for turn in recent)
        lines = self._lines(recent, encoded, opening=not pinned)
        return Source(self._history(first, lines, data.max_source_length), {})

    def rows(self, examples: Sequence[Example]) -> Pairs:
        conversations = {id(example.conversation): example.conversation for example in examples}
        said = {turn.text for turn in chain(*conversations.values())}
        encoded = self.encode(said.union(*(example.replies for example in examples)))
        replies = [(example, reply) for example in examples for reply in example.replies]
        marks = np.asarray(self.focuses(examples)) - NO_FOCUS + UNLABELLED
        marked = zip(replies, marks.tolist(), strict=True)
        windows = [
            window
            for _, conversation in groupby(marked, lambda both: id(both[0][0].conversation))
            for window in self._windows(conversation, encoded)
        ]
        rows = _packed(windows, self.config.data.max_source_length)
        tokens, marks_of_rows, targets = map(Ragged.of, zip(*rows, strict=True))
        return Pairs(tokens, targets, np.zeros(len(rows), np.int32), marks_of_rows)

    def _windows(
        self, replies: Iterable[tuple[tuple[Example, str], int]], encoded: Encoded
    ) -> Iterator[_Window]:
        """Cuts one conversation. It takes several windows if it is long, or has rival replies."""
        limit = self.config.data.max_source_length
        longest = min(self.config.data.max_target_length, limit // 2)
        window, done, lines = _Window([], [], []), 0, list[list[int]]()
        for (example, reply), mark in replies:
            lines = lines or self._lines(example.conversation, encoded, opening=True)
            target = self._ended(encoded[reply])[:longest]
            unread = [*chain(*lines[done : example.position]), *self._prompt]
            goes_on = window.tokens and done <= example.position < len(lines)
            if not goes_on or len(window.tokens) + len(unread) + len(target) > limit:
                room = limit - len(target)
                if goes_on:
                    room = min(room, limit // _CARRIED_OVER + len(unread))
                if window.tokens:
                    yield window
                pinned = len(self._pinned(example))
                recent = lines[max(pinned, example.position - room) : example.position]
                window, unread = _Window([], [], []), self._history(lines[:pinned], recent, room)
            # A reply that is cut is still read whole, as the history of the next.
            spoken = self._ended(encoded[reply])[: limit - len(window.tokens) - len(unread)]
            window.tokens.extend([*unread, *spoken])
            window.marks.extend([0] * (len(unread) - 1) + [mark] * len(target))
            window.marks.extend([0] * (len(window.tokens) - len(window.marks)))
            window.target.extend(target)
            done = example.position + 1
        yield window


def _packed(windows: list[_Window], limit: int) -> list[_Window]:
    """Puts each into the first row that has room for it, the longest first."""
    rows: list[_Window] = []
    room = np.full(len(windows), limit)
    for window in sorted(windows, key=lambda window: -len(window.tokens)):
        place = int(np.argmax(room >= len(window.tokens)))
        room[place] -= len(window.tokens)
        if place == len(rows):
            rows.append(_Window([], [], []))
        for whole, part in zip(rows[place], window, strict=True):
            whole.extend(part)
    return rows
