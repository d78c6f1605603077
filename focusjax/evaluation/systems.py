"""Joins runs and predictions files to the examples of one split, and refuses any mismatch."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from focusjax.core.candidates import Candidate, Prediction
from focusjax.core.config import Config
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.readers.json_values import read_json
from focusjax.corpus.splits import Corpus, Data, Records, load_corpus, split_records
from focusjax.corpus.words import fold
from focusjax.evaluation.evaluate import Evaluation
from focusjax.evaluation.overlaps import Overlap, find_overlap
from focusjax.evaluation.scores import Candidates
from focusjax.runs.folder import MANIFEST, PREDICTIONS, has_stale_predictions
from focusjax.runs.presets import load_config, overridden
from focusjax.runs.run import Run

ById = dict[str, list[Candidate]]


class Systems(NamedTuple):
    corpus: Corpus
    lead: str | None
    examples: list[Example]
    candidates: dict[str, Candidates]  # The keys are the systems' names.
    overlap: Overlap = Overlap()


def read_systems(
    paths: Sequence[Path], data: Data | None, split: str, overrides: Overrides
) -> Systems:
    """Reads each system's predictions. Without `data`, the first run's data is used.

    A run stands for the predictions of its last `eval`. An export keeps none, so it makes them
    here.
    """
    files = {path: path / PREDICTIONS if path.is_dir() else path for path in paths}
    runs = {
        path: Run.open(path, overrides)
        for path in paths
        if (path / MANIFEST).exists() or (path.is_dir() and not files[path].exists())
    }
    exports = {path for path, run in runs.items() if run.manifest.exported}
    for path in runs:
        if path not in exports and not files[path].exists():
            raise InputError(f"{path} has no predictions; run `focusjax eval {path}` first")
        if has_stale_predictions(path):
            raise InputError(
                f"{path} has trained on since its predictions; run `focusjax eval {path}`"
            )
    # A class that is named is only that of some runs, and must not replace another's model.
    overrides = {key: value for key, value in overrides.items() if key != "model.name"}
    if first_run := next(iter(runs.values()), None):
        config = overridden(first_run.config, {**first_run.reading(data), **overrides})
        data = first_run.data(data)
    elif data:
        config = load_config("frg_small", overrides)  # Only its data keys are used.
    else:
        raise InputError("predictions files do not say what they answer; add --data PATH")

    predictions = {
        path: Evaluation(path, data, split, overrides | runs[path].config.model_name).predictions
        if path in exports
        else _read(file)
        for path, file in files.items()
    }
    corpus, lead = _corpus_of(predictions[paths[0]], data, split, config)
    every_example = list(split_examples(corpus, split, lead))
    overlap = find_overlap(
        corpus, split, every_example, (run.trained_on() for run in runs.values())
    )
    examples = overlap.without(every_example)
    unscored = {example.id for example in every_example} - {example.id for example in examples}
    joined = {
        str(path): _join(
            path, {k: v for k, v in by_id.items() if k not in unscored}, examples, split
        )
        for path, by_id in predictions.items()
    }
    return Systems(corpus, lead, examples, joined, overlap)


def read_candidates(path: Path, examples: Sequence[Example], split: str) -> Candidates:
    return _join(path, _read(path), examples, split)


def _read(path: Path) -> ById:
    by_id = {}
    for number, prediction in read_json(path, TypeAdapter(Prediction), "utf-8"):
        if str(prediction.id) in by_id:
            raise InputError(f"{path}, line {number}: {prediction.id} is predicted twice; keep one")
        by_id[str(prediction.id)] = prediction.candidates
    return by_id


def _corpus_of(by_id: ById, data: Data, split: str, config: Config) -> tuple[Corpus, str | None]:
    """Returns the corpus, split as the predictions' ids imply, and its lead."""
    corpus = load_corpus(data, config.seed, config.data)
    lead = config.data.lead
    records = corpus.whole or Records(chain(*corpus.splits.values()))
    # Predictions are made for the lead's turns, so their ids tell who that is.
    predicted = {
        fold(turn.speaker)
        for record in records
        for number, turn in enumerate(record.turns or ())
        if f"{record.id}#{number}" in by_id
    }
    lead = find_lead(records, predicted.pop() if lead is None and len(predicted) == 1 else lead)
    if corpus.whole:
        named = {*by_id, *(name.rpartition("#")[0] for name in by_id)}
        for method in (config.data.split, "shuffled"):  # The predictions do not say which it was.
            splits = split_records(corpus.whole, config.seed, method)
            held_out = {str(record.id) for record in splits[split]}
            if all(name in held_out or name.rpartition("#")[0] in held_out for name in by_id):
                return replace(corpus, splits=splits), lead
        if any(str(record.id) in named for record in corpus.split("train")):
            corpus = corpus.unsplit(split)
    return corpus, lead


def _join(path: Path, by_id: ById, examples: Sequence[Example], split: str) -> Candidates:
    ids = dict.fromkeys(example.id for example in examples)
    remedy = "check --data and --split, and seed=N if one file was split with another seed"
    if missing := [name for name in ids if name not in by_id]:
        raise InputError(
            f"{path} lacks {len(missing)} of the {len(ids)} {split} examples, "
            f"the first being {missing[0]}; {remedy}"
        )
    if extra := [name for name in by_id if name not in ids]:
        raise InputError(f"{path} has {extra[0]}, which is no {split} example; {remedy}")
    return [by_id[example.id] for example in examples]
