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

_LONGEST_LABEL = 48  # characters


class HeatMap(NamedTuple):
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Float[np.ndarray, "row column"]  # counts, or percentages

    @property
    def heat(self) -> Float[np.ndarray, "row column"]:
        return self.values / np.maximum(self.values.max(1, keepdims=True), 1e-9)


def _counted(
    title: str, known: Sequence[str], pairs: Sequence[tuple[str | None, str | None]]
) -> HeatMap:
    """Names that the run does not know come after its own."""
    counts = Counter((row, column) for row, column in pairs if row and column)
    rows, columns = (list(dict.fromkeys([*known, *(own[at] for own in counts)])) for at in (0, 1))
    values = np.array([[counts[row, column] for column in columns] for row in rows], float)
    return HeatMap(title, rows, columns, values)


def confusion(known: Sequence[str], cases: Sequence[Case]) -> HeatMap:
    pairs = [(case.label, case.guess or "(none)") for case in cases]
    return _counted("A row is a label, and a column the first choice", known, pairs)


def transitions(known: Sequence[str], cases: Sequence[Case]) -> list[HeatMap]:
    steps = [
        (a, b) for a, b in pairwise(cases) if a.example.conversation_id == b.example.conversation_id
    ]
    return [
        _counted("In the data", known, [(a.label, b.label) for a, b in steps]),
        _counted("By the ranker", known, [(a.label, b.guess) for a, b in steps]),
    ]


def level(name: str, own: Level, source: Wording) -> HeatMap:
    ends = [end + 1 for end in own.ends.tolist() if end < len(source.tokens)]
    parts = (dropwhile(lambda t: t.is_mark, source.tokens[a:b]) for a, b in pairwise([0, *ends]))
    texts = ("".join(token.text for token in part).strip() for part in parts)
    return HeatMap(
        f"{name.capitalize()} attention, in percent: each row attends to the numbered rows",
        [f"{number}. {_shortened(text)}" for number, text in enumerate(texts, start=1)],
        [str(number + 1) for number in range(len(ends))],
        100 * np.asarray(own.weights)[: len(ends), : len(ends)],
    )


def _shortened(text: str) -> str:
    """Its end is kept, as that names the speaker."""
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[-half:]}"


def coverage(replies: Sequence[Explanation]) -> HeatMap:
    """Each reply's mean attention, under its word-level focus if it has one."""
    source, rows = replies[0].source, {}
    for number, own in enumerate(replies, start=1):
        if own.focus is not None:
            rows[f"{number}. focus"] = own.focus
        rows[f"{number}. {own.candidate.focus or 'coverage'}"] = own.coverage
    values = 100 * np.array([source.sum_by_word(row) for row in rows.values()])
    return HeatMap("In percent", list(rows), [word.text.strip() for word in source.words], values)
