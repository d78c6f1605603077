"""The report's matrices. They are set as HTML tables, so that any script is legible."""

from collections.abc import Sequence
from itertools import dropwhile, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from focusjax.corpus.examples import Example
from focusjax.focuses.labeller import NO_FOCUS
from focusjax.inference.decoding import Level
from focusjax.inference.explanations import Explanation, Wording
from focusjax.tokens.batches import Rows

_LONGEST_LABEL = 48  # characters


class HeatMap(NamedTuple):
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Float[np.ndarray, "row column"]  # counts, or percentages

    @property
    def heat(self) -> Float[np.ndarray, "row column"]:
        return self.values / np.maximum(self.values.max(1, keepdims=True), 1e-9)


def _counted(title: str, names: Sequence[str], rows: Rows, columns: Rows) -> HeatMap:
    known, counts = (rows != NO_FOCUS) & (columns != NO_FOCUS), np.zeros((len(names),) * 2)
    np.add.at(counts, (rows[known], columns[known]), 1)
    return HeatMap(title, names, names, counts)


def confusion(names: Sequence[str], labels: Rows, guesses: Rows) -> HeatMap:
    return _counted("A row is a label, and a column the first choice", names, labels, guesses)


def transitions(
    names: Sequence[str], examples: Sequence[Example], labels: Rows, guesses: Rows
) -> list[HeatMap]:
    follows = np.array(
        [a.conversation_id == b.conversation_id for a, b in pairwise(examples)], bool
    )
    return [
        _counted(title, names, labels[:-1][follows], following[1:][follows])
        for title, following in (("In the data", labels), ("By the ranker", guesses))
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
