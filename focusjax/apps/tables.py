"""A table of text, as Markdown or LaTeX. What its cells hold stays text in both."""

import re
from collections.abc import Sequence
from typing import NamedTuple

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
    rows: list[list[str]]  # the header first


def with_bounds(value: float, interval: Sequence[float] | None) -> str:
    return f"{value:z.1f}" + (f" [{interval[0]:z.1f}, {interval[1]:z.1f}]" if interval else "")


def markdown(table: Table) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_<>|#&~$]|\](?=\())", r"\\\1", cell).replace("\n", "<br>")

    lines = [f"| {' | '.join(map(text, row))} |" for row in table.rows]
    lines[1:1] = ["|" + "---|" * len(row) for row in table.rows[:1]]
    return "\n".join([text(table.title), "", *lines, "", ""])


def latex(table: Table) -> str:
    """It needs the booktabs package."""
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
