"""The examples that a run trains and validates on, with the labels that its settings leave them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from focusjax.config import Config
from focusjax.data.corpus import Corpus, load_corpus
from focusjax.data.examples import Example, find_lead, limit_labels, split_examples
from focusjax.data.focuses.sheet import with_sheet


class TrainingExamples(NamedTuple):
    corpus: Corpus
    lead: str | None
    train: Iterable[Example]
    valid: Iterable[Example]


def read_training_examples(path: Path, config: Config) -> TrainingExamples:
    return training_examples(load_corpus(path, config.seed, config.data), config)


def training_examples(corpus: Corpus, config: Config) -> TrainingExamples:
    data = config.data
    lead = find_lead(corpus.split("train"), data.lead)
    splits = [split_examples(corpus, name, lead) for name in ("train", "valid")]
    train, valid = limit_labels(splits[0], splits[1], data.max_labels, config.seed)
    if data.labels:
        train = with_sheet(train, Path(data.labels))
    return TrainingExamples(corpus, lead, train, valid)
