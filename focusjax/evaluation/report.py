"""A system's scores beside the floors, and the scoring of a predictions file."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from focusjax.candidates import Candidate, Prediction
from focusjax.config import Config, DataConfig
from focusjax.console import track
from focusjax.data.corpus import Corpus, load_corpus, read_corpus_file
from focusjax.data.examples import Example, find_lead, split_examples
from focusjax.data.names import fold
from focusjax.data.readers.json_values import read_json
from focusjax.data.streams import Stream, sample
from focusjax.errors import InputError
from focusjax.evaluation.floors import floor_candidates
from focusjax.evaluation.scores import copy_rate, score_candidates

Report = dict[str, Any]

_FLOOR_EXAMPLES = 100_000


def make_report(
    examples: Sequence[Example],
    candidates: Sequence[Sequence[Candidate]],
    train: Sequence[Example],
) -> Report:
    """The floors are drawn from `train`, and left out if it is empty."""
    floors = list(floor_candidates(train, examples).items()) if train else []
    return {
        "examples": len(examples),
        **score_candidates(examples, candidates),
        "reference_copy_rate": copy_rate([example.replies for example in examples], examples),
        "floors": {name: score_candidates(examples, own) for name, own in track(floors, "floors")},
    }


def floor_examples(corpus: Corpus, lead: str | None, wanted: bool) -> list[Example]:
    if not wanted or "train" not in corpus.splits:
        return []
    return sample(split_examples(corpus, "train", lead), _FLOOR_EXAMPLES, seed=0)


def whole_file(path: Path, split: str, config: DataConfig) -> Corpus:
    """One file as the split itself, for data that was held out by hand."""
    return Corpus(path, {split: read_corpus_file(path, config)})


def score_file(predictions: Path, data: Path, split: str, config: Config, floors: bool) -> Report:
    """Join predictions to the examples on id. A gap on either side is refused."""
    by_id = read_predictions(predictions)
    corpus, lead = load_corpus(data, config.seed, config.data), config.data.lead
    records = Stream(partial(chain, *corpus.splits.values()))
    # Predictions are made for the lead's turns, so their ids tell who that is.
    predicted = {
        fold(turn.speaker)
        for record in records
        for number, turn in enumerate(record.turns or ())
        if f"{record.id}#{number}" in by_id
    }
    lead = find_lead(records, predicted.pop() if lead is None and len(predicted) == 1 else lead)
    if data.is_file():
        named = {*by_id, *(name.rpartition("#")[0] for name in by_id)}
        if any(str(record.id) in named for record in corpus.split("train")):
            corpus = whole_file(data, split, config.data)

    examples = list(split_examples(corpus, split, lead))
    ids = dict.fromkeys(example.id for example in examples)
    remedy = "check --data and --split, and seed=N if one file was split with another seed"
    if missing := [name for name in ids if name not in by_id]:
        raise InputError(
            f"{predictions} lacks {len(missing)} of the {len(ids)} {split} examples, "
            f"the first being {missing[0]}; {remedy}"
        )
    if extra := [name for name in by_id if name not in ids]:
        raise InputError(f"{predictions} has {extra[0]}, which is no {split} example; {remedy}")
    candidates = [by_id[example.id] for example in examples]
    return make_report(examples, candidates, floor_examples(corpus, lead, floors))


def read_predictions(path: Path) -> dict[str, list[Candidate]]:
    by_id = {}
    for number, prediction in read_json(path, TypeAdapter(Prediction), "utf-8"):
        if str(prediction.id) in by_id:
            raise InputError(f"{path}, line {number}: {prediction.id} is predicted twice; keep one")
        by_id[str(prediction.id)] = prediction.candidates
    return by_id
