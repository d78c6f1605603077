"""Fits the judge and the final ranker of a language model, from one reading of a sample."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from jaxtyping import Bool

from focusjax.core.console import console, counted
from focusjax.core.files import write_private
from focusjax.corpus.examples import Example
from focusjax.corpus.outcomes import Outcome, was_used
from focusjax.evaluation.assisting import sample_conversations
from focusjax.focuses.labeller import NO_FOCUS
from focusjax.inference.fitted import Fitted
from focusjax.inference.language_model import LanguageModelEngine
from focusjax.inference.reading import ReplyStates
from focusjax.inference.responder import Responder
from focusjax.runs.folder import CONFIDENCE
from focusjax.tokens.codec import Codec
from focusjax.training.finishing.histories import (
    ReadStretch,
    Stretch,
    read_stretches,
    sample_stretches,
)
from focusjax.training.finishing.judge import fit_judge, misfits, refined, trusting_the_ranker
from focusjax.training.finishing.ranking import Labelled, accuracy, fit_ranker

# Histories with so many tokens are read of each split, which takes minutes on two cores.
_TRAIN_TOKENS, _VALID_TOKENS = 36_000, 18_000
_CHOSEN_TOKENS = 150_000  # Most of a choice's history has been read for the choice before it.
_MOST_TURNS = 5000
_MOST_LABELLED = 20_000


def fit_probes(
    codec: Codec, engine: LanguageModelEngine, train: Iterable[Example], valid: Iterable[Example]
) -> Fitted:
    stretches = sample_stretches(sample_conversations(train, _MOST_TURNS), codec, _TRAIN_TOKENS)
    examples, rng = _examples_of(stretches), random.Random(0)
    console.print(f"fitting the judge on {counted(len(examples), 'turn')}")
    ranker_inputs, replies = [], []
    for read in read_stretches(stretches, codec, engine):
        ranker_inputs.append(read.ranker_inputs())
        replies.append(_read_replies(read, lambda example: misfits(example, examples, rng)))
    states, fits = map(np.concatenate, zip(*replies, strict=True))
    confidence = fit_judge(states, fits)

    seen = _labelled(codec, examples, np.concatenate(ranker_inputs))
    if not (engine.model.traits.focuses and seen.examples):
        return Fitted(confidence)
    stretches = sample_stretches(sample_conversations(valid, _MOST_TURNS), codec, _VALID_TOKENS)
    inputs = [read.ranker_inputs() for read in read_stretches(stretches, codec, engine)]
    unseen = _labelled(codec, _examples_of(stretches), np.concatenate(inputs))
    every = _labelled(codec, sample_conversations(train, _MOST_LABELLED))
    ranker = fit_ranker(engine.variables["params"]["ranker"], every, seen, unseen)
    return Fitted(trusting_the_ranker(confidence, accuracy(ranker, unseen)), ranker)


def refine_judge(
    responder: Responder, chosen: Sequence[Example], outcomes: Mapping[str, Outcome]
) -> None:
    """Teaches a run's judge that each chosen reply beat the suggestions that were passed over."""
    fitted, run, engine = responder.fitted, responder.run, responder.engine
    passed_over = {
        e.id: [own.text for own in outcome.shown if not was_used(own, e.replies[0])]
        for e in chosen
        if (outcome := outcomes.get(e.conversation_id))
    }
    latest = [example for example in reversed(chosen) if passed_over.get(example.id)]
    has_new_judge = fitted.confidence.judge.size and not fitted.confidence.is_refined
    if not (latest and has_new_judge and isinstance(engine, LanguageModelEngine)):
        return
    # In the order of time, a choice shares its history with the one before it.
    stretches = sample_stretches(latest, run.codec, _CHOSEN_TOKENS)[::-1]
    console.print(f"refining the judge on {counted(len(stretches), 'choice')}")
    reads = read_stretches(stretches, run.codec, engine)
    replies = (_read_replies(read, lambda example: passed_over[example.id]) for read in reads)
    states, were_used = map(np.concatenate, zip(*replies, strict=True))
    responder.adopt(replace(fitted, confidence=refined(fitted.confidence, states, were_used)))
    write_private(run.folder / CONFIDENCE, responder.fitted.to_bytes())


def _read_replies(
    read: ReadStretch, rivals: Callable[[Example], list[str]]
) -> tuple[ReplyStates, Bool[np.ndarray, " reply"]]:
    """Returns the states of each true reply and of its rivals, and which are the true ones."""
    replies = [[example.replies[0], *rivals(example)] for example in read.stretch.examples]
    are_true = [not place for texts in replies for place in range(len(texts))]
    return read.reply_states(replies), np.array(are_true)


def _examples_of(stretches: Sequence[Stretch]) -> list[Example]:
    return [example for stretch in stretches for example in stretch.examples]


def _labelled(
    codec: Codec, examples: Sequence[Example], states: np.ndarray | None = None
) -> Labelled:
    focuses = codec.focuses([e._replace(replies=e.replies[:1]) for e in examples])
    has_one = focuses != NO_FOCUS
    kept = None if states is None else states[has_one]
    return Labelled(list(compress(examples, has_one)), focuses[has_one], kept)
