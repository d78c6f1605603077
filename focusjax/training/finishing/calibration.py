"""Calibrates a run's confidence on the validation split, as the last step of training."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from focusjax.core import hosts
from focusjax.core.candidates import Candidate
from focusjax.core.config import Config
from focusjax.core.console import console, counted
from focusjax.core.files import write_private
from focusjax.core.streams import Stream, sample
from focusjax.corpus.choices import conversation_of
from focusjax.corpus.examples import Example
from focusjax.corpus.split_ids import overlapping
from focusjax.evaluation.assisting import sample_conversations, typing_scores
from focusjax.evaluation.floors import best_constant, mention_if_no_better
from focusjax.evaluation.metrics import rouge_l
from focusjax.inference.confidence import (
    LIKELIHOOD,
    ConfidenceModel,
    count_letters,
    features,
    strangeness,
)
from focusjax.inference.fitted import Fitted
from focusjax.inference.language_model import LanguageModelEngine
from focusjax.inference.phrases import Phrases
from focusjax.inference.responder import Request, Responder
from focusjax.runs.backbones import backbone_of
from focusjax.runs.focus_names import examples_as_trained
from focusjax.runs.folder import CONFIDENCE
from focusjax.runs.run import Run
from focusjax.tokens.codec import Codec
from focusjax.training.finishing.judge import echo_odds
from focusjax.training.finishing.probes import fit_probes

_STRANGENESS_TURNS = 1000  # They tell how strange a real turn can be.
_JUDGED_ANSWERS = 20  # With a judge, they only tell which suggestions are weak.
_UNLIKELY_TO_FIT = 0.25  # A judge's suggestion is never weak above this.
_MAX_TYPED_REPLIES = 600
_MIN_TYPED_REPLIES = 100
_TRAINING_EXAMPLES = 20_000
_THRESHOLDS = np.arange(0.2, 0.9, 0.025).round(3).tolist()
_MIN_PERCENT_TAKEN = 52  # This is half of the offers, plus the error of so small a sample.


def needs_fitting(run: Run, step: int | None) -> bool:
    """A run that is told to write drafts once it has finished gets its judge then."""
    confidence = Fitted.read(run.folder / CONFIDENCE).confidence
    return confidence.step != step or (_has_judge(run.config) and not confidence.judge.size)


def _has_judge(config: Config) -> bool:
    return config.decode.method == "drafts" and bool(backbone_of(config))


def fit_confidence(run: Run, data: Path) -> Responder:
    """Writes what the run has `Fitted`. All hosts must call this, since Orbax waits for all."""
    responder = Responder(run.unrestricted(), fitted=Fitted())
    config, engine = run.config, responder.engine
    if not hosts.is_first():
        return responder
    train, valid = _examples(run, data)
    train_sample = sample(train, _TRAINING_EXAMPLES, seed=0)
    fitted, count = Fitted(), responder.capacity.sample_size
    if _has_judge(config) and isinstance(engine, LanguageModelEngine):
        fitted, count = fit_probes(run.codec, engine, train, valid), _JUDGED_ANSWERS
    confidence = fitted.confidence
    if config.decode.method == "drafts":
        confidence = replace(confidence, echo=echo_odds(train_sample, config.data.lead))
    responder.adopt(replace(fitted, confidence=confidence))

    examples = sample_conversations(valid, count)
    letters = count_letters(example.recent(1)[0].text for example in train_sample)
    confidence = replace(
        _calibrated(responder, examples, train_sample),
        letters=letters,
        strange=_strangeness_range(letters, sample(valid, _STRANGENESS_TURNS, seed=0)),
        step=responder.step,
    )
    if len(examples) > _MIN_TYPED_REPLIES:
        # Where the network is sure of its phrases, counts would only dilute it.
        trials = fitted, replace(fitted, phrases=_phrases(run.codec, train))
        typed = [_completion(responder, trial, examples[:_MAX_TYPED_REPLIES]) for trial in trials]
        fitted, (_, threshold) = max(zip(trials, typed, strict=True), key=lambda both: both[1][0])
        confidence = replace(confidence, complete_above=threshold)
    responder.adopt(replace(fitted, confidence=confidence))
    write_private(run.folder / CONFIDENCE, responder.fitted.to_bytes())
    return responder


def _examples(run: Run, data: Path) -> tuple[Iterable[Example], Iterable[Example]]:
    """Returns those of train, and those of valid that train does not have too."""
    corpus, _, train, valid = examples_as_trained(run, data)
    hashes = run.trained_on()
    left_out = set() if hashes is None else set(overlapping(corpus.split("valid"), hashes))
    unseen = Stream(lambda: (e for e in valid if e.conversation_id not in left_out))
    return train, unseen if any(unseen) else valid


def _calibrated(
    responder: Responder, examples: Sequence[Example], train: Sequence[Example]
) -> ConfidenceModel:
    """Answers the examples, to find how little confidence makes a suggestion weak."""
    config, model = responder.run.config, responder.fitted.confidence
    console.print(f"fitting the confidence on {counted(len(examples), 'validation example')}")
    candidates = responder.respond(map(Request, examples))
    answered = [(e, replies) for e, replies in zip(examples, candidates, strict=True) if replies]
    firsts = [replies[0] for _, replies in answered]
    if model.judge.size:  # So few answers say nothing of the overlap.
        confidences, ceiling = [first.confidence or 0.0 for first in firsts], _UNLIKELY_TO_FIT
    else:
        constant = best_constant([e.replies[0] for e in train], np.random.default_rng(0))
        rouges = [rouge_l(replies[0].text, e.replies) for e, replies in answered]
        constant_rouge = float(np.mean([rouge_l(constant, e.replies) for e in examples]))
        mention_if_no_better(sum(rouges) / len(examples), constant_rouge, "valid", config)
        penalty, ceiling = config.decode.length_penalty, constant_rouge / 100
        if answered:
            model = replace(_fit_regression(answered, penalty), echo=model.echo)
        confidences = [model.confidence(first, penalty, 1.0) for first in firsts]
    return replace(model, weak_below=min(float(np.quantile(confidences or [0.0], 0.1)), ceiling))


def _phrases(codec: Codec, train: Iterable[Example]) -> Phrases:
    sampled = sorted(sample_conversations(train, _TRAINING_EXAMPLES), key=conversation_of)
    conversations = groupby(sampled, conversation_of)
    replies = (codec.pairs(list(examples)).target.as_lists() for _, examples in conversations)
    return Phrases.count(replies, codec.vocabulary.size)


def _fit_regression(
    answered: Sequence[tuple[Example, Sequence[Candidate]]], penalty: float
) -> ConfidenceModel:
    """Fits a logistic regression whose soft target is each reply's ROUGE-L."""
    from sklearn.linear_model import LogisticRegression

    pairs = [(example, candidate) for example, replies in answered for candidate in replies]
    inputs = np.array([features(candidate, penalty) for _, candidate in pairs])
    targets = np.array([rouge_l(reply.text, e.replies) / 100 for e, reply in pairs])
    targets = targets.clip(0.01, 0.99)
    mean, std = inputs.mean(0), inputs.std(0).clip(0.1)
    feature_mask = np.ones(len(mean))
    while True:
        model = LogisticRegression(C=0.3).fit(
            np.tile(feature_mask * (inputs - mean) / std, (2, 1)),
            np.repeat([1, 0], len(pairs)),
            np.concatenate([targets, 1 - targets]),
        )
        weights = feature_mask * model.coef_[0] / std
        if not (negative := [index for index in LIKELIHOOD if weights[index] < 0]):
            break
        feature_mask[negative] = 0  # A less likely reply must never get more confidence.
    weights[0] += model.intercept_[0] - weights @ mean
    return ConfidenceModel(weights, bounds=np.array([inputs.min(0), inputs.max(0)]))


def _strangeness_range(letters: np.ndarray, examples: Sequence[Example]) -> tuple[float, float]:
    """Returns the range of strangeness over which an input goes from familiar to nonsense.

    It lies beyond nearly all real turns, and well on the way to turns with shuffled letters.
    """
    rng = random.Random(0)
    turns = [example.recent(1)[0].text for example in examples]
    real = [strangeness(letters, turn) for turn in turns]
    shuffled = np.median([strangeness(letters, "".join(rng.sample(t, len(t)))) for t in turns])
    median, p95, p99 = np.quantile(real, [0.5, 0.95, 0.99])
    start = max(p95, median + 0.4 * (shuffled - median))
    return float(start), float(max(p99, median + 0.8 * (shuffled - median), start + 0.5))


def _completion(
    responder: Responder, fitted: Fitted, examples: Sequence[Example]
) -> tuple[float, float]:
    """Returns the most typing saved while half of the offers are taken, and its threshold."""
    responder.adopt(fitted)
    scores = typing_scores(responder, examples, _THRESHOLDS)
    savings = [s["typing_saved"] if s["offers_taken"] >= _MIN_PERCENT_TAKEN else 0 for s in scores]
    return max(savings), _THRESHOLDS[int(np.argmax(savings)) if any(savings) else -1]
