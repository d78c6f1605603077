"""Gathers what the report shows, and fills in its template."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from focusjax.apps import plots
from focusjax.apps.report import answers, failures, heat_maps
from focusjax.apps.report.failures import Case
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.files import write_whole
from focusjax.core.seals import is_replaceable, sealed
from focusjax.core.settings import Overrides, flatten
from focusjax.core.streams import sample
from focusjax.corpus.choices import read_outcomes
from focusjax.corpus.examples import Example
from focusjax.corpus.outcomes import Usage
from focusjax.corpus.words import language_of
from focusjax.evaluation.assisting import sample_conversations
from focusjax.evaluation.evaluate import Evaluation
from focusjax.evaluation.floors import Report, floor_candidates
from focusjax.evaluation.focus_use import gains_from_true_focus, tally_focus_use
from focusjax.evaluation.intervals import Bootstrap, Estimate, by_conversation
from focusjax.evaluation.metrics import reliability, rouge_l
from focusjax.evaluation.score_names import LABELS, LOWER_IS_BETTER, NEITHER_IS_BETTER, format_score
from focusjax.evaluation.scores import total_scores
from focusjax.inference.explanations import Explanation, Wording
from focusjax.inference.responder import Request
from focusjax.runs.folder import logged
from focusjax.runs.migrations import UNSEALED_REPORT
from focusjax.runs.run import Run
from focusjax.training.status import RunStatus

_SAMPLES = 8
_TURNS_SHOWN = 6
_MAX_PROBED = 300  # The use of the focus is measured on this many examples.
_NOT_CURVES = "step", "stage", "split", "kl_penalty", "temperature"


class ScoreRow(NamedTuple):
    label: str
    better: str  # This is an arrow, or empty.
    cells: list[tuple[str, bool]]  # A cell's flag marks a floor that beats the run.


def write_report(
    folder: Path,
    out: Path,
    data: Path | None,
    split: str,
    overrides: Overrides,
    choices: Path | None = None,
) -> None:
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"--out {out}: name a file that ends in .html")
    _check_replaceable(out)
    if choices and not choices.is_file():
        raise InputError(f"--choices {choices}: name the file that --record wrote")
    evaluation = Evaluation(folder, data, split, overrides)
    console.print(f"predicting {counted(len(evaluation.examples), f'{split} example')}")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("focusjax.apps.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        name=folder.resolve().name,
        split=split,
        overrides=flatten(overrides),
        page=Page(evaluation, Run.open(folder, overrides)),
        usage=choices and Usage.of(read_outcomes(choices)),
    )
    _check_replaceable(out)
    write_whole(out, sealed(out, f"{page}\n".encode()))
    console.print(f"wrote {out}")


def _check_replaceable(out: Path) -> None:
    if not is_replaceable(out, *UNSEALED_REPORT):
        raise InputError(
            f"{out} exists, and is no report or was edited; delete it, or choose another --out"
        )


class Page:
    def __init__(self, evaluation: Evaluation, trained: Run) -> None:
        self.evaluation = evaluation
        self.settings = flatten(trained.config.model_dump())
        self._run = evaluation.run
        self._responder = evaluation.responder
        self._status = RunStatus.of(trained)
        self._lines = logged(trained.folder)
        examples = evaluation.examples
        known = self._responder.focuses
        probed = min(_MAX_PROBED, self._responder.capacity.sample_size)
        self._probed = sample_conversations(examples, probed)
        self._explained = self._responder.explain(map(Request, sample(examples, _SAMPLES, seed=0)))
        self.scores: Report = evaluation.report()
        self.scores |= evaluation.likelihood_scores() | self._word_focus_scores()

        labels = failures.given_labels(examples, known)
        is_scored = "focus_accuracy_at_1" in self.scores
        self.is_model_labelled = bool(known and self._run.codec.labeller and not is_scored)
        if self.is_model_labelled:
            labels = failures.model_labels(examples, self._run)
        self._cases = failures.cases_of(examples, evaluation.candidates, labels, evaluation.ranked)
        self._ranked = [case for case in self._cases if case.label and known]
        self.focuses = failures.by_focus(self._cases)
        self.worst = failures.worst(self._cases)
        self.samples = sample(self._cases, _SAMPLES, seed=0)
        self.language = language_of(" ".join(e.replies[0] for e in self._probed))
        self.has_ranker = bool(self._ranked)

    def answers(self) -> dict[str, list[str]]:
        config = self._run.config
        known = self._responder.focuses
        conversations = len({example.conversation_id for example in self.evaluation.examples})
        return {
            "Did training go well?": answers.training(self._status, self._lines, config),
            "Which checkpoint is this?": answers.checkpoint(self._status, config),
            "Does it beat the floors?": answers.floors(
                self.scores, self._margin_over_floors(), conversations
            ),
            "Is the focus used?": self._focus_use(),
            "Where does it fail?": answers.failures(self._cases, self.focuses, known),
        }

    def _margin_over_floors(self) -> tuple[str, Estimate] | None:
        if not (floors := self.scores["floors"]):
            return None
        name = max(floors, key=lambda floor: floors[floor]["rougeL"])
        examples = self.evaluation.examples
        candidates = floor_candidates(self.evaluation.train_sample, examples)[name]
        gaps = [
            (case.first_rouge - rouge_l(replies[0].text, case.example.replies), 1)
            for case, replies in zip(self._cases, candidates, strict=True)
        ]
        counts = by_conversation(examples, np.array(gaps))
        return name, Bootstrap(len(counts)).estimate("rougeL", counts)

    def _word_focus_scores(self) -> Report:
        if not any(reply.focus is not None for replies in self._explained for reply in replies):
            return {}
        explained = self._responder.explain(map(Request, self._probed))
        has_focus = any(reply.focus is not None for replies in explained for reply in replies)
        return total_scores(tally_focus_use(explained)) if has_focus else {}

    def _focus_use(self) -> list[str]:
        sentences = []
        known = self._responder.focuses
        if self._ranked:
            labels = {c.example.id: str(c.label) for c in self._ranked if c.label in known}
            probed = [e for e in self._probed if e.id in labels and known[1:]]
            inputs = self._responder, probed, [labels[e.id] for e in probed]
            gains = gains_from_true_focus(*inputs) if probed else np.zeros(0)
            sentences += answers.labelled_focus(gains, self._ranked)
        elif known:
            sentences.append("This data has no labels, so the focuses cannot be checked on it.")
        if "focus_spread" in self.scores:
            sentences += answers.word_focus(self.scores, self._status.used.best_figures)
        return sentences or ["This checkpoint has no focus."]

    def curves(self) -> list[str]:
        lines = self._lines
        names = dict.fromkeys(name for line in lines for name in line if name not in _NOT_CURVES)
        validated = {name for line in lines if line["split"] == "valid" for name in line}
        in_order = sorted(names, key=lambda name: (name != "bound", name not in validated))
        return [plots.learning_curve(lines, name, self._status.used.step) for name in in_order]

    def score_rows(self) -> list[ScoreRow]:
        rows = []
        for key, label in LABELS.items():
            if (value := self.scores.get(key)) is None:
                continue
            sign = -1 if key in LOWER_IS_BETTER else 1
            if key in NEITHER_IS_BETTER:
                sign = 0
            cells = [
                (format_score(key, system[key]), sign * round(system[key] - value, 1) > 0)
                if key in system
                else ("", False)
                for system in (self.scores, *self.scores["floors"].values())
            ]
            rows.append(ScoreRow(label, {1: "↑", 0: "", -1: "↓"}[sign], cells))
        return rows

    def ranker(self) -> dict[str, Any]:
        labelled = self._ranked
        names = self._responder.focuses
        is_correct = [case.guess == case.label for case in labelled]
        bins = reliability([case.probability for case in labelled], is_correct)
        return {
            "confusion": heat_maps.confusion(names, labelled),
            "calibration": plots.calibration(bins),
            "transitions": [m for m in heat_maps.transitions(names, self._cases) if m.values.any()],
        }

    def history(self, example: Example) -> tuple[int, list[tuple[str, str, bool]]]:
        """Returns the number of hidden turns, and the rest with whether each was read whole."""
        codec = self._run.codec
        turns = example.recent(self._run.config.data.max_turns)
        source = codec.source(example)
        cut = Wording.of(codec, source.ids, source).lacking([turn.text for turn in turns])
        first = max(len(turns) - _TURNS_SHOWN, *cut, 0)
        shown = [(t.speaker, t.text, n not in cut) for n, t in enumerate(turns) if n >= first]
        return example.position - len(shown), shown

    @cached_property
    def inspected(self) -> tuple[Case, Sequence[Explanation]] | None:
        """The sample whose attention is shown, which is the one with the most turns."""
        answered = [pair for pair in zip(self.samples, self._explained, strict=True) if pair[1]]
        return max(answered, key=lambda pair: pair[0].example.position, default=None)

    def attention(self, example: Example, replies: Sequence[Explanation]) -> dict[str, Any]:
        levels = reversed(self._responder.levels(example).items())
        return {
            "levels": [heat_maps.level(name, level, replies[0].source) for name, level in levels],
            "coverage": heat_maps.coverage(replies),
        }
