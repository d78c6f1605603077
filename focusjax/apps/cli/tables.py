"""Lays out comparisons and ratings as tables."""

from collections.abc import Iterator, Sequence

from focusjax.apps.tables import Table, with_interval
from focusjax.core.console import counted
from focusjax.evaluation.floors import Report
from focusjax.evaluation.score_names import LABELS

_FOR_ONE_REFERENCE = "rougeL", "best3_rougeL", "context_gain_rougeL", "focus_accuracy_at_1"
_FOR_SEVERAL = "multi_bleu2", "intra_dist2", "context_gain_multi_bleu2", "copy_rate"


def default_keys(several_references: bool) -> Sequence[str]:
    return _FOR_SEVERAL if several_references else _FOR_ONE_REFERENCE


def _cell(score: Report | None) -> str:
    if score is None:
        return ""
    p = f" p={score['p']:.3f}" if "p" in score else ""
    return with_interval(score["value"], score.get("interval")) + p


def _score_tables(title: str, part: Report, keys: Sequence[str]) -> Iterator[Table]:
    systems = part["systems"]
    keys = [key for key in keys if any(key in scores for scores in systems.values())]
    header = ["system", *(LABELS[key] for key in keys)]
    first, *others = systems
    rows = [[name, *(_cell(scores.get(key)) for key in keys)] for name, scores in systems.items()]
    yield Table(
        f"{title}{counted(part['examples'], 'example')}, with 95% intervals", [header, *rows]
    )
    if others:
        rows = [
            [n, *(_cell(systems[n].get(k, {}).get("difference")) for k in keys)] for n in others
        ]
        yield Table(f"{title}paired differences from {first}", [header, *rows])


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

    aspects = list(dict.fromkeys(aspect for row in report["means"].values() for aspect in row))
    rows = [[name, *(cell(row.get(a)) for a in aspects)] for name, row in report["means"].items()]
    yield Table(f"means of {counted(report['raters'], 'rater')}", [["system", *aspects], *rows])
    rows = [
        [aspect, str(row["rated_by_all"]), cell(row["cohen"]), cell(row["fleiss"])]
        for aspect, row in report["kappa"].items()
    ]
    yield Table("agreement", [["aspect", "rated by all", "Cohen's kappa", "Fleiss's kappa"], *rows])
