"""Sets each example beside the model's replies, and finds those that went worst."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from focusjax.core.candidates import Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.words import count_names, find_name
from focusjax.evaluation.metrics import rouge_l
from focusjax.evaluation.scores import Candidates
from focusjax.focuses.labeller import NO_FOCUS
from focusjax.runs.run import Run

_WORST_CASES = 8
_CASES_PER_FOCUS = 3


class Case(NamedTuple):
    example: Example
    candidates: Sequence[Candidate]
    rouges: list[float]  # Each candidate has its ROUGE-L.
    label: str | None
    ranked: Sequence[Candidate]  # These are in the ranker's order.

    @property
    def first_rouge(self) -> float:
        return self.rouges[0] if self.rouges else 0.0

    @property
    def guess(self) -> str | None:
        return self.ranked[0].focus if self.ranked else None

    @property
    def probability(self) -> float:
        return (self.ranked[0].probability or 0.0) if self.ranked else 0.0


class FocusSummary(NamedTuple):
    name: str
    cases: int
    rouge: float
    recall: float  # The ranker puts it first in this percentage of its cases.
    confused_with: str | None  # The ranker most often puts this first instead.
    worst: list[Case]
    mistakes: list[Case]  # These are the ranker's most confident mistakes.


def cases_of(
    examples: Sequence[Example],
    candidates: Candidates,
    labels: Sequence[str | None],
    ranked: Candidates | None = None,
) -> list[Case]:
    rows = zip(examples, candidates, labels, ranked or candidates, strict=True)
    return [
        Case(example, replies, [rouge_l(r.text, example.replies) for r in replies], label, order)
        for example, replies, label, order in rows
    ]


def given_labels(examples: Sequence[Example], known: Sequence[str]) -> list[str | None]:
    """Returns the data's labels in one spelling each, including those that the run never saw."""
    names = [*known, *count_names(example.focus for example in examples)]
    return [example.focus and find_name(example.focus, names) for example in examples]


def model_labels(examples: Sequence[Example], run: Run) -> list[str | None]:
    ids = run.codec.focuses([e._replace(replies=e.replies[:1]) for e in examples])
    return [None if focus == NO_FOCUS else run.focuses[focus] for focus in ids]


def worst(cases: Iterable[Case], count: int = _WORST_CASES) -> list[Case]:
    """Ranks the cases by their best reply. Among equals, the most confident does the most harm."""

    def quality(case: Case) -> tuple[float, float]:
        confidence = case.candidates[0].confidence if case.candidates else None
        return max(case.rouges, default=0.0), -(confidence or 0.0)

    return sorted(cases, key=quality)[:count]


def by_focus(cases: Sequence[Case]) -> list[FocusSummary]:
    """Summarizes each focus, beginning with the one whose replies are worst."""
    summaries = []
    for name in count_names(case.label for case in cases):
        labelled = [case for case in cases if case.label == name]
        wrong = sorted((c for c in labelled if c.guess != name), key=lambda case: -case.probability)
        guesses = Counter(case.guess for case in wrong if case.guess)
        summaries.append(
            FocusSummary(
                name,
                len(labelled),
                float(np.mean([case.first_rouge for case in labelled])),
                100 * (1 - len(wrong) / len(labelled)),
                guesses.most_common(1)[0][0] if guesses else None,
                worst(labelled, _CASES_PER_FOCUS),
                [case for case in wrong if case.guess][:_CASES_PER_FOCUS],
            )
        )
    return sorted(summaries, key=lambda summary: summary.rouge)
