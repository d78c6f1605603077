"""Finds the tokens of the words that a user wants a reply to dwell on."""

from collections.abc import Sequence
from itertools import accumulate

from focusjax.data.codec import Codec, Source
from focusjax.data.tokenizer import SPACE
from focusjax.data.words import spans


def marks(codec: Codec, source: Source, words: Sequence[str]) -> list[bool]:
    """Whether each token is part of one of the words, as a whole word in any letter case."""
    between = "" if codec.tokenizer.model else " "
    texts = [
        piece.replace(SPACE, " ") + between if number >= codec.vocabulary.first_piece else " "
        for number, piece in zip(source.ids, codec.pieces(source.ids, source), strict=True)
    ]
    found = [span for word in words for span in spans("".join(texts), word)]
    return [
        bool(text.strip())
        and any(span.start < end and end - len(text) < span.stop for span in found)
        for text, end in zip(texts, accumulate(map(len, texts)), strict=True)
    ]
