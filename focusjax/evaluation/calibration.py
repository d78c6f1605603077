"""The end of training: answer some of valid, fit the confidence to that, and judge the model."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from focusjax.core import hosts
from focusjax.core.candidates import Candidate
from focusjax.core.console import console, counted
from focusjax.core.files import write_private
from focusjax.core.streams import Stream, sample
from focusjax.corpus.examples import Example, examples_of
from focusjax.corpus.split_ids import overlapping
from focusjax.corpus.splits import load_corpus
from focusjax.evaluation.assisting import overlap, some_conversations, typing_scores
from focusjax.evaluation.floors import best_constant, mention_if_no_better
from focusjax.inference.confidence import (
    LIKELIHOOD,
    ConfidenceModel,
    count_letters,
    features,
    strangeness,
)
from focusjax.inference.responder import Request, Responder
from focusjax.runs.folder import CONFIDENCE
from focusjax.runs.run import Run

_VALID_TURNS = 1000  # They tell how strange a real turn can be.
_TYPED = 300
_FEWEST_TYPED = 100
_TRAINING_EXAMPLES = 20_000
_THRESHOLDS = np.arange(0.2, 0.9, 0.025).round(3).tolist()
_TAKEN = 54  # per cent of offers: half, and the error of so small a sample


def fit_confidence(folder: Path, data: Path) -> None:
    """All hosts must call this at once, as Orbax waits for all."""
    run = Run.open(folder).for_decoding({"decode.replies": None, "decode.min_confidence": None})
    responder, config = Responder(run), run.config
    if not hosts.is_first():
        return
    corpus = load_corpus(data, config.seed, config.data)
    train = examples_of(corpus.split("train"), config.data.lead)
    all_valid = examples_of(corpus.split("valid"), config.data.lead)
    learnt = run.trained_on()
    left_out = set() if learnt is None else set(overlapping(corpus.split("valid"), learnt))
    unseen = Stream(lambda: (e for e in all_valid if e.conversation_id not in left_out))
    valid = unseen if any(unseen) else all_valid
    known = sample(train, _TRAINING_EXAMPLES, seed=0)
    examples = some_conversations(valid, responder.capacity.sample_size)
    console.print(f"fitting the confidence on {counted(len(examples), 'valid example')}")
    candidates = responder.respond(map(Request, examples))
    constant = best_constant([own.replies[0] for own in known], np.random.default_rng(0))
    answered = [(e, own) for e, own in zip(examples, candidates, strict=True) if own]
    ours = sum(overlap(own[0].text, example) for example, own in answered) / len(examples)
    floor = float(np.mean([overlap(constant, example) for example in examples]))
    mention_if_no_better(ours, floor, "valid", config)

    penalty = config.decode.length_penalty
    confidence_model = _fitted(answered, penalty) if answered else ConfidenceModel()
    firsts = [confidence_model.confidence(own[0], penalty, 1.0) for _, own in answered] or [0.0]
    letters = count_letters(example.recent(1)[0].text for example in known)
    confidence_model = replace(
        confidence_model,
        letters=letters,
        strange=_strange(letters, sample(valid, _VALID_TURNS, seed=0)),
        weak_below=min(float(np.quantile(firsts, 0.1)), floor / 100),
        step=responder.step,
    )
    if len(examples) > _FEWEST_TYPED:
        confidence_model = replace(
            confidence_model, complete_above=_threshold(responder, examples[:_TYPED])
        )
    write_private(folder / CONFIDENCE, confidence_model.to_bytes())


def _fitted(
    answered: Sequence[tuple[Example, Sequence[Candidate]]], penalty: float
) -> ConfidenceModel:
    """A logistic regression, in which a reply is right by its share of overlap."""
    from sklearn.linear_model import LogisticRegression

    pairs = [(example, candidate) for example, own in answered for candidate in own]
    inputs = np.array([features(candidate, penalty) for _, candidate in pairs])
    shares = np.array([overlap(own.text, example) / 100 for example, own in pairs]).clip(0.01, 0.99)
    mean, spread = inputs.mean(0), inputs.std(0).clip(0.1)
    used = np.ones(len(mean))
    while True:
        model = LogisticRegression(C=0.3).fit(
            np.tile(used * (inputs - mean) / spread, (2, 1)),
            np.repeat([1, 0], len(pairs)),
            np.concatenate([shares, 1 - shares]),
        )
        weights = used * model.coef_[0] / spread
        if not (backwards := [own for own in LIKELIHOOD if weights[own] < 0]):
            break
        used[backwards] = 0  # a less likely reply must never get more
    weights[0] += model.intercept_[0] - weights @ mean
    return ConfidenceModel(weights, bounds=np.array([inputs.min(0), inputs.max(0)]))


def _strange(letters: np.ndarray, examples: Sequence[Example]) -> tuple[float, float]:
    """Beyond nearly all real turns, and well on the way to their letters in any order."""
    chance, turns = random.Random(0), [example.recent(1)[0].text for example in examples]
    real = [strangeness(letters, turn) for turn in turns]
    jumbled = np.median([strangeness(letters, "".join(chance.sample(t, len(t)))) for t in turns])
    usual, rare, rarest = np.quantile(real, [0.5, 0.95, 0.99])
    begins = max(rare, usual + 0.4 * (jumbled - usual))
    return float(begins), float(max(rarest, usual + 0.8 * (jumbled - usual), begins + 0.5))


def _threshold(responder: Responder, examples: Sequence[Example]) -> float:
    """The one that saves the most typing, of those at which half of the offers are taken."""
    scores = typing_scores(responder, examples, _THRESHOLDS)
    worth = [own["typing_saved"] * (own["offers_taken"] >= _TAKEN) for own in scores]
    return _THRESHOLDS[int(np.argmax(worth))] if any(worth) else _THRESHOLDS[-1]
