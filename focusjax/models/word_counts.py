"""Which words the training texts hold, for the baselines that start from such counts."""

from typing import Any

import numpy as np

from focusjax.models.base import Sizes
from focusjax.tokens.batches import Ragged


def occurrences(texts: Ragged, sizes: Sizes) -> Any:
    """A sparse [texts, vocabulary] array, with a 1 where a text holds a piece."""
    from scipy.sparse import csr_array

    rows = np.repeat(np.arange(len(texts.lengths)), texts.lengths)
    pieces = (texts.tokens >= sizes.first_piece) & (texts.tokens < sizes.vocabulary)
    places = rows[pieces], texts.tokens[pieces]
    shape = len(texts.lengths), sizes.vocabulary
    return csr_array((np.ones(pieces.sum()), places), shape).sign()
