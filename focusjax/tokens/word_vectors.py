"""Word vectors in the text format of word2vec or GloVe: a word and its numbers on each line."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from focusjax.core.errors import InputError, advising
from focusjax.corpus.readers.lines import read_lines
from focusjax.tokens.pieces import SPACE

Vector = Float[np.ndarray, " size"]


def read_word_vectors(path: Path, pieces: Sequence[str], size: int) -> dict[str, Vector]:
    """Returns a vector for each piece that the file has, as it is spelt or else in lower case."""
    words = {piece: piece.removeprefix(SPACE) for piece in pieces}
    vectors = _read(path, {*words.values(), *map(str.lower, words.values())}, size)
    if not vectors:
        raise InputError(f"{path} has no word of this corpus; check train.word_vectors")
    keys = {piece: word if word in vectors else word.lower() for piece, word in words.items()}
    return {piece: vectors[word] for piece, word in keys.items() if word in vectors}


def _lines(path: Path) -> Iterator[str]:
    with advising("give the vectors as UTF-8 text, not in word2vec's binary format"):
        yield from read_lines(path, "utf-8")


def _read(path: Path, wanted: set[str], size: int) -> dict[str, Vector]:
    vectors: dict[str, Vector] = {}
    for number, line in enumerate(_lines(path), start=1):
        word, _, rest = line.strip().replace("\t", " ").partition(" ")
        is_header = number == 1 and word.isdecimal() and rest.isdecimal()  # Only word2vec has one.
        if is_header or not word or word not in wanted or word in vectors:
            continue
        cells = rest.split()
        try:
            vector = np.array(cells, np.float32)
        except ValueError:
            if len(cells) > size:  # The line is for a phrase that begins with this word.
                continue
            vector = np.array([np.nan])
        if not np.isfinite(vector).all():
            raise InputError(f"{path}, line {number}: {word} must be followed by numbers alone")
        if len(vector) != size:
            raise InputError(
                f"{path}, line {number}: {len(vector)} numbers, but the embedding has {size}; "
                "match them with model.embedding_size, or the CVAE's model.hidden_size"
            )
        vectors[word] = vector
    return vectors
