"""Which split each record of one file goes to: 0 for train, 1 for valid and 2 for test."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Int, UInt64

from focusjax.core.console import counted
from focusjax.corpus.records import Record

_SPLITS = 3
FEWEST_TO_SPLIT = _SPLITS  # conversations that differ
_HELD_OUT = 0.1  # for valid, and again for test


def _number(digest: "hashlib.blake2b") -> int:
    return int.from_bytes(digest.digest())


def opening_hashes(record: Record) -> Iterator[int]:
    """Of its first turn's text, of its first two, and so on. A post counts as one turn."""
    digest = hashlib.blake2b(digest_size=8)
    for turn in record.spoken:
        digest.update(f"{turn.text}\n".encode())
        yield _number(digest)


def content_hashes(records: Iterable[Record]) -> UInt64[np.ndarray, " record"]:
    return np.fromiter(([0, *opening_hashes(record)][-1] for record in records), np.uint64)


def learnt_hashes(train: Iterable[Record]) -> UInt64[np.ndarray, " record"]:
    """A lone turn teaches nothing, and many conversations may open with it."""
    return content_hashes(record for record in train if record.post or record.spoken[1:])


def overlapping(records: Iterable[Record], learnt: UInt64[np.ndarray, " _"]) -> list[str]:
    """The ids of the records that open with a learnt one, since a conversation may have gone on."""
    seen = set(learnt.tolist())
    return [str(record.id) for record in records if not seen.isdisjoint(opening_hashes(record))]


def describe_overlap(split: str, ids: Sequence[str], conversations: int) -> str:
    named = ", ".join([*ids[:5], "..."] if ids[5:] else ids)
    return (
        f"{split} overlaps with what was trained on in {len(ids):,} of its "
        f"{counted(conversations, 'conversation')} ({named})"
    )


def first_places(values: Int[np.ndarray, " n"] | UInt64[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Where each value first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def stable_split_ids(records: Iterable[Record], seed: int) -> Int[np.ndarray, " record"]:
    """By each record alone, so that it keeps its split as the file grows. Copies go together."""
    contents = content_hashes(records)
    distinct, groups = np.unique(first_places(contents), return_inverse=True)
    if len(distinct) < _SPLITS:
        return shuffled_split_ids(records, seed)

    def hash_fraction(record: Record, content: int) -> float:
        # A name outlasts an edit. A number may be a mere place in the file.
        name = content if record.post or str(record.id).isdecimal() else record.id
        return _number(hashlib.blake2b(f"{seed} {name}".encode(), digest_size=8)) / 2**64

    fractions = np.fromiter(map(hash_fraction, records, contents.tolist()), float)[distinct]
    split_ids = np.select([fractions < _HELD_OUT, fractions > 1 - _HELD_OUT], [2, 1], 0)
    order = np.argsort(fractions)  # none may be empty. Growth never moves one of these out of train
    split_ids[order[[0, -1]]] = 2, 1
    if split_ids.all():
        split_ids[order[len(order) // 2]] = 0
    return split_ids[groups]


def shuffled_split_ids(records: Iterable[Record], seed: int) -> Int[np.ndarray, " record"]:
    """Exactly 80/10/10. Records with the same post stay together, or test would leak."""
    hashes = (hash(record.post or number) for number, record in enumerate(records))
    distinct, groups = np.unique(first_places(np.fromiter(hashes, np.int64)), return_inverse=True)
    held_out = max(1, round(len(distinct) / 10)) if len(distinct) >= _SPLITS else 0
    shares = np.repeat(np.arange(_SPLITS), [len(distinct) - 2 * held_out, held_out, held_out])
    return np.random.default_rng(seed).permutation(shares)[groups]
