"""Text to pieces and back, by SentencePiece or at spaces. Ids are the vocabulary's business."""

import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import sentencepiece

from focusjax.core.config import DataConfig
from focusjax.core.streams import sample

Token = int | str  # a piece's id, or its text if it has none

SPACE = "▁"
_MAX_TRAINING_TEXTS = 200_000
_MAX_TRAINING_CHARACTERS = 2_000
_MAX_TRAINING_LETTERS = 3_000_000  # of distinct words: the trainer takes some 250 bytes for each
_MOST_REMEMBERED = 100_000  # words
_RESERVED = "▅"  # SentencePiece learns nothing from a text that holds it, so it stays unknown
_UNSPACED = "\n"  # marks a first word that takes no space; no word holds one


class Tokenizer:
    """Splits with a SentencePiece model, or at spaces if there is none."""

    def __init__(self, model: bytes | None) -> None:
        self.model = model
        self._processor = None
        if model is not None:
            self._processor = sentencepiece.SentencePieceProcessor()
            self._processor.load_from_serialized_proto(model)

    def check(self, pieces: Sequence[str]) -> None:
        """A model that is cut short can still load, with fewer pieces or without its settings."""
        if self._processor and (
            self._processor.unk_id() in self._processor.piece_to_id(list(pieces))
            or "".join(self._processor.encode("？", out_type=str)) != "？"
        ):
            raise ValueError("it does not split text into the pieces of the vocabulary")

    def with_pieces(self, pieces: Sequence[str]) -> "Tokenizer":
        """Without them, unknown characters that stand together are one piece."""
        if not (self._processor and pieces):
            return self
        from sentencepiece import sentencepiece_model_pb2

        model = sentencepiece_model_pb2.ModelProto.FromString(self.model)  # type: ignore[attr-defined]
        for piece in pieces:
            if self._processor.piece_to_id(piece) == self._processor.unk_id():
                model.pieces.add(piece=piece, score=model.pieces[-1].score - 1)
        return Tokenizer(model.SerializeToString())

    def pieces_of(self, words: Sequence[str]) -> list[list[str]]:
        """On all cores. No piece crosses a space, and an unknown one keeps its text."""
        if self._processor is None:
            return [[word.removeprefix(_UNSPACED)] for word in words]
        spaced = [word[1:] if word[0] == _UNSPACED else " " + word for word in words]
        return self._processor.encode(spaced, out_type=str)

    def join(self, pieces: Sequence[str]) -> str:
        text = " ".join(pieces) if self._processor is None else "".join(pieces).replace(SPACE, " ")
        return " ".join(text.split())


class Encoder:
    """Texts to tokens, with one look-up a word: on a large corpus, those take most time."""

    def __init__(self, tokenizer: Tokenizer, ids: Mapping[str, int]) -> None:
        self._tokenizer, self._ids = tokenizer, ids
        self._remembered: dict[str, tuple[Token, ...]] = {}

    def encode(self, texts: Iterable[str]) -> dict[str, list[Token]]:
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered = {}
        remembered, encoded, waiting = self._remembered, {}, {}
        for text in texts:
            words = _words(text)
            try:
                encoded[text] = [token for word in words for token in remembered[word]]
            except KeyError:
                waiting[text] = words
        new = list(set(chain.from_iterable(waiting.values())).difference(remembered))
        for word, pieces in zip(new, self._tokenizer.pieces_of(new), strict=True):
            if len(pieces) > 1 and pieces[0] == SPACE and pieces[1] not in self._ids:
                # One token, as a known word is. Models seldom learn to copy a space on its own.
                pieces[:2] = [SPACE + pieces[1]]
            remembered[word] = tuple(map(self._ids.get, pieces, pieces))
        for text, words in waiting.items():
            encoded[text] = [token for word in words for token in remembered[word]]
        return encoded


def _takes_a_space(text: str) -> bool:
    """A word must be the same piece at the start as in the middle, so that it can be copied.

    That takes a leading space in English, and none in scripts that are written without spaces.
    """
    return bool(text) and unicodedata.east_asian_width(text[0]) not in "WF"


def _words(text: str) -> list[str]:
    words = text.split()
    if words and not _takes_a_space(words[0]):
        words[0] = _UNSPACED + words[0]
    return words


def train_tokenizer(
    texts: Iterable[str], config: DataConfig, size: int, seed: int
) -> tuple[Tokenizer, list[str]]:
    """A tokenizer, and at most `size` of its pieces."""
    if config.tokenizer == "words":
        counts = Counter(word for text in texts for word in text.split())
        return Tokenizer(None), [word for word, _ in counts.most_common(size)]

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
    return Tokenizer(model.getvalue()), pieces
