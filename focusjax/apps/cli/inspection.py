"""What `focusjax data inspect` found, for people to read."""

from collections.abc import Callable
from typing import Any

from rich import box
from rich.table import Table

from focusjax.apps.cli.output import out
from focusjax.core.console import counted
from focusjax.tokens.inspection import PERCENTILES, Findings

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
