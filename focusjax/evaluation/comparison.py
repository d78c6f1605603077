"""`focusjax compare` scores systems and floors side by side, and tests each against the first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from focusjax.core.candidates import TOP
from focusjax.core.console import track
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example
from focusjax.corpus.words import count_names, find_name, tokenize
from focusjax.evaluation.floors import Report, floor_candidates, floor_examples, signature
from focusjax.evaluation.intervals import Bootstrap, by_conversation
from focusjax.evaluation.scores import Tallies, tally, whole_split_scores
from focusjax.evaluation.slow_scores import SlowScores
from focusjax.evaluation.systems import Systems

Groups = dict[str, list[int]]  # Each group's name has the indices of its examples.


def _by_focus(examples: Sequence[Example]) -> Groups:
    groups: Groups = {name: [] for name in count_names(example.focus for example in examples)}
    for row, example in enumerate(examples):
        name = find_name(example.focus, groups) if example.focus else None
        groups.setdefault(name or "no label", []).append(row)
    return groups


def _by_length(lengths: Sequence[int], limits: Sequence[int], unit: str) -> Groups:
    names = [f"{low + 1} to {high}" for low, high in zip((0, *limits), limits, strict=False)]
    bands = np.searchsorted(limits, lengths)
    return {
        f"{name} {unit}": np.flatnonzero(bands == band).tolist()
        for band, name in enumerate([*names, f"over {limits[-1]}"])
    }


# The FRG paper's error analysis finds trouble past 10 turns, and past 25 tokens.
_GROUPINGS: dict[str, Callable[[Sequence[Example]], Groups]] = {
    "focus": _by_focus,
    "history": lambda examples: _by_length([e.position for e in examples], (2, 5, 10), "turns"),
    "reply": lambda examples: _by_length(
        [len(tokenize(e.replies[0])) for e in examples], (10, 25), "tokens"
    ),
}


def compare(
    systems: Systems,
    floors: bool,
    by: Sequence[str],
    sample_count: int,
    keys: Sequence[str],
    slow: SlowScores,
) -> Report:
    """Returns the report of `compare --json`. Slow scores are computed only if among `keys`."""
    corpus, lead, examples, predicted, overlap = systems
    train = floor_examples(corpus, lead, floors)
    floor = floor_candidates(train, examples) if train else {}
    candidates = predicted | {f"floor: {name}": replies for name, replies in floor.items()}
    tallies = {
        name: slow.tally(candidates[name], keys) | tally(examples, candidates[name])
        for name in track(candidates, "scoring")
    }
    report = _side_by_side(examples, tallies, range(len(examples)))
    for name, scores in report["systems"].items():
        scores |= {key: {"value": x} for key, x in whole_split_scores(candidates[name]).items()}
    return report | {
        **overlap.as_field(),
        "signature": signature(examples) + slow.signature_suffix(keys),
        "by": {
            kind: {
                name: _side_by_side(examples, tallies, rows)
                for name, rows in _GROUPINGS[kind](examples).items()
                if rows
            }
            for kind in by
        },
        "shown": [
            _sample(systems, row) for row in sample(range(len(examples)), sample_count, seed=0)
        ],
    }


def _side_by_side(
    examples: Sequence[Example], tallies: dict[str, Tallies], rows: Sequence[int]
) -> Report:
    chosen = [examples[row] for row in rows]
    bootstrap = Bootstrap(len({example.conversation_id for example in chosen}))
    estimates = {
        name: {
            key: bootstrap.estimate(key, by_conversation(chosen, counts[rows]))
            for key, counts in system_tallies.items()
            if counts[rows].any()
        }
        for name, system_tallies in tallies.items()
    }
    first = next(iter(estimates.values()))
    systems: dict[str, Any] = {name: {} for name in estimates}
    for name, by_score in estimates.items():
        for key, estimate in by_score.items():
            systems[name][key] = {"value": estimate.value, "interval": estimate.interval}
            if by_score is not first and key in first:
                difference = estimate - first[key]
                systems[name][key]["difference"] = {
                    "value": difference.value,
                    "interval": difference.interval,
                    "p": difference.p,
                }
    return {"examples": len(rows), "systems": systems}


def _sample(systems: Systems, row: int) -> Report:
    example = systems.examples[row]
    return {
        "id": example.id,
        "history": example.shown_history(),
        "references": example.replies,
        "replies": {
            name: [c.text for c in candidates[row][:TOP]]
            for name, candidates in systems.candidates.items()
        },
    }
