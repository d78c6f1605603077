"""The codec that learns its pieces from the corpus, by SentencePiece or by splitting at spaces."""

import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import sentencepiece

from focusjax.core.config import Config
from focusjax.core.streams import sample
from focusjax.corpus.words import BLANK
from focusjax.facts.checker import FactChecker
from focusjax.tokens.codec import Codec, Source, Token
from focusjax.tokens.values import (
    MARKERS,
    Slot,
    ValuePiece,
    blanks_in,
    slots_of_reply,
    space_between,
    without_values,
)
from focusjax.tokens.vocabulary import END, UNK

SPACE = "▁"
_MAX_TRAINING_TEXTS = 200_000
_MAX_TRAINING_CHARACTERS = 2_000
_MAX_TRAINING_LETTERS = 3_000_000  # of distinct words: the trainer takes some 250 bytes for each
_MOST_REMEMBERED = 100_000  # words
_LONGEST_REMEMBERED = 40  # characters. Longer words seldom come again, and would fill the memory
_RESERVED = "▅"  # SentencePiece learns nothing from a text that holds it, so it stays unknown
_SPECIAL = {BLANK, *MARKERS.values()}
_AFTER_A_SLOT = "\x1f"  # Python splits words at it, and no record's text keeps it.
_UNSPACED = "\n"  # marks a first word that takes no space; no word holds one


def codec_class(config: Config) -> type[Codec]:
    return config.model.codec or PieceCodec


class PieceCodec(Codec):
    @classmethod
    def learn_pieces(
        cls, texts: Iterable[str], config: Config, room: int
    ) -> tuple[bytes | None, list[str]]:
        special = [BLANK] if config.data.blanks else []
        special += MARKERS.values() if special and config.model.copies_values else ()
        room = max(1, room - len(special))
        if config.data.tokenizer == "words":
            counts = Counter(word for text in texts for word in text.split())
            tokenizer, pieces = None, [word for word, _ in counts.most_common(room)]
        else:
            tokenizer, pieces = _train_sentencepiece(texts, room, config.seed)
        return tokenizer, [piece for piece in pieces if piece not in special] + special

    @classmethod
    def for_learning(
        cls, texts: Iterable[str], config: Config, facts: FactChecker
    ) -> Iterable[str]:
        if not (config.data.blanks and config.model.copies_values):
            return texts
        return (without_values(text, facts) or BLANK for text in texts)

    @cached_property
    def copies_values(self) -> bool:
        return self._blank is not None and self.vocabulary.piece_ids.keys() >= {*MARKERS.values()}

    @cached_property
    def _blank(self) -> int | None:
        return self.vocabulary.piece_ids.get(BLANK) if self.config.data.blanks else None

    @cached_property
    def _processor(self) -> Any:
        if self.config.data.tokenizer == "words":
            return None
        if not self.tokenizer:
            raise ValueError("it is missing or empty")
        return sentencepiece.SentencePieceProcessor(model_proto=self.tokenizer)

    @cached_property
    def _remembered(self) -> dict[str, tuple[Token, ...]]:
        return {}

    @property
    def space(self) -> int | None:
        return self.vocabulary.piece_ids.get(SPACE)

    def spell(self, piece: str) -> str:
        return piece.replace(SPACE, " ") if self._processor else f" {piece}"

    def check(self) -> None:
        """A model that is cut short can still load, with fewer pieces or without its settings."""
        learnt = [piece for piece in self.vocabulary.pieces if piece not in _SPECIAL]
        if self._processor is not None and (
            self._processor.unk_id() in self._processor.piece_to_id(learnt)
            or "".join(self._processor.encode("？", out_type=str)) != "？"
        ):
            raise ValueError("it does not split text into the pieces of the vocabulary")

    def grown(self, texts: Iterable[str]) -> Self:
        """By the characters, or whole words, that a tokenizer of their own would add."""
        old = self.vocabulary
        room = max(1, self.config.data.vocab_size - old.first_piece)
        _, pieces = self.learn_pieces(texts, self.config, room)
        lacking = [piece for piece in pieces if piece not in old.piece_ids]
        new = [p for p in lacking if p not in _SPECIAL and (len(p) == 1 or not self._processor)]
        blank = [BLANK] if BLANK in lacking else []
        grown = replace(self, vocabulary=replace(old, pieces=(*old.pieces, *new, *blank)))
        if not (self._processor and new):
            return grown
        # SentencePiece must know them too, or those that stand together would be one piece.
        from sentencepiece import sentencepiece_model_pb2

        model = sentencepiece_model_pb2.ModelProto.FromString(self.tokenizer)  # type: ignore[attr-defined]
        for piece in new:
            if self._processor.piece_to_id(piece) == self._processor.unk_id():
                model.pieces.add(piece=piece, score=model.pieces[-1].score - 1)
        return replace(grown, tokenizer=model.SerializeToString())

    def encode(self, texts: Iterable[str]) -> dict[str, list[Token]]:
        if not self._blank:
            return self._split(texts)
        slots = {text: self._slots(text) for text in texts}
        return {
            text: list(self._marked(token for token, _ in tokens))
            for text, tokens in self._around(slots).items()
        }

    def _slots(self, text: str) -> list[Slot]:
        values = self.checker.values(text) if self.copies_values else ()
        copies = [Slot(value.start, value.end, ValuePiece.of(value)) for value in values]
        return sorted(copies + blanks_in(text)) if self._blank else []

    def _marked(self, tokens: Iterable[Token]) -> Iterator[Token]:
        for token in tokens:
            if isinstance(token, ValuePiece) and token.value.kind in MARKERS:
                yield self.vocabulary.piece_ids[MARKERS[token.value.kind]]
            yield token

    def _around(self, slots: Mapping[str, list[Slot]]) -> dict[str, list[tuple[Token, str]]]:
        """Each text's tokens, one for each of its slots. A slot's comes with the text it covers."""
        stretches = {text: _between(text, found) for text, found in slots.items()}
        split, encoded = self._split(chain.from_iterable(stretches.values())), {}
        for text, (first, *rest) in stretches.items():
            tokens = [(token, "") for token in split[first]]
            for (start, end, piece), stretch in zip(slots[text], rest, strict=True):
                tokens.append(
                    (self._blank if piece == BLANK and self._blank else piece, text[start:end])
                )
                tokens += [(token, "") for token in split[stretch]]
            encoded[text] = tokens
        return encoded

    def _of_reply(self, reply: str, source: Source) -> list[tuple[Token, str]]:
        slots = slots_of_reply(reply, source.unknown, self.checker) if self.copies_values else None
        return self._around({reply: self._slots(reply) if slots is None else slots})[reply]

    def target(
        self, reply: str, source: Source, encoded: Mapping[str, list[Token]] | None = None
    ) -> list[int]:
        if not self.copies_values:
            return super().target(reply, source, encoded)
        tokens = (token for token, _ in self._of_reply(reply, source))
        return [t if isinstance(t, int) else source.unknown.get(t, UNK) for t in tokens] + [END]

    def spelt(self, reply: str, source: Source) -> list[tuple[int, str]]:
        spelt, before = [], ""
        for number, (token, covered) in zip(
            self.target(reply, source), self._of_reply(reply, source), strict=False
        ):
            piece = token if isinstance(token, str) else self.vocabulary.token(token)
            text = space_between(before, covered) + covered if covered else self.spell(piece)
            spelt.append((number, text))
            before += text
        return spelt

    def pieces(self, ids: Iterable[int], source: Source) -> list[str]:
        """A value or a blank takes its space from what it follows, and a marker has no text."""
        pieces, before = super().pieces(ids, source), ""
        for place, piece in enumerate(pieces if self._blank else ()):
            if piece == BLANK or isinstance(piece, ValuePiece):
                pieces[place] = space_between(before, piece) + piece
            elif piece in _SPECIAL:
                pieces[place] = ""
            before = before[-1:] + self.spell(pieces[place])
        return pieces

    def _split(self, texts: Iterable[str]) -> dict[str, list[Token]]:
        """With one look-up a word: on a large corpus, those take most of the time."""
        if len(self._remembered) > _MOST_REMEMBERED:
            del self._remembered
        ids = self.vocabulary.piece_ids
        remembered, encoded, waiting = self._remembered, {}, {}
        for text in texts:
            words = _words(text)
            try:
                encoded[text] = [token for word in words for token in remembered[word]]
            except KeyError:
                waiting[text] = words
        new = list(set(chain.from_iterable(waiting.values())).difference(remembered))
        found: dict[str, tuple[Token, ...]] = {}
        for word, pieces in zip(new, self._pieces_of(new), strict=True):
            if len(pieces) > 1 and pieces[0] == SPACE and pieces[1] not in ids:
                # One token, as a known word is. Models seldom learn to copy a space on its own.
                pieces[:2] = [SPACE + pieces[1]]
            found[word] = tuple(map(ids.get, pieces, pieces))
        for text, words in waiting.items():
            encoded[text] = [
                token for word in words for token in found.get(word, remembered.get(word, ()))
            ]
        remembered.update(
            {w: tokens for w, tokens in found.items() if len(w) <= _LONGEST_REMEMBERED}
        )
        return encoded

    def _pieces_of(self, words: Sequence[str]) -> list[list[str]]:
        """On all cores. No piece crosses a space, and an unknown one keeps its text."""
        if self._processor is None:
            return [[word.removeprefix(_UNSPACED)] for word in words]
        spaced = [word[1:] if word[0] == _UNSPACED else " " + word for word in words]
        return self._processor.encode(spaced, out_type=str)


def _takes_a_space(text: str) -> bool:
    """A word must be the same piece at the start as in the middle, so that it can be copied.

    That takes a leading space in English, and none in scripts that are written without spaces.
    """
    return bool(text) and unicodedata.east_asian_width(text[0]) not in "WF"


def _words(text: str) -> list[str]:
    """A text that begins with `_AFTER_A_SLOT` has no space before its first word."""
    words = text.split()
    if words and (text.startswith(_AFTER_A_SLOT) or not _takes_a_space(words[0])):
        words[0] = _UNSPACED + words[0]
    return words


def _between(text: str, slots: Sequence[Slot]) -> list[str]:
    """The stretches before, between and after the slots."""
    starts, ends = [0, *(slot.end for slot in slots)], [*(slot.start for slot in slots), len(text)]
    first, *rest = (text[start:end] for start, end in zip(starts, ends, strict=True))
    return [
        first,
        *(stretch if stretch[:1].isspace() else _AFTER_A_SLOT + stretch for stretch in rest),
    ]


def _train_sentencepiece(texts: Iterable[str], size: int, seed: int) -> tuple[bytes, list[str]]:
    # SentencePiece's own sampling differs between processes, and it drops long lines silently.
    shortened = (text[:_MAX_TRAINING_CHARACTERS].replace(_RESERVED, " ") for text in texts)
    drawn = sample(shortened, _MAX_TRAINING_TEXTS, seed)
    letters = sum(map(len, {word for text in drawn for word in text.split()}))
    stride = 1 + letters // _MAX_TRAINING_LETTERS
    drawn = [" " * _takes_a_space(text) + text for text in drawn[::stride]]
    characters = len(set("".join(drawn)))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(drawn),
        model_writer=model,
        model_type="bpe",  # on small corpora, the unigram model splits common words
        vocab_size=max(size, characters + 1) + 1,  # room for every character, and for its <unk>
        hard_vocab_limit=False,
        character_coverage=0.9999,
        normalization_rule_name="identity",  # the default rewrites Chinese punctuation
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        max_sentence_length=4 * _MAX_TRAINING_CHARACTERS + 4,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = processor.id_to_piece(list(range(1, processor.vocab_size())))
    if len(pieces) > size:
        # By use, not by SentencePiece's score, which is lowest for the characters of set phrases.
        counts = Counter(piece for text in drawn for piece in processor.encode(text, out_type=str))
        pieces = sorted(pieces, key=lambda piece: -counts[piece])[:size]
    return model.getvalue(), pieces
