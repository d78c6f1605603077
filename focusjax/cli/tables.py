"""Comparisons and ratings as tables for a terminal, Markdown or LaTeX."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich import box
from rich.table import Table as TerminalTable

from focusjax.cli.output import LABELS, out
from focusjax.console import counted
from focusjax.evaluation.report import Report

_FOR_ONE_REFERENCE = "rougeL", "best3_rougeL", "context_gain_rougeL", "focus_accuracy_at_1"
_FOR_SEVERAL = "multi_bleu2", "intra_dist2", "context_gain_multi_bleu2", "copy_rate"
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


def default_keys(several_references: bool) -> Sequence[str]:
    return _FOR_SEVERAL if several_references else _FOR_ONE_REFERENCE


def _cell(score: Report | None) -> str:
    if score is None:
        return ""
    interval = " [{:z.1f}, {:z.1f}]".format(*score["interval"]) if "interval" in score else ""
    return f"{score['value']:z.1f}{interval}" + (f" p={score['p']:.3f}" if "p" in score else "")


def _score_tables(title: str, part: Report, keys: Sequence[str]) -> Iterator[Table]:
    systems = part["systems"]
    keys = [key for key in keys if any(key in own for own in systems.values())]
    header, (first, *others) = ["system", *(LABELS[key] for key in keys)], systems
    rows = [[name, *(_cell(own.get(key)) for key in keys)] for name, own in systems.items()]
    yield Table(
        f"{title}{counted(part['examples'], 'example')}, with 95% intervals", [header, *rows]
    )
    if others:
        rows = [
            [n, *(_cell(systems[n].get(k, {}).get("difference")) for k in keys)] for n in others
        ]
        yield Table(f"{title}less {first}, paired", [header, *rows])


def comparison_tables(report: Report, keys: Sequence[str]) -> Iterator[Table]:
    yield from _score_tables("", report, keys)
    for groups in report["by"].values():
        for name, part in groups.items():
            yield from _score_tables(f"{name}: ", part, keys)
    for case in report["shown"]:
        replies = {"reference": case["references"], **case["replies"]}
        rows = [[name, "\n".join(texts)] for name, texts in replies.items()]
        yield Table(case["id"], [["", "text"], ["history", case["history"]], *rows])
    yield Table(report["signature"], [])


def rating_tables(report: Report) -> Iterator[Table]:
    def cell(value: float | None) -> str:
        return "" if value is None else f"{value:z.2f}"

    aspects = list(dict.fromkeys(aspect for own in report["means"].values() for aspect in own))
    rows = [[name, *(cell(own.get(a)) for a in aspects)] for name, own in report["means"].items()]
    yield Table(f"means of {counted(report['raters'], 'rater')}", [["system", *aspects], *rows])
    rows = [
        [aspect, str(own["rated_by_all"]), cell(own["cohen"]), cell(own["fleiss"])]
        for aspect, own in report["kappa"].items()
    ]
    yield Table("agreement", [["aspect", "rated by all", "Cohen's kappa", "Fleiss's kappa"], *rows])


def print_table(table: Table, form: str) -> None:
    {"table": _terminal, "markdown": _markdown, "latex": _latex}[form](table)


def _terminal(table: Table) -> None:
    out.print(table.title, soft_wrap=True)
    if table.rows:
        shown = TerminalTable(box=box.SIMPLE_HEAD)
        for name in table.rows[0]:
            shown.add_column(name, overflow="fold")
        for row in table.rows[1:]:
            shown.add_row(*row)
        out.print(shown)


def _markdown(table: Table) -> None:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_<>|#&~$]|\](?=\())", r"\\\1", cell).replace("\n", "<br>")

    lines = [f"| {' | '.join(map(text, row))} |" for row in table.rows]
    lines[1:1] = ["|" + "---|" * len(row) for row in table.rows[:1]]
    print(text(table.title), "", *lines, "", sep="\n")


def _latex(table: Table) -> None:
    """It needs the booktabs package."""
    print(f"% {' '.join(table.title.split())}")
    if table.rows:
        escapes = str.maketrans(_LATEX)
        head, *body = (" & ".join(c.translate(escapes) for c in row) + r" \\" for row in table.rows)
        begin = rf"\begin{{tabular}}{{{'l' * len(table.rows[0])}}}"
        print(
            begin,
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            "",
            sep="\n",
        )
