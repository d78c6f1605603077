"""Finds leakage: held-out conversations that were trained on, which the scores leave out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt64

from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.examples import Example
from focusjax.corpus.split_ids import (
    FEWEST_TO_SPLIT,
    describe_overlap,
    overlapping,
    training_hashes,
)
from focusjax.corpus.splits import Corpus


class Overlap(NamedTuple):
    left_out: frozenset[str] = frozenset()  # These are the ids of conversations.
    notice: str | None = None

    def as_field(self) -> dict[str, int]:
        return {"overlap_left_out": len(self.left_out)}

    def without(self, examples: Iterable[Example]) -> list[Example]:
        return [example for example in examples if example.conversation_id not in self.left_out]


def find_overlap(
    corpus: Corpus,
    split: str,
    examples: Sequence[Example],
    trained_on: Iterable[UInt64[np.ndarray, " _"] | None] = (),
) -> Overlap:
    """Compares a split with the training split and with the hashes in `trained_on`.

    It prints a notice if they overlap.
    """
    hash_sets = [hashes for hashes in trained_on if hashes is not None]
    if "train" in corpus.splits:
        hash_sets.append(training_hashes(corpus.split("train")))
    if split == "train" or not hash_sets:
        return Overlap()
    train_hashes = np.unique(np.concatenate(hash_sets))
    records = corpus.split(split)
    if not (ids := overlapping(records, train_hashes)):
        return Overlap()
    cause = describe_overlap(split, ids, len(records))
    overlap = Overlap(frozenset(ids), f"{cause}, which the scores leave out")
    if not overlap.without(examples):
        # Training data that is given by itself is meant, and a tiny corpus has nothing else.
        if "train" in corpus.splits and len(train_hashes) >= FEWEST_TO_SPLIT:
            raise InputError(
                f"{cause}, so nothing is left to score; give conversations that are new as --data"
            )
        overlap = Overlap(notice=f"{cause}, so these scores show only recall")
    console.print(overlap.notice)
    return overlap
