"""Measures whether a model's focus makes any difference to what it writes."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from jaxtyping import Float

from focusjax.core.errors import InputError
from focusjax.corpus.examples import Example
from focusjax.evaluation.score_names import FOCUS_USE_KEYS
from focusjax.evaluation.scores import Tallies
from focusjax.inference.explanations import Explanation
from focusjax.inference.responder import Responder


def gains_from_true_focus(
    responder: Responder, examples: Sequence[Example], labels: Sequence[str]
) -> Float[np.ndarray, " examples"]:
    """Returns the nats by which each reference is likelier under its label than under another."""
    with_one_reply = [example._replace(replies=example.replies[:1]) for example in examples]
    log_probs, _ = responder.score_by_focus(with_one_reply, 1)
    under_label = log_probs[
        np.arange(len(log_probs)), [responder.focuses.index(label) for label in labels]
    ]
    return under_label - (log_probs.sum(1) - under_label) / (log_probs.shape[1] - 1)


def tally_focus_use(explained: Sequence[Sequence[Explanation]]) -> Tallies:
    # A row that a trigger put first was not searched for, and so has no focus.
    focused = [[reply for reply in replies if reply.focus is not None] for replies in explained]
    if not any(focused):
        raise InputError(f"only a model with a word-level focus has {', '.join(FOCUS_USE_KEYS)}")
    rows = [
        _counts(np.array([e.focus for e in replies]), np.array([e.coverage for e in replies]))
        if replies
        else [(0.0, 0)] * len(FOCUS_USE_KEYS)
        for replies in focused
    ]
    return dict(zip(FOCUS_USE_KEYS, np.array(rows).swapaxes(0, 1) * (100, 1), strict=True))


def _counts(
    focus: Float[np.ndarray, "sample source"], coverage: Float[np.ndarray, "sample source"]
) -> list[tuple[float, int]]:
    """Returns one input's sum and count for each of `FOCUS_USE_KEYS`."""
    pairs = list(combinations(range(len(focus)), 2))
    return [
        (np.linalg.norm(coverage - focus, axis=1).sum(), len(focus)),  # This is the CVAE's Eq. 8.
        *(
            (sum(np.abs(weights[a] - weights[b]).sum() / 2 for a, b in pairs), len(pairs))
            for weights in (focus, coverage)
        ),
        ((focus.argmax(1) == coverage.argmax(1)).sum(), len(focus)),
    ]
