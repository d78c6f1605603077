"""Shows in TensorBoard how a run answers while it trains: replies, attention and ROUGE-L."""

import gc
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from focusjax.core.console import console
from focusjax.core.errors import InputError, TrainingError
from focusjax.corpus.examples import Example, examples_of
from focusjax.corpus.splits import load_corpus
from focusjax.evaluation.assisting import sample_conversations
from focusjax.evaluation.metrics import rouge_l
from focusjax.inference.responder import Request, Responder, Weights
from focusjax.runs.run import Run
from focusjax.training.monitor import Monitor

_MOST_TIME = 0.04  # Previews may take this share of the time that training has taken.
_SHARE_OF_A_SAMPLE = 0.1  # A preview answers so much of what suits its engine for an estimate.
_SHOWN = 4
_LAST_TOKENS = 128  # A picture shows so many of the input's tokens.
_PIXELS = 6  # Each weight is a square with this side.
# A stage's first preview compiles, and is expected to take this many seconds.
_FIRST_SECONDS, _FIRST_SECONDS_WITH_A_BACKBONE = 6.0, 30.0


@dataclass
class Previews:
    run: Run
    data: Path
    _start: float = field(default_factory=time.perf_counter)
    _spent: float = 0.0
    _last_seconds: dict[int, float] = field(default_factory=dict)  # The keys are stages.

    def show_if_due(self, monitor: Monitor, weights: Weights) -> None:
        """A preview changes nothing of the run, so it may go by the clock."""
        progress, variables = weights
        first = _FIRST_SECONDS_WITH_A_BACKBONE if len(variables) > 1 else _FIRST_SECONDS
        start = time.perf_counter()
        expected = self._last_seconds.get(progress.stage, first)
        if self._spent + expected > _MOST_TIME * (start - self._start):
            return
        try:
            self.show(monitor, progress.step, Responder(self.run.unrestricted(), weights=weights))
        except (InputError, TrainingError) as error:
            console.print(f"TensorBoard will show no replies: {error}")
            self._spent = float("inf")
        gc.collect()  # Only this frees the responder's caches, whose room training needs.
        self._last_seconds[progress.stage] = time.perf_counter() - start
        self._spent += self._last_seconds[progress.stage]

    def show(self, monitor: Monitor, step: int, responder: Responder) -> None:
        count = round(_SHARE_OF_A_SAMPLE * responder.capacity.sample_size)
        examples = self._examples[:count]
        answers = responder.respond(map(Request, examples))
        rouges = (
            rouge_l(replies[0].text, example.replies) if replies else 0.0
            for example, replies in zip(examples, answers, strict=True)
        )
        monitor.events.add_scalar("valid/rougeL", fmean(rouges), step)
        for number in range(0, len(examples), -(-len(examples) // _SHOWN)):
            lines = [*examples[number].shown_history().splitlines(), "---"]
            lines += [f"in the data: {examples[number].replies[0]}"]
            lines += [f"{reply.focus or 'suggested'}: {reply.text}" for reply in answers[number]]
            # TensorBoard reads text as Markdown, in which indented lines stay as they are.
            text = "".join(f"    {line}\n" for line in lines)
            monitor.events.add_text(f"replies/{number}", text, step)
        for first in responder.explain([Request(examples[0])])[0][:1]:
            attention = first.attention[:, -_LAST_TOKENS:]
            shade = 1 - attention / attention.max(initial=1e-9)
            picture = np.kron(shade, np.ones((_PIXELS, _PIXELS)))
            monitor.events.add_image("replies/0/attention", picture, step, dataformats="HW")

    @cached_property
    def _examples(self) -> list[Example]:
        config = self.run.config
        valid = load_corpus(self.data, config.seed, config.data).split("valid")
        return sample_conversations(examples_of(valid, config.data.lead), 100)
