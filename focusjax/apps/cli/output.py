"""Prints results for people to read, on standard output."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Column
from rich.table import Table as RichTable

from focusjax.apps.tables import Table, latex, markdown, score_rows
from focusjax.core.candidates import Candidate
from focusjax.core.console import counted
from focusjax.evaluation.changes import Change
from focusjax.evaluation.floors import Report
from focusjax.evaluation.score_names import LABELS
from focusjax.tokens.inspection import PERCENTILES, Findings

_MAX_REPLY_CHARACTERS = 200
_MAX_NAMES = 20
_BENCH_FOOTER = """\
examples: {source_length} tokens in and {target_length} out, of {vocab_size:,}
sequential steps of an update: {steps:,}
device: {device_kind}, with {device_memory_mb:,.0f} MB
matmul rate: {product_gflops:,.0f} GFLOP/s in {precision}
peak memory: {peak_memory_mb:,.0f} MB on the host, {peak_device_memory_mb:,.0f} MB on the device"""

out = Console(markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_tables(tables: Iterable[Table], form: str) -> None:
    for table in tables:
        if form != "table":
            print({"markdown": markdown, "latex": latex}[form](table), end="")
            continue
        out.print(table.title, soft_wrap=True)
        if table.rows:
            _print_rows(table.rows[0], table.rows[1:], "left")


def _print_rows(
    header: Sequence[str], rows: Iterable[Sequence[str]], justify: JustifyMethod = "right"
) -> None:
    """The first column holds labels, so `justify` applies only to the others."""
    columns = (Column(name, justify=justify, overflow="fold") for name in header[1:])
    table = RichTable(Column(header[0], overflow="fold"), *columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    out.print(table)


def print_report(report: Report) -> None:
    print_scores({"system": report, **report["floors"]}, LABELS, report["examples"])
    if curve := report.get("by_confidence"):
        out.print("If only the most confident turns were answered")
        header = "answered", "lowest confidence", "ROUGE-L", "without short fillers"
        _print_rows(header, map(_confidence_row, curve))
    out.print(f"signature: {report['signature']}", soft_wrap=True)


def _confidence_row(point: dict[str, float]) -> list[str]:
    scores = (f"{point[key]:.1f}" for key in ("rougeL", "rougeL_without_fillers") if key in point)
    return [f"{point['answered']:.0f}%", f"{point['min_confidence']:.3f}", *scores]


def print_scores(systems: dict[str, Report], keys: Iterable[str], examples: int) -> None:
    _print_rows([counted(examples, "example"), *systems], score_rows(systems, keys))


def print_changes(changes: Iterable[Change]) -> None:
    header = "", "replies", "ROUGE-L", "95% interval of the change", "came first", "verdict"
    rows = (
        [
            change.name,
            f"{change.examples:,}",
            "{:.1f} to {:.1f}".format(*change.rouge),
            str([round(end, 1) + 0.0 for end in change.interval]) if change.interval else "",
            "{:,} to {:,}".format(*change.matched),
            change.verdict,
        ]
        for change in changes
    )
    _print_rows(header, rows)


def print_bench(figures: dict[str, Any]) -> None:
    header = "work", "devices", "batch", "examples/s", "ms per batch", "compile s", "share of rate"
    rows = [
        [
            f"train {row['stage']}" if "stage" in row else "decode",
            str(row.get("devices", 1)),
            f"{row['batch_size']:,}",
            *(f"{row[key]:,.1f}" for key in ("examples_per_s", "ms", "compile_s")),
            f"{row['share']:.0%}" if "share" in row else "",
        ]
        for row in (*figures["training"], *figures["decoding_by_size"])
    ]
    _print_rows(header, rows)
    steps = figures["training"][-1]["sequential_steps"]
    out.print(_BENCH_FOOTER.format(**figures, steps=steps), soft_wrap=True)


def print_focuses(findings: dict[str, Any]) -> None:
    for focus in findings["focuses"]:
        words = ", ".join(focus["words"])
        out.print(f"{focus['name']} ({focus['share']:.0%}): {words}", soft_wrap=True)
        for reply in focus["replies"]:
            ellipsis = "..." if len(reply) > _MAX_REPLY_CHARACTERS else ""
            out.print(f"  {reply[:_MAX_REPLY_CHARACTERS]}{ellipsis}", soft_wrap=True)
    if findings["nmi"] is not None:
        out.print(f"agreement with the validation split's labels (NMI): {findings['nmi']:.2f}")


def print_candidates(candidates: Sequence[Candidate], first: int = 1) -> None:
    for rank, candidate in enumerate(candidates, start=first):
        focus = f"[{candidate.focus} {candidate.probability:.0%}] " if candidate.focus else ""
        words = f"[{', '.join(candidate.focus_words)}] " if candidate.focus_words else ""
        confidence = f"  (confidence {candidate.confidence:.2f})"
        out.print(f"  {rank}. {focus}{words}{candidate.text}{confidence}", soft_wrap=True)


# Each row of `data inspect` has a label, and a format for its cells.
_ROWS = {
    "records": ("records", ","),
    "records_without_example": ("skipped: records without an example", ","),
    "blank_texts": ("skipped: blank texts", ","),
    "examples": ("examples", ","),
    "pairs": ("pairs", ","),
    "unlabelled": ("examples without a label", ","),
    "turns_cut": ("inputs over data.max_turns={max_turns}", ".1%"),
    "sources_cut": ("inputs over data.max_source_length={max_source_length}", ".1%"),
    "source_tokens_cut": ("  input tokens cut", ".1%"),
    "targets_cut": ("replies over data.max_target_length={max_target_length}", ".1%"),
    "target_tokens_cut": ("  reply tokens cut", ".1%"),
}


def print_findings(findings: Findings) -> None:
    splits = findings["splits"].values()
    rows = []
    for key, (label, spec) in _ROWS.items():
        if any(cells := [format(split[key], spec) if key in split else "" for split in splits]):
            rows.append([label.format(**findings), *cells])
    for key, label in (("source_lengths", "input"), ("target_lengths", "reply")):
        for at in map(str, PERCENTILES):
            if any(cells := [f"{split[key][at]:,}" if key in split else "" for split in splits]):
                rows.append([f"{label} tokens, percentile {at}", *cells])
    for key, label in (("speakers", "turns of"), ("focuses", "focus")):
        names = list(dict.fromkeys(name for split in splits for name in split.get(key, ())))
        for name in names[:_MAX_NAMES]:
            rows.append([f"{label} {name}", *(f"{split[key].get(name, 0):,}" for split in splits)])
        if names[_MAX_NAMES:]:
            rows.append([f"and {len(names) - _MAX_NAMES:,} more {key}"])
    _print_rows(["", *findings["splits"]], rows)
    if "notice" in findings:
        out.print(findings["notice"], soft_wrap=True)
        return

    if findings["lead"]:
        out.print(f"lead: {findings['lead']}")
    out.print(f"vocabulary: {findings['vocabulary']:,} tokens")
    for splits_named, count in findings["duplicates"].items():
        later, earlier = splits_named.split("_in_")
        out.print(f"{later} has {counted(count, 'input')} that {earlier} has too")
    for example in findings["examples"]:
        out.print(f"\n{example['id']}" + (f" [{example['focus']}]" if example["focus"] else ""))
        out.print(f"  input: {' '.join(example['source'])}", soft_wrap=True)
        out.print(f"  reply: {' '.join(example['target'])}", soft_wrap=True)
