"""A system's scores beside the floors."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from focusjax.core.candidates import TOP, Candidate
from focusjax.core.console import track
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example, split_examples
from focusjax.corpus.splits import Corpus
from focusjax.evaluation.floors import floor_candidates
from focusjax.evaluation.scores import reference_copy_rate, score_candidates

Report = dict[str, Any]

_FLOOR_EXAMPLES = 100_000
_METHOD = "tokens:lower+han+runs rouge:rouge-score bleu:nltk+unsmoothed"


def make_report(
    examples: Sequence[Example],
    candidates: Sequence[Sequence[Candidate]],
    train: Sequence[Example],
) -> Report:
    """The floors are drawn from `train`, and left out if it is empty."""
    floors = list(floor_candidates(train, examples).items()) if train else []
    return {
        "examples": len(examples),
        **score_candidates(examples, candidates),
        "reference_copy_rate": reference_copy_rate(examples),
        "signature": signature(examples),
        "floors": {name: score_candidates(examples, own) for name, own in track(floors, "floors")},
    }


def floor_examples(corpus: Corpus, lead: str | None, wanted: bool) -> list[Example]:
    if not wanted or "train" not in corpus.splits:
        return []
    return sample(split_examples(corpus, "train", lead), _FLOOR_EXAMPLES, seed=0)


def signature(examples: Sequence[Example]) -> str:
    """Two scores compare if their signatures are equal."""
    references = json.dumps(sorted(example.replies for example in examples))
    return f"{_METHOD} top:{TOP} references:{hashlib.sha256(references.encode()).hexdigest()[:12]}"
