"""The report's matrices. They are set as HTML tables, so that any script is legible."""

from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from focusjax.apps.report.failures import Case
from focusjax.inference.decoding import Level
from focusjax.inference.explanations import Explanation, Wording

_MAX_LABEL_CHARACTERS = 48


class HeatMap(NamedTuple):
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Float[np.ndarray, "row column"]  # These are counts or percentages.

    @property
    def heat(self) -> Float[np.ndarray, "row column"]:
        return self.values / np.maximum(self.values.max(1, keepdims=True), 1e-9)


def _cross_table(
    title: str, known: Sequence[str], pairs: Sequence[tuple[str | None, str | None]]
) -> HeatMap:
    """Counts the pairs. Names that the run does not know come last."""
    counts = Counter((row, column) for row, column in pairs if row and column)
    rows, columns = (
        list(dict.fromkeys([*known, *(pair[axis] for pair in counts)])) for axis in (0, 1)
    )
    values = np.array([[counts[row, column] for column in columns] for row in rows], float)
    return HeatMap(title, rows, columns, values)


def confusion(known: Sequence[str], cases: Sequence[Case]) -> HeatMap:
    pairs = [(case.label, case.guess or "(none)") for case in cases]
    return _cross_table("A row is a label, and a column the first choice", known, pairs)


def transitions(known: Sequence[str], cases: Sequence[Case]) -> list[HeatMap]:
    steps = [
        (a, b) for a, b in pairwise(cases) if a.example.conversation_id == b.example.conversation_id
    ]
    return [
        _cross_table("In the data", known, [(a.label, b.label) for a, b in steps]),
        _cross_table("By the ranker", known, [(a.label, b.guess) for a, b in steps]),
    ]


def level(name: str, attention: Level, source: Wording) -> HeatMap:
    ends = [end + 1 for end in attention.ends.tolist() if end < len(source.tokens)]
    parts = (dropwhile(lambda t: t.is_mark, source.tokens[a:b]) for a, b in pairwise([0, *ends]))
    texts = ("".join(token.text for token in part).strip() for part in parts)
    return HeatMap(
        f"{name.capitalize()} attention, in percent: each row attends to the numbered rows",
        [f"{number}. {_shortened(text)}" for number, text in enumerate(texts, start=1)],
        [str(number + 1) for number in range(len(ends))],
        100 * np.asarray(attention.weights)[: len(ends), : len(ends)],
    )


def _shortened(text: str) -> str:
    """Cuts out the middle, since the end names the speaker."""
    half = _MAX_LABEL_CHARACTERS // 2
    return text if len(text) <= _MAX_LABEL_CHARACTERS else f"{text[:half]}…{text[-half:]}"


def coverage(replies: Sequence[Explanation]) -> HeatMap:
    """Shows each reply's mean attention, under its word-level focus if it has one."""
    source = replies[0].source
    rows = {}
    for number, reply in enumerate(replies, start=1):
        if reply.focus is not None:
            rows[f"{number}. focus"] = reply.focus
        rows[f"{number}. {reply.candidate.focus or 'coverage'}"] = reply.coverage
    values = 100 * np.array([source.sum_by_word(row) for row in rows.values()])
    return HeatMap("In percent", list(rows), [word.text.strip() for word in source.words], values)
