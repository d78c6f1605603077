"""The examples that a run trains and validates on, with the labels that its settings leave them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from focusjax.core.config import Config
from focusjax.core.streams import Stream
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.splits import Corpus, load_corpus
from focusjax.focuses.sheet import with_sheet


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


def limit_labels(
    train: Iterable[Example], valid: Iterable[Example], limit: int | None, seed: int
) -> tuple[Iterable[Example], Iterable[Example]]:
    """Keep at most `limit` labels in train, and a like share of valid's."""
    if limit is None or limit >= (labelled := sum(e.focus is not None for e in train)):
        return train, valid

    def thin(examples: Iterable[Example]) -> Iterable[Example]:
        rows = [row for row, example in enumerate(examples) if example.focus is not None]
        count = -(-len(rows) * limit // labelled)
        kept = set(np.random.default_rng(seed).permutation(rows)[:count].tolist())
        return Stream(
            lambda: (e if n in kept else e._replace(focus=None) for n, e in enumerate(examples))
        )

    return thin(train), thin(valid)
