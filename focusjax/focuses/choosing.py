"""This module picks the examples most worth labelling next, for `focusjax data to-label`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sklearn.cluster import kmeans_plusplus

from focusjax.core.config import Config
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.files import write_whole
from focusjax.corpus.examples import Example
from focusjax.corpus.words import count_names
from focusjax.focuses.labeller import NO_FOCUS
from focusjax.focuses.labels import key_of, read_sheet, read_training_examples, sheet_of
from focusjax.focuses.learning import Replies, margins, self_train

_POOL_FACTOR = 5  # This many uncertain replies are pooled for each that is chosen.


def choose(examples: Iterable[Example], count: int, seed: int) -> list[Example]:
    """Picks diverse examples by k-means++, among those of the smallest margin, worst first."""
    focuses = tuple(count_names(example.focus for example in examples))
    replies = Replies.of(examples, focuses, seed)
    unlabelled = np.flatnonzero(replies.labels == NO_FOCUS)
    distinct = {replies.examples[row].replies[0]: row for row in unlabelled}
    pool = np.array(list(distinct.values()), int)
    if len(focuses) > 1 and len(pool):
        margin = margins(self_train(replies.vectors, replies.labels), replies.vectors[pool])
        pool = pool[np.argsort(margin, kind="stable")[: _POOL_FACTOR * count]]
    if len(pool) > count:
        pool = pool[np.unique(kmeans_plusplus(replies.vectors[pool], count, random_state=seed)[1])]
    return [replies.examples[row] for row in pool]


def write_sheet(data: Path, config: Config, count: int, out: Path) -> None:
    """Writes the new rows, and then the filled ones of `data.labels`, so one sheet holds all."""
    if out.suffix.lower() != ".csv":
        raise InputError(f"the sheet is a CSV file; give --out a name that ends in .csv, not {out}")
    if out.exists():
        raise InputError(
            f"{out} exists; choose another --out, and add data.labels={out} to keep its labels"
        )
    train = read_training_examples(data, config).train
    chosen = choose(train, count, config.seed)
    if not chosen:
        raise InputError(f"every training example of {data} has a label already")
    done = read_sheet(Path(config.data.labels)) if config.data.labels else {}
    write_whole(out, sheet_of([*chosen, *(e for e in train if key_of(e) in done)]))
    console.print(
        f"wrote {counted(len(chosen), 'example')} to {out}; fill in its focus column, "
        f"and train with data.labels={out} data.label_rest=true"
    )
