"""Shows and records a run's metrics: the progress bar, metrics.jsonl and TensorBoard events."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TextIO

from rich import progress as bars
from tensorboardX import SummaryWriter, summary

from focusjax.core import hosts
from focusjax.core.config import Config
from focusjax.core.console import console
from focusjax.core.files import PRIVATE_FOLDER, make_private, write_private
from focusjax.core.settings import flatten
from focusjax.runs.folder import EVENTS, METRICS, logged

_OFF_SCREEN = ("gradient_norm", "learning_rate", "kl_penalty", "bound", "temperature")


class Monitor:
    def __init__(self, lines: TextIO, events: SummaryWriter, bar: bars.Progress) -> None:
        self._lines = lines
        self.events = events
        self._bar = bar
        self._task = bar.add_task("", figures="")
        self._stage = ""

    def begin_stage(self, name: str, done: int, total: int) -> None:
        self._stage = name
        self._bar.reset(self._task, description=name, completed=done, total=total, figures="")

    def advance(self) -> None:
        self._bar.advance(self._task)

    def record(self, step: int, split: str, figures: dict[str, float]) -> None:
        # JSON has no NaN, so a value that is not finite is written as null.
        finite = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        line = {"step": step, "stage": self._stage, "split": split, **finite}
        print(json.dumps(line), file=self._lines, flush=True)
        for name, value in figures.items():
            self.events.add_scalar(f"{split}/{name}", value, step)

        hidden = _OFF_SCREEN if split == "train" else ("kl_penalty",)
        text = "  ".join(f"{k} {value:.4g}" for k, value in figures.items() if k not in hidden)
        if split == "train" and console.is_terminal:
            self._bar.update(self._task, figures=text)
        else:
            console.print(f"{self._stage} step {step} {split}: {text}")


class _TwoLineBar(bars.Progress):
    """A progress bar with the metrics on a second line, where they have room."""

    def get_renderables(self) -> Iterator[bars.RenderableType]:
        yield from super().get_renderables()
        yield from (task.fields["figures"] for task in self.tasks)


def _show_hyperparameters(events: SummaryWriter, config: Config) -> None:
    """The writer's own method would put them in a folder of their own, as another run."""
    settings = {k: v for k, v in flatten(config.model_dump()).items() if v is not None}
    metrics = dict.fromkeys(["valid/bound", "valid/rougeL", "train/examples_per_s"], 0)
    for part in summary.hparams(settings, metrics):
        events._get_file_writer().add_summary(part)


@contextmanager
def open_monitor(folder: Path, step: int, config: Config) -> Iterator[Monitor]:
    """Continues the logs from `step`. What a killed run wrote past it is dropped."""
    path = folder / METRICS if hosts.is_first() else Path(os.devnull)
    events_folder = folder / EVENTS
    if hosts.is_first():
        events_folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
        kept = (json.dumps(line) + "\n" for line in logged(folder) if line["step"] <= step)
        write_private(path, "".join(kept).encode())
    earlier_events = set(events_folder.glob("*"))
    columns = ("{task.description}", bars.BarColumn(), bars.MofNCompleteColumn())
    with (
        path.open("a", encoding="utf-8") as lines,
        closing(
            SummaryWriter(str(events_folder), purge_step=step + 1, write_to_disk=hosts.is_first())
        ) as events,
        _TwoLineBar(
            *columns,
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=2,
        ) as bar,
    ):
        make_private(*set(events_folder.glob("events.*")) - earlier_events)
        _show_hyperparameters(events, config)
        yield Monitor(lines, events, bar)
