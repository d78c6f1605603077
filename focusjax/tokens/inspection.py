"""Measures what a corpus holds and what a model would see of it, for `focusjax data inspect`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from focusjax.core.config import Config
from focusjax.core.errors import InputError
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example, examples_of, find_lead
from focusjax.corpus.splits import Corpus, Records
from focusjax.corpus.words import count_names
from focusjax.focuses.labels import limit_labels, with_sheet
from focusjax.tokens.codec import Codec
from focusjax.tokens.pieces import codec_class

Findings = dict[str, Any]

PERCENTILES = (50, 90, 99, 100)
_EXAMPLES_SHOWN = 3
_EXAMPLES_MEASURED = 20_000


def inspect(corpus: Corpus, config: Config) -> Findings:
    splits = {name: _contents(records) for name, records in corpus.splits.items()}
    try:
        lead = find_lead(corpus.split("train"), config.data.lead)
    except InputError as error:
        if config.data.lead:
            raise
        return {"splits": splits, "notice": str(error)}

    examples: dict[str, Iterable[Example]] = {
        name: examples_of(records, lead) for name, records in corpus.splits.items()
    }
    examples["train"], _ = limit_labels(examples["train"], [], config.data.max_labels, config.seed)
    if config.data.labels:
        examples["train"] = with_sheet(examples["train"], Path(config.data.labels))
    if not any(examples["train"]):
        return {"splits": splits, "notice": "train has no example: no reply follows a turn or post"}
    codec = codec_class(config).learn(
        examples["train"], config.with_data(lead=lead, discover=None, label_rest=False)
    )
    for name, split in examples.items():
        without_example = sum(
            not any(examples_of([record], lead)) for record in corpus.splits[name]
        )
        splits[name] |= {
            "records_without_example": without_example,
            "examples": sum(1 for _ in split),
            "pairs": sum(len(example.replies) for example in split),
            "unlabelled": sum(example.focus is None for example in split),
            "focuses": count_names(example.focus for example in split),
            **(_lengths(sample(split, _EXAMPLES_MEASURED, seed=0), codec) if any(split) else {}),
        }
    return {
        "lead": lead,
        "vocabulary": codec.vocabulary.size,
        "max_turns": config.data.max_turns,
        "max_source_length": config.data.max_source_length,
        "max_target_length": config.data.max_target_length,
        "splits": splits,
        "duplicates": _duplicates(examples),
        "examples": [
            _as_tokens(example, codec)
            for example in sample(examples["train"], _EXAMPLES_SHOWN, seed=0)
        ],
    }


def _contents(records: Records) -> Findings:
    return {
        "records": len(records),
        "speakers": count_names(records.speakers),
        "blank_texts": records.blanks,
    }


def _lengths(examples: Sequence[Example], codec: Codec) -> Findings:
    """Measures token lengths before truncation. A source is the last `data.max_turns` turns."""
    limits = codec.config.data
    uncut = replace(codec, config=codec.config.with_data(max_source_length=sys.maxsize))
    pairs = uncut.pairs(examples, cut=False)
    findings: Findings = {
        "turns_cut": float(np.mean([example.position > limits.max_turns for example in examples]))
    }
    for side, lengths, limit in (
        ("source", pairs.source.lengths, limits.max_source_length),
        ("target", pairs.target.lengths, limits.max_target_length),
    ):
        values = np.percentile(lengths, PERCENTILES, method="nearest").tolist()
        findings[f"{side}_lengths"] = dict(zip(map(str, PERCENTILES), values, strict=True))
        findings[f"{side}s_cut"] = float((lengths > limit).mean())
        findings[f"{side}_tokens_cut"] = float((lengths - limit).clip(0).sum() / lengths.sum())
    return findings


def _hashed_histories(examples: Iterable[Example]) -> Iterator[int]:
    """Yields a rolling hash of each history, so that a long conversation is read once."""
    conversation, hashed, turns_read = None, 0, 0
    for example in examples:
        if example.conversation is not conversation:
            conversation, hashed, turns_read = example.conversation, 0, 0
        for turn in conversation[turns_read : example.position]:
            hashed = hash((hashed, turn.text))
        turns_read = example.position
        yield hashed


def _duplicates(examples: dict[str, Iterable[Example]]) -> dict[str, int]:
    """Counts the examples of a later split whose whole history an earlier split has too."""
    histories = {
        name: np.fromiter(_hashed_histories(split), int) for name, split in examples.items()
    }
    return {
        f"{later}_in_{earlier}": int(np.isin(histories[later], histories[earlier]).sum())
        for earlier, later in combinations(histories, 2)
    }


def _as_tokens(example: Example, codec: Codec) -> Findings:
    source = codec.source(example)
    (reply, *_) = example.replies
    target = codec.target(reply, source)[: codec.config.data.max_target_length]
    return {
        "id": example.id,
        "source": codec.pieces(source.ids, source),
        "target": codec.pieces(target, source),
        "focus": example.focus,
    }
