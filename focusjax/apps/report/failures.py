"""Each example beside what the model made of it, and the ones that went worst."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from focusjax.core.candidates import Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.words import count_names, find_name
from focusjax.evaluation.assisting import overlap
from focusjax.evaluation.scores import Candidates
from focusjax.focuses.labeller import NO_FOCUS
from focusjax.runs.run import Run

_WORST, _OF_A_FOCUS = 8, 3


class Case(NamedTuple):
    example: Example
    candidates: Sequence[Candidate]
    rouges: list[float]  # ROUGE-L of each
    label: str | None
    ranked: Sequence[Candidate]  # in the ranker's own order

    @property
    def first(self) -> float:
        return self.rouges[0] if self.rouges else 0.0

    @property
    def guess(self) -> str | None:
        return self.ranked[0].focus if self.ranked else None

    @property
    def probability(self) -> float:
        return (self.ranked[0].probability or 0.0) if self.ranked else 0.0


class OfAFocus(NamedTuple):
    name: str
    cases: int
    rouge: float
    found: float  # per cent: how often the ranker puts it first
    taken_for: str | None  # most often, instead
    worst: list[Case]
    mistakes: list[Case]  # the surest


def cases_of(
    examples: Sequence[Example],
    candidates: Candidates,
    labels: Sequence[str | None],
    ranked: Candidates | None = None,
) -> list[Case]:
    rows = zip(examples, candidates, labels, ranked or candidates, strict=True)
    return [
        Case(example, replies, [overlap(reply.text, example) for reply in replies], label, order)
        for example, replies, label, order in rows
    ]


def given_labels(examples: Sequence[Example], known: Sequence[str]) -> list[str | None]:
    """In one spelling each. One that the run never saw stays, as it does in the scores."""
    names = [*known, *count_names(example.focus for example in examples)]
    return [example.focus and find_name(example.focus, names) for example in examples]


def model_labels(examples: Sequence[Example], run: Run) -> list[str | None]:
    ids = run.codec.focuses([own._replace(replies=own.replies[:1]) for own in examples])
    return [None if own == NO_FOCUS else run.focuses[own] for own in ids]


def worst(cases: Iterable[Case], count: int = _WORST) -> list[Case]:
    """By the best of their replies. Among equals, the most confident does the most harm."""

    def merit(case: Case) -> tuple[float, float]:
        confidence = case.candidates[0].confidence if case.candidates else None
        return max(case.rouges, default=0.0), -(confidence or 0.0)

    return sorted(cases, key=merit)[:count]


def by_focus(cases: Sequence[Case]) -> list[OfAFocus]:
    """The one with the worst replies first."""
    found = []
    for name in count_names(case.label for case in cases):
        own = [case for case in cases if case.label == name]
        wrong = sorted((c for c in own if c.guess != name), key=lambda case: -case.probability)
        guesses = Counter(case.guess for case in wrong if case.guess)
        found.append(
            OfAFocus(
                name,
                len(own),
                float(np.mean([case.first for case in own])),
                100 * (1 - len(wrong) / len(own)),
                guesses.most_common(1)[0][0] if guesses else None,
                worst(own, _OF_A_FOCUS),
                [case for case in wrong if case.guess][:_OF_A_FOCUS],
            )
        )
    return sorted(found, key=lambda own: own.rouge)
