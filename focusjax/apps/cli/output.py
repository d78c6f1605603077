"""Results for people to read, on standard output."""

import json
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from focusjax.core.candidates import Candidate
from focusjax.core.console import counted
from focusjax.evaluation.report import Report
from focusjax.evaluation.score_names import LABELS

_LONGEST_SHOWN = 200  # characters
_BENCH_FOOTER = """\
examples: {source_length} tokens in and {target_length} out, of {vocab_size:,}
sequential steps of an update: {steps:,}
device: {device_kind}, with {device_memory_mb:,.0f} MB
matrix-product rate: {product_gflops:,.0f} GFLOP/s in {precision}
peak memory: {peak_memory_mb:,.0f} MB on the host, {peak_device_memory_mb:,.0f} MB on the device"""

out = Console(markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        print_scores({"system": report, **report["floors"]}, list(LABELS), report["examples"])
        out.print(report["signature"], soft_wrap=True)


def print_scores(systems: dict[str, Report], keys: Sequence[str], examples: int) -> None:
    table = Table(counted(examples, "example"), box=box.SIMPLE_HEAD)
    for name in systems:
        table.add_column(name, justify="right")
    for key in keys:
        cells = [f"{own[key]:z.1f}" if key in own else "" for own in systems.values()]
        if any(cells):
            table.add_row(LABELS[key], *cells)
    out.print(table)


def print_bench(figures: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(figures)
        return
    table = Table("work", box=box.SIMPLE_HEAD)
    for name in ("devices", "batch", "examples/s", "ms a batch", "compile s", "share of rate"):
        table.add_column(name, justify="right")
    for row in (*figures["training"], *figures["decoding_by_size"]):
        table.add_row(
            f"train {row['stage']}" if "stage" in row else "decode",
            str(row.get("devices", 1)),
            f"{row['batch_size']:,}",
            *(f"{row[key]:,.1f}" for key in ("examples_per_s", "ms", "compile_s")),
            f"{row['share']:.0%}" if "share" in row else "",
        )
    out.print(table)
    steps = figures["training"][-1]["sequential_steps"]
    out.print(_BENCH_FOOTER.format(**figures, steps=steps), soft_wrap=True)


def print_focuses(findings: dict[str, Any]) -> None:
    for focus in findings["focuses"]:
        out.print(
            f"{focus['name']} ({focus['share']:.0%}): {', '.join(focus['words'])}", soft_wrap=True
        )
        for reply in focus["replies"]:
            out.print(
                f"  {reply[:_LONGEST_SHOWN]}{'...' * (len(reply) > _LONGEST_SHOWN)}", soft_wrap=True
            )
    if findings["nmi"] is not None:
        out.print(f"agreement with the labels of valid (NMI): {findings['nmi']:.2f}")


def print_candidates(candidates: Sequence[Candidate]) -> None:
    for rank, candidate in enumerate(candidates, start=1):
        focus = f"[{candidate.focus} {candidate.probability:.0%}] " if candidate.focus else ""
        out.print(f"  {rank}. {focus}{candidate.text}", soft_wrap=True)
