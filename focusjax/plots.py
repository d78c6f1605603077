"""Figures as SVG. Their text stays text, so the viewer's own fonts show Chinese."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from focusjax.data.tokenizer import SPACE
from focusjax.decoding.explanation import Explanation
from focusjax.evaluation.intervals import Estimate

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "focusjax",  # the same figure gives the same file
    "text.parse_math": False,  # users' text may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_LONGEST_TITLE = 60  # characters

styled = matplotlib.rc_context(_STYLE)


def svg(figure: Figure) -> str:
    text = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # matplotlib only measures the text
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


@styled
def score_curves(axis: str, scores: Mapping[str, Mapping[str, Estimate | None]]) -> str:
    """A panel for each score, with 95% intervals."""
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
    """A row for each system and a panel for each reply, as in the CVAE paper's Figs. 2 and 3."""
    first = next(iter(systems.values()))
    width = max(3.5, 0.18 * len(first[0].source))
    figure = Figure((width * len(first), 2.4 * len(systems)), layout="constrained")
    grid = figure.subplots(len(systems), len(first), sharey=True, squeeze=False)
    for row, (name, replies) in zip(grid, systems.items(), strict=True):
        row[0].set_ylabel(name)
        for panel, reply in zip(row, replies, strict=False):
            places = np.arange(len(reply.source))
            if reply.focus is not None:
                panel.bar(places - 0.2, reply.focus, 0.4, label="focus")
            panel.bar(places + 0.2, reply.coverage, 0.4, label="mean attention")
            panel.set_xticks(places, [p.removeprefix(SPACE) for p in reply.source], rotation=90)
            panel.set_title(reply.candidate.text[:_LONGEST_TITLE], fontsize=9)
    grid[0, 0].legend(frameon=False)
    return svg(figure)
