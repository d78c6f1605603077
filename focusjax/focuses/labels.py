"""This module gives a run its labels: the corpus's own, up to a limit, and those of a sheet."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from focusjax.core.config import Config
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.streams import Stream
from focusjax.corpus.examples import Example, examples_of, find_lead, split_examples
from focusjax.corpus.records import label_in
from focusjax.corpus.splits import Corpus, load_corpus
from focusjax.corpus.spreadsheets import read_filled, sheet_bytes
from focusjax.corpus.words import fold


def key_of(example: Example) -> str:
    """Returns a key of id and reply, since an id alone may shift or be read as a date."""
    return f"id:{example.id}:{zlib.crc32(example.replies[0].encode()):08x}"


def sheet_of(examples: Sequence[Example]) -> bytes:
    rows = ([key_of(e), e.shown_history(), e.replies[0], e.focus or ""] for e in examples)
    return sheet_bytes([["example", "history", "reply", "focus"], *rows])


def read_sheet(path: Path) -> dict[str, tuple[int, str]]:
    """Returns the line and label of each example that has one."""
    labels: dict[str, tuple[int, str]] = {}
    for line, cells in read_filled(path, ["example", "focus"]):
        if label := label_in(cells["focus"]):
            first, earlier = labels.setdefault(cells["example"], (line, label))
            if fold(earlier) != fold(label):
                raise InputError(
                    f"{path}, line {line}: line {first} gives this example another label; keep one"
                )
    if not labels:
        raise InputError(f"{path} has no label; fill in its focus column")
    return labels


def fingerprint_of_sheet(path: Path) -> str:
    labels = sorted((key, fold(label)) for key, (_, label) in read_sheet(path).items())
    return hashlib.sha256(repr(labels).encode()).hexdigest()


def with_sheet(train: Iterable[Example], path: Path) -> Iterable[Example]:
    """Returns the examples with the sheet's labels in place of their own."""
    labels = read_sheet(path)
    if strays := labels.keys() - (labels.keys() & map(key_of, train)):
        key = min(strays, key=labels.__getitem__)
        raise InputError(
            f"{path}, line {labels[key][0]}: {key!r} is no training example, or its reply has "
            "changed; use the data, seed and data.lead that the sheet was made with"
        )
    return Stream(
        lambda: (
            e._replace(focus=labels[key_of(e)][1]) if key_of(e) in labels else e for e in train
        )
    )


def config_for_sheet(path: Path, config: Config) -> Config:
    """Returns the config with the `data.split` for which its sheet of labels was made."""
    if not config.data.labels or path.is_dir() or "split" in config.data.model_fields_set:
        return config
    keys = read_sheet(Path(config.data.labels)).keys()
    for candidate in (config, config.with_data(split="shuffled")):
        train = load_corpus(path, candidate.seed, candidate.data).split("train")
        if keys <= set(map(key_of, examples_of(train, find_lead(train, candidate.data.lead)))):
            if candidate is not config:
                console.print(
                    f"{config.data.labels} was made for data.split=shuffled, so that is used"
                )
            return candidate
    return config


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
    """Keeps at most `limit` labels in train, and a like share of valid's."""
    if limit is None or limit >= (labelled := sum(e.focus is not None for e in train)):
        return train, valid

    def subsample(examples: Iterable[Example]) -> Iterable[Example]:
        rows = [row for row, example in enumerate(examples) if example.focus is not None]
        count = -(-len(rows) * limit // labelled)
        kept = set(np.random.default_rng(seed).permutation(rows)[:count].tolist())
        return Stream(
            lambda: (e if n in kept else e._replace(focus=None) for n, e in enumerate(examples))
        )

    return subsample(train), subsample(valid)
