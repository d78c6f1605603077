"""Minimum-Bayes-risk choice: the replies that most resemble whatever the model expects."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from focusjax.core.candidates import Candidate
from focusjax.corpus.words import tokenize

_NEAR_DUPLICATE = 0.8  # This is a ROUGE-L.


def least_risk(found: Sequence[Candidate], samples: Sequence[Candidate], top: int) -> list[int]:
    """Picks one reply for each focus, in the ranker's order, or `top` if there is only one focus.

    The first is the best match for all samples, each weighted by its focus's probability. A later
    one is the best match for its own focus's, since it matters only if the first focus is wrong.
    Each is given by its place among `found` and then `samples`.
    """
    pool = [*found, *samples]
    words = [tokenize(candidate.text) for candidate in pool]
    similar = cdist(words, words, scorer=Indel.normalized_similarity)  # This is ROUGE-L's F.
    focus = np.array([candidate.focus for candidate in pool], object)
    weights = np.array(
        [0.0] * len(found) + [1.0 if c.probability is None else c.probability for c in samples]
    )
    weights = weights * (1 - np.eye(len(pool)))  # A sample does not vote for itself.

    order = list(dict.fromkeys(focus))
    chosen: list[int] = []
    for wanted in order[:top] if len(order) > 1 else order * min(top, len(pool)):
        votes = weights * (focus == wanted) if chosen else weights
        utility = (similar * votes).sum(1) / np.maximum(votes.sum(1), 1e-12)
        repeats = similar[:, chosen].max(1, initial=0) >= _NEAR_DUPLICATE
        rows = [row for row in np.flatnonzero(focus == wanted).tolist() if row not in chosen]
        chosen.append(max(rows, key=lambda row: (not repeats[row], utility[row])))
    return chosen
