"""Finds the old replies that recent choices have overruled, as when a policy has changed.

If they stayed, they would outvote the corrections in training, and reject them in validation.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from focusjax.corpus.examples import Example
from focusjax.corpus.words import bare_words

_LIKE_REPLIES = 0.5  # These are cosines of tf-idf vectors.
_LIKE_INPUTS = 0.2
_LEAST_CORRECTIONS = 3  # Fewer may be one person's taste.
_LEAST_CORRECTED = 2 / 3  # If more people kept the suggestion, it still holds.


def find_outdated(
    old: Sequence[Example], chosen: Sequence[Example], suggested: Sequence[str]
) -> Bool[np.ndarray, " old"]:
    """Marks the old examples that are like choices in which such a reply was mostly replaced.

    Each choice was made in place of the text that was `suggested`, or else it is that text.
    """
    old_replies, new_replies = ([e.replies[0] for e in side] for side in (old, chosen))
    replies = _likeness([*old_replies, *new_replies], [*suggested, *new_replies])
    to_suggested, to_chosen = np.split(replies[: len(old)], 2, axis=1)
    kept, among_chosen = np.split(replies[len(old) :], 2, axis=1)
    is_correction = kept.diagonal() < _LIKE_REPLIES
    # A new policy shows in several corrections that are alike.
    is_correction &= (among_chosen > _LIKE_REPLIES) @ is_correction.astype(
        int
    ) >= _LEAST_CORRECTIONS

    inputs = _likeness(*([e.recent(1)[0].text for e in side] for side in (old, chosen)))
    is_relevant = (inputs > _LIKE_INPUTS) & (to_suggested > _LIKE_REPLIES)
    against = (is_relevant & is_correction & (to_suggested > to_chosen)).sum(1)
    upheld = (is_relevant & (kept.diagonal() >= _LIKE_REPLIES)).sum(1)
    return (against > 0) & (against >= _LEAST_CORRECTED * (against + upheld))


def _likeness(texts: list[str], others: list[str]) -> Float[np.ndarray, "text other"]:
    from sklearn.feature_extraction.text import TfidfVectorizer  # It takes a second to import.

    vectorizer = TfidfVectorizer(analyzer=bare_words, sublinear_tf=True, dtype=np.float32)
    vectors = vectorizer.fit_transform([*texts, *others])
    return (vectors[: len(texts)] @ vectors[len(texts) :].T).toarray()
