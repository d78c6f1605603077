"""Results for people to read, on standard output."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from focusjax.core.candidates import Candidate
from focusjax.core.console import counted
from focusjax.evaluation.floors import Report
from focusjax.evaluation.score_names import LABELS, format_score
from focusjax.tokens.inspection import PERCENTILES, Findings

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
        _print_by_confidence(report.get("by_confidence", []))
        out.print(f"signature: {report['signature']}", soft_wrap=True)


def _print_by_confidence(rows: Sequence[dict[str, float]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, title="If only the most confident turns were answered")
    for name in ("answered", "lowest confidence", "ROUGE-L", "without short fillers"):
        table.add_column(name, justify="right")
    for row in rows:
        scores = (f"{row[key]:.1f}" for key in ("rougeL", "rougeL_without_fillers") if key in row)
        table.add_row(f"{row['answered']:.0f}%", f"{row['min_confidence']:.3f}", *scores)
    if rows:
        out.print(table)


def print_scores(systems: dict[str, Report], keys: Sequence[str], examples: int) -> None:
    table = Table(counted(examples, "example"), box=box.SIMPLE_HEAD)
    for name in systems:
        table.add_column(name, justify="right")
    for key in keys:
        cells = [format_score(key, own[key]) if key in own else "" for own in systems.values()]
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


def print_candidates(candidates: Sequence[Candidate], first: int = 1) -> None:
    for rank, candidate in enumerate(candidates, start=first):
        focus = f"[{candidate.focus} {candidate.probability:.0%}] " if candidate.focus else ""
        words = f"[{', '.join(candidate.focus_words)}] " if candidate.focus_words else ""
        sure = f"  (confidence {candidate.confidence:.2f})"
        out.print(f"  {rank}. {focus}{words}{candidate.text}{sure}", soft_wrap=True)


_NAMES_SHOWN = 20


def _count(value: int) -> str:
    return f"{value:,}"


def _share(value: float) -> str:
    return f"{value:.1%}"


_ROWS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "records": ("records", _count),
    "records_without_example": ("skipped: records without an example", _count),
    "blank_texts": ("skipped: blank texts", _count),
    "examples": ("examples", _count),
    "pairs": ("pairs", _count),
    "unlabelled": ("examples without a label", _count),
    "turns_cut": ("inputs over data.max_turns={max_turns}", _share),
    "sources_cut": ("inputs over data.max_source_length={max_source_length}", _share),
    "source_tokens_cut": ("  input tokens cut", _share),
    "targets_cut": ("replies over data.max_target_length={max_target_length}", _share),
    "target_tokens_cut": ("  reply tokens cut", _share),
}


def print_findings(findings: Findings) -> None:
    splits = findings["splits"].values()
    table = Table("", box=box.SIMPLE_HEAD)
    for name in findings["splits"]:
        table.add_column(name, justify="right", no_wrap=True)
    for key, (label, show) in _ROWS.items():
        if any(cells := [show(own[key]) if key in own else "" for own in splits]):
            table.add_row(label.format(**findings), *cells)
    for key, label in (("source_lengths", "input"), ("target_lengths", "reply")):
        for at in map(str, PERCENTILES):
            if any(cells := [_count(own[key][at]) if key in own else "" for own in splits]):
                table.add_row(f"{label} tokens, percentile {at}", *cells)
    for key, label in (("speakers", "turns of"), ("focuses", "focus")):
        names = list(dict.fromkeys(name for own in splits for name in own.get(key, ())))
        for name in names[:_NAMES_SHOWN]:
            table.add_row(f"{label} {name}", *(_count(own[key].get(name, 0)) for own in splits))
        if names[_NAMES_SHOWN:]:
            table.add_row(f"and {len(names) - _NAMES_SHOWN:,} more {key}")
    out.print(table)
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
