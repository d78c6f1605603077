"""What the scripts on a run's replies share: its examples, and intervals over conversations."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from focusjax.core.settings import Overrides
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example, split_examples
from focusjax.corpus.splits import load_corpus
from focusjax.evaluation.intervals import Bootstrap, by_conversation
from focusjax.inference.responder import Responder
from focusjax.runs.run import Run


def responder_of(run: Path, overrides: Overrides) -> Responder:
    return Responder(Run.open(run).for_decoding(overrides))


def examples_of(folder: Path, split: str, most: int) -> list[Example]:
    run = Run.open(folder)
    corpus = load_corpus(run.data(None), run.config.seed, run.config.data)
    return sample(split_examples(corpus, split, run.config.data.lead), most, seed=0)


def with_interval(values: Sequence[float] | np.ndarray, examples: Sequence[Example]) -> str:
    """The mean, and its 95% interval when whole conversations are resampled."""
    counts = np.column_stack([values, np.ones(len(examples))])
    counts = by_conversation(examples, counts)
    estimate = Bootstrap(len(counts)).estimate("mean", counts)
    return "{:.1f} [{:.1f}, {:.1f}]".format(estimate.value, *estimate.interval)
