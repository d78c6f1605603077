"""A cell is one system with one seed, on the corpus that all cells share."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import regex
from filelock import FileLock

from focusjax.apps.grid.plan import Grid, System
from focusjax.apps.torch_baselines.config import Tuning, tuning_of
from focusjax.core.candidates import write_predictions
from focusjax.core.config import Config, Reading, ReadingConfig
from focusjax.core.devices import describe_devices
from focusjax.core.errors import InputError
from focusjax.core.files import PRIVATE_FOLDER, write_whole
from focusjax.core.settings import Overrides, checked, flatten
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.folders import SPLITS
from focusjax.corpus.splits import Corpus, load_corpus
from focusjax.evaluation.floors import floor_candidates, floor_examples, signature
from focusjax.evaluation.focus_use import tally_focus_use
from focusjax.evaluation.overlaps import Overlap, find_overlap
from focusjax.evaluation.retrieval import retrieve
from focusjax.evaluation.score_names import FOCUS_USE_KEYS
from focusjax.evaluation.scores import Candidates, Tallies
from focusjax.inference.responder import Request, Responder
from focusjax.runs.folder import PREDICTIONS
from focusjax.runs.migrations import PRESETS_OF_GRIDS, former_preset_values
from focusjax.runs.presets import load_config
from focusjax.runs.run import Run
from focusjax.training.command import Command
from focusjax.training.launch import train


@dataclass(frozen=True)
class Task:
    """The corpus and the split that all cells are scored on."""

    corpus: Corpus
    lead: str | None
    split: str
    examples: list[Example]
    work: Path  # It holds the runs and predictions, which quote the corpus.

    @classmethod
    def read(cls, data: Path, split: str, config: Reading, work: Path) -> Self:
        corpus = load_corpus(data, 0, config)
        lead = find_lead(corpus.split("train"), config.lead)
        return cls(corpus, lead, split, list(split_examples(corpus, split, lead)), work)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all the data that a score depends on, including the scored split's inputs."""
        return self.corpus.fingerprint(SPLITS) + signature(self.examples)

    @cached_property
    def data(self) -> Path:
        """The folder with the splits as files. Each seed would split a single file differently."""
        folder = self.work / f"data-{self.corpus.fingerprint(SPLITS)[:8]}"
        with FileLock(self.work / "data.lock"):
            self.corpus.write(folder)
        return folder

    @cached_property
    def overlap(self) -> Overlap:
        return find_overlap(self.corpus, self.split, self.examples)

    def make_work_folder(self) -> None:
        self.work.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)

    @cached_property
    def floors(self) -> dict[str, Candidates]:
        return dict(floor_candidates(floor_examples(self.corpus, self.lead, True), self.examples))


_RAW = "decode.raw"  # The papers score their samples unfiltered.
_PAPER_SETTINGS = {_RAW: True, "data.blanks": False}
_DEVICE = "device.txt"
_RESOLVED = "resolved.json"
_FOCUS_USE = "focus_use.json"


def slug(name: str) -> str:
    return "_".join(regex.findall(r"\w+", name.lower()))


@dataclass(frozen=True)
class Cell:
    task: Task
    name: str
    seed: int
    system: System
    settings: dict[str, Any]
    wanted: set[str]  # The grid shows these scores of it.
    origin: "Cell | None"  # Training starts from this cell's weights.

    @cached_property
    def config(self) -> Config | Tuning | Reading:
        if self.system.preset:
            return load_config(self.system.preset, self.settings | {"seed": self.seed})
        if self.system.pretrained:
            return tuning_of(self.settings | {"seed": self.seed})
        return checked(ReadingConfig, self.settings).data

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What the hash covers. Defaults are left out, so that a new key reruns no cell."""
        kind = self.system.model_dump(
            include={"pretrained", "retrieval", "floor"}, exclude_defaults=True
        )
        model = {"model.name": self.config.model.name} if isinstance(self.config, Config) else {}
        origin = {"after": self.origin.hash} if self.origin else {}
        settings = flatten(self.config.model_dump(exclude_defaults=True))
        for key, default in _PAPER_SETTINGS.items() if isinstance(self.config, Config) else ():
            if settings.pop(key, None) != default:  # A grid's own defaults are the other way round.
                settings[key] = not default
        if isinstance(self.config, Config) and self.config.model.precision == "float32":
            settings.pop("model.precision", None)  # It is the default of every model in a grid.
        return kind | model | origin | settings

    @cached_property
    def resolved(self) -> dict[str, Any]:
        """Every setting that the cell would run with today, including the defaults."""
        if not self.system.preset:
            return self.configured
        command = Command.read(self.system.preset, self.settings | {"seed": self.seed})
        decay_steps = command.scheduled().optimizer.decay_steps
        return self.configured | {"optimizer.decay_steps": decay_steps}

    @property
    def configured(self) -> dict[str, Any]:
        """The config by dotted key, before a schedule is stretched to the run's length."""
        section = "data." if isinstance(self.config, Reading) else ""
        return flatten(self.config.model_dump(mode="json"), section)

    def resolved_when_run(self) -> dict[str, Any] | None:
        path = self.folder / _RESOLVED
        return json.loads(path.read_bytes()) if path.exists() else None

    @cached_property
    def hash(self) -> str:
        described = json.dumps([self.identity, self.task.fingerprint], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    @property
    def label(self) -> str:
        return f"{slug(self.name)}-{self.seed}"

    @property
    def folder(self) -> Path:
        return self.task.work / f"{self.label}-{self.hash[:8]}"

    def predict(self) -> None:
        """Makes whatever the folder lacks. The device's file is written last, to mark it done."""
        if not (self.folder / _DEVICE).exists():
            device = self._predict()
            write_whole(self.folder / _RESOLVED, json.dumps(self.resolved).encode())
            write_whole(self.folder / _DEVICE, device.encode())
        if self.wanted & {*FOCUS_USE_KEYS} and not (self.folder / _FOCUS_USE).exists():
            tallies = tally_focus_use(self.responder().explain(map(Request, self.task.examples)))
            lists = {key: counts.tolist() for key, counts in tallies.items()}
            write_whole(self.folder / _FOCUS_USE, json.dumps(lists).encode())

    def device(self) -> str:
        return (self.folder / _DEVICE).read_text()

    def focus_use(self) -> Tallies:
        path = self.folder / _FOCUS_USE
        lists = json.loads(path.read_bytes()) if path.exists() else {}
        return {key: np.array(counts) for key, counts in lists.items()}

    def responder(self) -> Responder:
        assert isinstance(self.config, Config)
        run = Run.open(self.folder, self.config.model_name)
        return Responder(run.for_decoding({_RAW: self.settings[_RAW]}))

    def _predict(self) -> str:
        """Writes the predictions, and returns a description of the device."""
        task = self.task
        config = self.config
        if isinstance(config, Tuning):
            from focusjax.apps.torch_baselines.finetune import finetune

            return finetune(str(self.system.pretrained), config, task.data, self.folder, task.split)
        if isinstance(config, Config):
            self.train()
            self._write(self.responder().respond(map(Request, task.examples)))
            return describe_devices()
        if self.system.floor:
            self._write(task.floors[self.system.floor])
        else:
            train_examples = split_examples(task.corpus, "train", task.lead)
            self._write(retrieve(train_examples, task.examples, config))
        return "CPU"

    def train(self) -> None:
        start = {"train.start_from": self.origin.folder.resolve()} if self.origin else {}
        settings = self.settings | start | {"seed": self.seed}
        train(str(self.system.preset), self.task.data, self.folder, settings)

    def _write(self, candidates: Candidates) -> None:
        ids = (example.id for example in self.task.examples)
        write_predictions(self.folder / PREDICTIONS, ids, candidates)


@contextmanager
def _naming_in_errors(system: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{system}: {error}") from None


def _defaults(preset: str) -> dict[str, Any]:
    """Returns the values that keep a table's meaning when the presets change."""
    command = Command.read(preset, None)
    former = former_preset_values(flatten(command.config.model_dump()), command.named)
    return former | PRESETS_OF_GRIDS.get(preset, {}) | _PAPER_SETTINGS


def cells_of(grid: Grid, task: Task, overrides: Overrides) -> list[Cell]:
    """Returns the cells in the order of their seeds, having checked all of their settings."""
    cells: dict[tuple[str, int], Cell] = {}
    for name, system in grid.systems.items():
        settings = flatten(system.settings)
        if system.preset:
            with _naming_in_errors(name):
                settings = (
                    _defaults(system.preset) | flatten(grid.settings) | settings | dict(overrides)
                )
        settings["data.lead"] = task.lead
        for seed in system.seeds:
            origin = cells[system.after, seed] if system.after else None
            cell = Cell(task, name, seed, system, settings, grid.scores_of(name), origin)
            with _naming_in_errors(name):
                cell.config  # noqa: B018
            if clashes := [c.name for c in cells.values() if c.label == cell.label]:
                raise InputError(f"{name} and {clashes[0]} would share a file; rename one")
            cells[name, seed] = cell
    return sorted(cells.values(), key=lambda cell: cell.seed)
