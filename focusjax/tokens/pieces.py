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

SPACE = "▁"
_MAX_TRAINING_TEXTS = 200_000
_MAX_TRAINING_CHARACTERS = 2_000
_MAX_TRAINING_LETTERS = 3_000_000  # The trainer takes 250 bytes for each letter of a distinct word.
_MAX_CACHED_WORDS = 100_000
_MAX_CACHED_WORD_LENGTH = 40  # Longer words seldom recur, and would fill the memory.
_RESERVED = "▅"  # SentencePiece skips a text that holds this, so it stays unknown.
_SPECIAL = {BLANK, *MARKERS.values()}
_AFTER_A_SLOT = "\x1f"  # Python splits words at it, and no record's text keeps it.
_UNSPACED = "\n"  # It marks a first word that takes no space. No word holds a line break.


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
    def _word_cache(self) -> dict[str, tuple[Token, ...]]:
        return {}

    @property
    def space(self) -> int | None:
        return self.vocabulary.piece_ids.get(SPACE)

    def spell(self, piece: str) -> str:
        return piece.replace(SPACE, " ") if self._processor else f" {piece}"

    def check(self) -> None:
        """Raises if the model is truncated, as it may still load with some pieces missing."""
        learnt = [piece for piece in self.vocabulary.pieces if piece not in _SPECIAL]
        if self._processor is not None and (
            self._processor.unk_id() in self._processor.piece_to_id(learnt)
            or "".join(self._processor.encode("？", out_type=str)) != "？"
        ):
            raise ValueError("it does not split text into the pieces of the vocabulary")

    def grown(self, texts: Iterable[str]) -> Self:
        """Appends the characters, or whole words, that a new tokenizer for `texts` would have."""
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
            text: list(self._with_markers(token for token, _ in tokens))
            for text, tokens in self._encode_with_slots(slots).items()
        }

    def _slots(self, text: str) -> list[Slot]:
        values = self.checker.values(text) if self.copies_values else ()
        copies = [Slot(value.start, value.end, ValuePiece.of(value)) for value in values]
        return sorted(copies + blanks_in(text)) if self._blank else []

    def _with_markers(self, tokens: Iterable[Token]) -> Iterator[Token]:
        for token in tokens:
            if isinstance(token, ValuePiece) and token.value.kind in MARKERS:
                yield self.vocabulary.piece_ids[MARKERS[token.value.kind]]
            yield token

    def _encode_with_slots(
        self, slots: Mapping[str, list[Slot]]
    ) -> dict[str, list[tuple[Token, str]]]:
        """Encodes each slot as one token. Each token comes with the slot's text, or with none."""
        segments = {text: _between(text, text_slots) for text, text_slots in slots.items()}
        split = self._split(chain.from_iterable(segments.values()))
        encoded = {}
        for text, (first, *rest) in segments.items():
            tokens = [(token, "") for token in split[first]]
            for (start, end, piece), segment in zip(slots[text], rest, strict=True):
                tokens.append(
                    (self._blank if piece == BLANK and self._blank else piece, text[start:end])
                )
                tokens += [(token, "") for token in split[segment]]
            encoded[text] = tokens
        return encoded

    def _encode_reply(self, reply: str, source: Source) -> list[tuple[Token, str]]:
        slots = slots_of_reply(reply, source.unknown, self.checker) if self.copies_values else None
        return self._encode_with_slots({reply: self._slots(reply) if slots is None else slots})[
            reply
        ]

    def target(
        self, reply: str, source: Source, encoded: Mapping[str, list[Token]] | None = None
    ) -> list[int]:
        if not self.copies_values:
            return super().target(reply, source, encoded)
        return source.target_ids(token for token, _ in self._encode_reply(reply, source))

    def spelt(self, reply: str, source: Source) -> list[tuple[int, str]]:
        spelt = []
        before = ""
        for token_id, (token, covered) in zip(
            self.target(reply, source), self._encode_reply(reply, source), strict=False
        ):
            piece = token if isinstance(token, str) else self.vocabulary.token(token)
            text = space_between(before, covered) + covered if covered else self.spell(piece)
            spelt.append((token_id, text))
            before += text
        return spelt

    def pieces(self, ids: Iterable[int], source: Source) -> list[str]:
        """Gives a value or a blank the space that its context needs, and a marker no text."""
        pieces = super().pieces(ids, source)
        before = ""
        for index, piece in enumerate(pieces if self._blank else ()):
            if piece == BLANK or isinstance(piece, ValuePiece):
                pieces[index] = space_between(before, piece) + piece
            elif piece in _SPECIAL:
                pieces[index] = ""
            before = before[-1:] + self.spell(pieces[index])
        return pieces

    def _split(self, texts: Iterable[str]) -> dict[str, list[Token]]:
        """Tokenizes through a cache of words, since look-ups take most of a large corpus's time."""
        if len(self._word_cache) > _MAX_CACHED_WORDS:
            del self._word_cache
        ids = self.vocabulary.piece_ids
        cache = self._word_cache
        encoded = {}
        misses = {}
        for text in texts:
            words = _words(text)
            try:
                encoded[text] = [token for word in words for token in cache[word]]
            except KeyError:
                misses[text] = words
        new_words = list(set(chain.from_iterable(misses.values())).difference(cache))
        new_tokens: dict[str, tuple[Token, ...]] = {}
        for word, pieces in zip(new_words, self._pieces_of(new_words), strict=True):
            if len(pieces) > 1 and pieces[0] == SPACE and pieces[1] not in ids:
                # It becomes one token, like a known word. Models seldom learn to copy a lone space.
                pieces[:2] = [SPACE + pieces[1]]
            new_tokens[word] = tuple(map(ids.get, pieces, pieces))
        for text, words in misses.items():
            encoded[text] = [
                token for word in words for token in new_tokens.get(word, cache.get(word, ()))
            ]
        cache.update(
            {w: tokens for w, tokens in new_tokens.items() if len(w) <= _MAX_CACHED_WORD_LENGTH}
        )
        return encoded

    def _pieces_of(self, words: Sequence[str]) -> list[list[str]]:
        """Splits words on all cores. No piece crosses a space, and an OOV piece keeps its text."""
        if self._processor is None:
            return [[word.removeprefix(_UNSPACED)] for word in words]
        spaced = [word[1:] if word[0] == _UNSPACED else " " + word for word in words]
        return self._processor.encode(spaced, out_type=str)


def _takes_a_space(text: str) -> bool:
    """Whether a text needs a leading space, as English does and unspaced scripts do not.

    A word must be the same piece at the start as in the middle, so that it can be copied.
    """
    return bool(text) and unicodedata.east_asian_width(text[0]) not in "WF"


def _words(text: str) -> list[str]:
    """Splits at spaces. A text that begins with `_AFTER_A_SLOT` has none before its first word."""
    words = text.split()
    if words and (text.startswith(_AFTER_A_SLOT) or not _takes_a_space(words[0])):
        words[0] = _UNSPACED + words[0]
    return words


def _between(text: str, slots: Sequence[Slot]) -> list[str]:
    """Returns the segments of text before, between and after the slots."""
    starts, ends = [0, *(slot.end for slot in slots)], [*(slot.start for slot in slots), len(text)]
    first, *rest = (text[start:end] for start, end in zip(starts, ends, strict=True))
    return [
        first,
        *(segment if segment[:1].isspace() else _AFTER_A_SLOT + segment for segment in rest),
    ]


def _train_sentencepiece(texts: Iterable[str], size: int, seed: int) -> tuple[bytes, list[str]]:
    # SentencePiece's own sampling differs between processes, and it drops long lines silently.
    shortened = (text[:_MAX_TRAINING_CHARACTERS].replace(_RESERVED, " ") for text in texts)
    drawn = sample(shortened, _MAX_TRAINING_TEXTS, seed)
    letters = sum(map(len, {word for text in drawn for word in text.split()}))
    stride = 1 + letters // _MAX_TRAINING_LETTERS
    drawn = [f" {text}" if _takes_a_space(text) else text for text in drawn[::stride]]
    characters = len(set("".join(drawn)))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(drawn),
        model_writer=model,
        model_type="bpe",  # On small corpora, the unigram model splits common words.
        vocab_size=max(size, characters + 1) + 1,  # Every character and <unk> must fit.
        hard_vocab_limit=False,
        character_coverage=0.9999,
        normalization_rule_name="identity",  # The default rewrites Chinese punctuation.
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
        # They are kept by frequency, as SentencePiece scores the characters of set phrases lowest.
        counts = Counter(piece for text in drawn for piece in processor.encode(text, out_type=str))
        pieces = sorted(pieces, key=lambda piece: -counts[piece])[:size]
    return model.getvalue(), pieces
