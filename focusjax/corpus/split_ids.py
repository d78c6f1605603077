"""This module gives each record a split id: 0 for train, 1 for valid and 2 for test."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Int, UInt64

from focusjax.core.console import counted
from focusjax.corpus.records import Record

_NUM_SPLITS = 3
FEWEST_TO_SPLIT = _NUM_SPLITS  # This many conversations must differ.
_HELD_OUT = 0.1  # This fraction goes to valid, and as much again to test.


def _as_int(digest: "hashlib.blake2b") -> int:
    return int.from_bytes(digest.digest())


def prefix_hashes(record: Record) -> Iterator[int]:
    """Yields a hash of the first turn, of the first two, and so on. A post is one turn."""
    digest = hashlib.blake2b(digest_size=8)
    for turn in record.spoken:
        digest.update(f"{turn.text}\n".encode())
        yield _as_int(digest)


def content_hashes(records: Iterable[Record]) -> UInt64[np.ndarray, " record"]:
    return np.fromiter(([0, *prefix_hashes(record)][-1] for record in records), np.uint64)


def training_hashes(train: Iterable[Record]) -> UInt64[np.ndarray, " record"]:
    """Hashes the training records, but for lone turns, with which many conversations open."""
    return content_hashes(record for record in train if record.post or record.spoken[1:])


def overlapping(records: Iterable[Record], learnt: UInt64[np.ndarray, " _"]) -> list[str]:
    """Returns the ids of the records that open with a learnt one, which may have gone on."""
    known = set(learnt.tolist())
    return [str(record.id) for record in records if not known.isdisjoint(prefix_hashes(record))]


def describe_overlap(split: str, ids: Sequence[str], conversations: int) -> str:
    named = ", ".join([*ids[:5], "..."] if ids[5:] else ids)
    return (
        f"{split} overlaps with what was trained on in {len(ids):,} of its "
        f"{counted(conversations, 'conversation')} ({named})"
    )


def first_indices(
    values: Int[np.ndarray, " n"] | UInt64[np.ndarray, " n"],
) -> Int[np.ndarray, " n"]:
    """Returns, for each value, the index at which it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def stable_split_ids(records: Iterable[Record], seed: int) -> Int[np.ndarray, " record"]:
    """Splits by hash, so a record keeps its split as the file grows. Copies share one."""
    contents = content_hashes(records)
    distinct, groups = np.unique(first_indices(contents), return_inverse=True)
    if len(distinct) < _NUM_SPLITS:
        return shuffled_split_ids(records, seed)

    def hash_fraction(record: Record, content: int) -> float:
        # A name outlasts an edit. A number may be a mere place in the file.
        name = content if record.post or str(record.id).isdecimal() else record.id
        return _as_int(hashlib.blake2b(f"{seed} {name}".encode(), digest_size=8)) / 2**64

    fractions = np.fromiter(map(hash_fraction, records, contents.tolist()), float)[distinct]
    split_ids = np.select([fractions < _HELD_OUT, fractions > 1 - _HELD_OUT], [2, 1], 0)
    # No split may be empty, and growth must move no record out of train.
    order = np.argsort(fractions)
    split_ids[order[[0, -1]]] = 2, 1
    if split_ids.all():
        split_ids[order[len(order) // 2]] = 0
    return split_ids[groups]


def shuffled_split_ids(records: Iterable[Record], seed: int) -> Int[np.ndarray, " record"]:
    """Splits exactly 80/10/10. Records with the same post stay together, or test would leak."""
    hashes = (hash(record.post or number) for number, record in enumerate(records))
    distinct, groups = np.unique(first_indices(np.fromiter(hashes, np.int64)), return_inverse=True)
    held_out = max(1, round(len(distinct) / 10)) if len(distinct) >= _NUM_SPLITS else 0
    split_ids = np.repeat(
        np.arange(_NUM_SPLITS), [len(distinct) - 2 * held_out, held_out, held_out]
    )
    return np.random.default_rng(seed).permutation(split_ids)[groups]
