"""Text to pieces and back, by SentencePiece or at spaces. Ids are the vocabulary's business."""

import io
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import sentencepiece

from focusjax.config import DataConfig

SPACE = "▁"
_MAX_TRAINING_TEXTS = 500_000
_MAX_TRAINING_CHARACTERS = 2_000


class Tokenizer:
    """Splits with a SentencePiece model, or at spaces if there is none."""

    def __init__(self, model: bytes | None) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model) if model else None

    def split(self, text: str) -> list[str]:
        """Unknown pieces keep their text, so that they can be copied."""
        if self._processor is None:
            return text.split()
        return self._processor.encode(_mark_first_word(text), out_type=str)

    def join(self, pieces: Sequence[str]) -> str:
        text = " ".join(pieces) if self._processor is None else "".join(pieces).replace(SPACE, " ")
        return " ".join(text.split())


def _mark_first_word(text: str) -> str:
    """Make a word the same piece at the start as in the middle, so that it can be copied.

    That takes a leading space in English, and none in scripts that are written without spaces.
    """
    return text if not text or unicodedata.east_asian_width(text[0]) in "WF" else " " + text


def train_tokenizer(
    texts: Sequence[str], config: DataConfig, size: int, seed: int
) -> tuple[Tokenizer, list[str]]:
    """A tokenizer, and at most `size` of its pieces, the most frequent first."""
    if config.tokenizer == "words":
        counts = Counter(word for text in texts for word in text.split())
        return Tokenizer(None), [word for word, _ in counts.most_common(size)]

    # SentencePiece's own sampling differs between processes, and it drops long lines silently.
    rows = np.random.default_rng(seed).permutation(len(texts))[:_MAX_TRAINING_TEXTS]
    sample = [_mark_first_word(texts[row][:_MAX_TRAINING_CHARACTERS]) for row in rows]
    characters = len(set("".join(sample)))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sample),
        model_writer=model,
        vocab_size=max(size, characters + 1) + 1,  # room for every character, and for its <unk>
        hard_vocab_limit=False,
        character_coverage=0.9999,
        normalization_rule_name="identity",  # the default rewrites Chinese punctuation
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        max_sentence_length=4 * _MAX_TRAINING_CHARACTERS + 4,
        bos_id=-1,
        eos_id=-1,
        num_threads=2,  # the pieces depend on it
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = processor.id_to_piece(list(range(1, processor.vocab_size())))
    if len(pieces) > size:
        # By use, not by SentencePiece's score, which is lowest for the characters of set phrases.
        counts = Counter(piece for text in sample for piece in processor.encode(text, out_type=str))
        pieces = sorted(pieces, key=lambda piece: -counts[piece])[:size]
    return Tokenizer(model.getvalue()), pieces
