"""Writes a table as Markdown or LaTeX, with its cells escaped."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from focusjax.evaluation.score_names import LABELS, format_score

_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "\n": " / ",
}


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # The first row is the header.


def with_interval(value: float, interval: Sequence[float] | None) -> str:
    return f"{value:z.1f}" + (f" [{interval[0]:z.1f}, {interval[1]:z.1f}]" if interval else "")


def score_rows(systems: Mapping[str, Mapping[str, Any]], keys: Iterable[str]) -> list[list[str]]:
    """Returns a row for each score that some system has, with a cell for each system."""
    return [
        [LABELS[key], *(format_score(key, s[key]) if key in s else "" for s in systems.values())]
        for key in keys
        if any(key in scores for scores in systems.values())
    ]


def markdown(table: Table) -> str:
    def escape(cell: str) -> str:
        return re.sub(r"([\\`*_<>|#&~$]|\](?=\())", r"\\\1", cell).replace("\n", "<br>")

    lines = [f"| {' | '.join(map(escape, row))} |" for row in table.rows]
    lines[1:1] = ["|" + "---|" * len(row) for row in table.rows[:1]]
    return "\n".join([escape(table.title), "", *lines, "", ""])


def latex(table: Table) -> str:
    """Returns a `tabular`, which needs the booktabs package."""
    lines = [f"% {' '.join(table.title.split())}"]
    if table.rows:
        escapes = str.maketrans(_LATEX)
        head, *body = (" & ".join(c.translate(escapes) for c in row) + r" \\" for row in table.rows)
        begin = rf"\begin{{tabular}}{{{'l' * len(table.rows[0])}}}"
        lines += [
            begin,
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    return "\n".join([*lines, ""])
