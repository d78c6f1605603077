"""Trains the judge of fit: a linear probe that tells the true next turn from misplaced ones.

All of them are people's words, so it cannot go by style, and must go by the history.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from focusjax.core.regression import fit_standardized
from focusjax.corpus.examples import Example
from focusjax.corpus.words import fold, is_echo, is_filler
from focusjax.inference.confidence import ECHOED_TURNS, ConfidenceModel
from focusjax.inference.reading import ReplyStates

_PENALTY = 2000.0
_MODELS_ECHOES = 1 / 8  # About so many of a model's drafts are echoes.
# These were fitted to blind, model-labelled marks; docs/results.md has the method.
_FIT_WEIGHT = 0.7
_WEIGHTS = np.array([2.3, 1.8, 0, 0, 0, 1 / 3])  # They are those of `confidence.features`.
_RANKERS_ODDS = 1 / 2  # The ranker of the run that was marked had these odds of being right.
_MOST_FOCUS_WEIGHT = 3.0


def misfits(example: Example, others: Sequence[Example], rng: random.Random) -> list[str]:
    """Draws another turn of the lead's, one of another speaker's, and a reply from elsewhere."""
    turns, position = example.conversation, example.position
    lead = fold(turns[position].speaker) if position < len(turns) else None
    kinds = (
        [t.text for n, t in enumerate(turns) if fold(t.speaker) == lead and abs(n - position) > 1],
        [t.text for t in turns[position - 1 :] if fold(t.speaker) != lead],
        [e.replies[0] for e in others if e.conversation_id != example.conversation_id],
    )
    drawn = (rng.choice(texts) for texts in kinds if texts)
    # A filler fits nearly anywhere, and so does what nearly is the true reply.
    return [text for text in drawn if not (is_filler(text) or is_echo(text, example.replies))]


def fit_judge(states: ReplyStates, fits: Bool[np.ndarray, " reply"]) -> ConfidenceModel:
    """Its log-odds are 0 for a reply that is as likely to be a true one as a misfit."""
    prior = np.log([(~fits).sum() + 1, fits.sum() + 1])
    judge, bias = _log_odds(states, fits, np.tile(prior, (len(fits), 1)))
    weights = _WEIGHTS + _FIT_WEIGHT * bias * np.eye(len(_WEIGHTS))[0]
    return ConfidenceModel(weights, judge=_FIT_WEIGHT * judge)


def trusting_the_ranker(model: ConfidenceModel, accuracy: float) -> ConfidenceModel:
    """Where the next focus can be foreseen, a reply of an unlikely one is wrong, however fluent."""
    weight = min(_MOST_FOCUS_WEIGHT, model.weights[-1] * accuracy / (1 - accuracy) / _RANKERS_ODDS)
    return replace(model, weights=np.append(model.weights[:-1], weight))


def refined(
    model: ConfidenceModel, states: ReplyStates, were_used: Bool[np.ndarray, " reply"]
) -> ConfidenceModel:
    """Corrects a judge by what people used and passed over. Their mean confidence stays."""
    known = (states - states.mean(0)) @ model.judge
    change, _ = _log_odds(states, were_used, np.column_stack([np.zeros_like(known), known]))
    weights = model.weights - states.mean(0) @ change * np.eye(len(model.weights))[0]
    return replace(model, weights=weights, judge=model.judge + change, is_refined=True)


def echo_odds(examples: Sequence[Example], lead: str | None) -> float:
    """Returns the log-odds that bring a model's echoes down to the rate of the lead's own."""
    echoes = sum(is_echo(e.replies[0], e.said_by(lead, ECHOED_TURNS)) for e in examples)
    return min(0.0, float(np.log((echoes + 1) / (len(examples) + 1) / _MODELS_ECHOES)))


def _log_odds(
    states: ReplyStates, labels: Bool[np.ndarray, " reply"], offsets: Float[np.ndarray, "reply 2"]
) -> tuple[Float[np.ndarray, " state"], float]:
    against, in_favour = fit_standardized(states, labels.astype(int), offsets, _PENALTY).T
    return (in_favour - against)[:-1], float(in_favour[-1] - against[-1])
