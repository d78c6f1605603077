"""Figures as SVG. Their text stays text, so the viewer's own fonts show Chinese."""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from focusjax.evaluation.intervals import Estimate
from focusjax.inference.explanations import Explanation

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "focusjax",  # The same figure then gives the same file.
    "text.parse_math": False,  # Users' text may hold dollar signs.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_TITLE_CHARACTERS = 40

styled = matplotlib.rc_context(_STYLE)


def svg(figure: Figure) -> str:
    text = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The text is only measured.
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


@styled
def learning_curve(lines: Sequence[Mapping[str, Any]], name: str, used_step: int) -> str:
    """Plots one metric from the lines of metrics.jsonl, narrow enough for a phone."""
    figure = Figure((3.3, 2.4), layout="constrained")
    is_percent = name.endswith("accuracy")
    title = name.replace("_", " ") + (", %" if is_percent else "")
    panel = figure.add_subplot(title=title, xlabel="updates")
    stages = [(stage, list(group)) for stage, group in groupby(lines, itemgetter("stage"))]
    for number, (stage, stage_lines) in enumerate(stages):
        for split, style in (("train", "C0.-"), ("valid", "C1o")):
            points = [
                line
                for line in stage_lines
                if line["split"] == split and line.get(name) is not None
            ]
            values = [line[name] * (100 if is_percent else 1) for line in points]
            steps = [line["step"] for line in points]
            label = None if number else split
            panel.plot(steps, values, style, markersize=2 if split == "train" else 4, label=label)
        if stages[1:]:
            start = stages[number - 1][1][-1]["step"] if number else 0
            panel.axvline(start, color="grey", linestyle=":")
            top = panel.get_xaxis_transform()
            placement: Any = {"xycoords": top, "textcoords": "offset points", "va": "top"}
            panel.annotate(stage, (start, 1), (4, 0), color="dimgrey", **placement)
    panel.axvline(used_step, color="C2", linewidth=1, label="scored")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, borderpad=0)
    return svg(figure)


@styled
def calibration(counts: Float[np.ndarray, "3 bin"]) -> str:
    """Plots a reliability diagram from each bin's examples, summed probability and hits."""
    examples, probability, hits = counts[:, counts[0] > 0] * [[1], [100], [100]]
    figure = Figure((3.3, 3.2), layout="constrained")
    panel = figure.add_subplot(xlabel="probability of the first focus, %", ylabel="right, %")
    panel.plot([0, 100], [0, 100], ":", color="grey")
    panel.plot(probability / examples, hits / examples, "o-", clip_on=False)
    for count, *point in zip(examples, probability / examples, hits / examples, strict=True):
        panel.annotate(f"{count:.0f}", (point[0], point[1]), (4, -10), textcoords="offset points")
    return svg(figure)


@styled
def score_curves(axis: str, scores: Mapping[str, Mapping[str, Estimate | None]]) -> str:
    """Plots a panel for each score, with 95% intervals."""
    figure = Figure((4 * len(scores), 3), layout="constrained")
    for place, (name, points) in enumerate(scores.items(), start=1):
        panel = figure.add_subplot(1, len(scores), place, xlabel=axis, ylabel=name)
        known = {tick: estimate for tick, estimate in points.items() if estimate}
        panel.plot(list(known), [estimate.value for estimate in known.values()], "o-")
        lows, highs = np.reshape([estimate.interval for estimate in known.values()], (-1, 2)).T
        panel.fill_between(list(known), lows, highs, alpha=0.2)
    return svg(figure)


@styled
def focus_maps(systems: Mapping[str, Sequence[Explanation]]) -> str:
    """Plots a row for each system and a panel for each reply, as the CVAE's Figs. 2 and 3 do."""
    first = next(iter(systems.values()))
    width = max(3.5, 0.18 * len(first[0].source.words))
    figure = Figure((width * len(first), 2.4 * len(systems)), layout="constrained")
    grid = figure.subplots(len(systems), len(first), sharey=True, squeeze=False)
    for row, (name, replies) in zip(grid, systems.items(), strict=True):
        row[0].set_ylabel(name)
        for panel, reply in zip(row, replies, strict=False):
            source = reply.source
            places = np.arange(len(reply.source.words))
            if reply.focus is not None:
                panel.bar(places - 0.2, source.sum_by_word(reply.focus), 0.4, label="focus")
            attention = source.sum_by_word(reply.coverage)
            panel.bar(places + 0.2, attention, 0.4, label="mean attention", color="C1")
            panel.set_xticks(places, [word.text.strip() for word in source.words], rotation=90)
            title = textwrap.fill(
                reply.candidate.text, _TITLE_CHARACTERS, max_lines=2, placeholder="…"
            )
            panel.set_title(title, fontsize=9)
    grid[0, 0].legend(frameon=False)
    return svg(figure)
