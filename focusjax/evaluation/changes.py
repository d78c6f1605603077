"""What got better and what worse from one run to the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from focusjax.corpus.examples import Example
from focusjax.corpus.words import count_names
from focusjax.evaluation.intervals import FEWEST_CONVERSATIONS, Bootstrap, by_conversation
from focusjax.evaluation.metrics import rouge_l
from focusjax.inference.responder import Request, Responder

_SAME_REPLY = 80  # This is a ROUGE-L.


class Change(NamedTuple):
    name: str
    examples: int
    rouge: tuple[float, float]  # Each pair is before and after, for the first suggestion.
    matched: tuple[int, int]  # So many of those suggestions were nearly the reply itself.
    interval: list[float] | None  # This is of the change in ROUGE-L, given enough conversations.

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "too few to tell"
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "no clear change"


def first_texts(responder: Responder, examples: Sequence[Example]) -> list[str]:
    answers = responder.respond(map(Request, examples))
    return [replies[0].text if replies else "" for replies in answers]


def changes(
    name: str, examples: Sequence[Example], before: Sequence[str], after: Sequence[str]
) -> list[Change]:
    """Compares all the examples, and then those of each focus in which the runs clearly differ."""
    texts = zip(examples, before, after, strict=True)
    rouges = np.array([[rouge_l(text, e.replies) for text in both] for e, *both in texts])

    def change(name: str, rows: list[int]) -> Change:
        gaps = np.column_stack([np.diff(rouges[rows]), np.ones(len(rows))])
        counts = by_conversation([examples[row] for row in rows], gaps)
        interval = Bootstrap(len(counts)).estimate("rougeL", counts).interval
        means, matched = rouges[rows].mean(0), (rouges[rows] >= _SAME_REPLY).sum(0)
        pairs = tuple(means.tolist()), tuple(matched.tolist())
        return Change(
            name, len(rows), *pairs, interval if len(counts) >= FEWEST_CONVERSATIONS else None
        )

    by_focus = [
        change(f"{name}: {focus}", rows)
        for focus in count_names(example.focus for example in examples)
        if len(rows := [n for n, e in enumerate(examples) if e.focus == focus]) < len(examples)
    ]
    clear = [each for each in by_focus if each.verdict in ("better", "worse")]
    return [change(name, list(range(len(examples)))), *clear] if examples else []
