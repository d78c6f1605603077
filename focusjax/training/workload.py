"""The work that is timed: a preset's model on random batches of fixed lengths."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Self

import jax
import numpy as np

from focusjax.core.config import Config
from focusjax.core.devices import replicate
from focusjax.core.errors import InputError
from focusjax.inference.decoding import Plan, search
from focusjax.models import MODELS
from focusjax.models.base import Params, Sizes, Stage, Tree
from focusjax.runs.presets import overridden
from focusjax.search.rules import Rules
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import BLOCK, END, FIRST_SPEAKER
from focusjax.training.programs import Programs

# Starts one more unit of work and returns its result, without waiting for it.
Task = Callable[[], Tree]

REPLIES = 3
DISTINCT_BATCHES = 8
_FOCUSES = 7  # as in the FRG paper's court hearings
_SPEAKERS = 2
_TURN_LENGTH = 13


@dataclass(frozen=True)
class Workload:
    config: Config
    source_length: int
    target_length: int  # with the end token

    @classmethod
    def of(cls, config: Config) -> Self:
        """The mean lengths of the FRG paper's hearings, or those of short posts."""
        return cls(config, 107, 14) if config.model.marks_turns else cls(config, 16, 16)

    @cached_property
    def sizes(self) -> Sizes:
        data = self.config.data
        first_piece = FIRST_SPEAKER + _SPEAKERS * self.config.model.marks_turns
        if data.vocab_size <= first_piece:
            raise InputError(f"raise data.vocab_size: control tokens take {first_piece} ids")
        return Sizes(data.vocab_size, first_piece, _FOCUSES, data.max_turns)

    @cached_property
    def stages(self) -> list[Stage]:
        return MODELS[self.config.model.name].stages(self.config.model, self.sizes)

    @property
    def rules(self) -> Rules:
        """Every reply has the target's length, so that the time does not depend on the weights."""
        decode, length = self.config.decode, self.target_length - 1
        return Rules(length, length, decode.length_penalty, decode.block_ngrams, decode.ban_unknown)

    def batches(self, rows: int) -> list[Batch]:
        return [self._batch(rows, np.random.default_rng(n)) for n in range(DISTINCT_BATCHES)]

    def _batch(self, rows: int, random: np.random.Generator) -> Batch:
        words = self.sizes.first_piece, self.sizes.vocabulary
        source = random.integers(*words, (rows, self.source_length), np.int32)
        target = random.integers(*words, (rows, self.target_length), np.int32)
        target[:, -1] = END
        if self.config.model.marks_turns:
            ends = np.arange(self.source_length - 2, 0, -_TURN_LENGTH)[: self.sizes.max_turns]
            source[:, ends] = FIRST_SPEAKER + np.arange(len(ends)) % _SPEAKERS
            source[:, ends[::_SPEAKERS] + 1] = BLOCK
        return Batch._make((source, target, random.integers(_FOCUSES, size=rows, dtype=np.int32)))

    def params(self, stage: Stage) -> Params:
        return Programs(self.config, stage).begin(jax.random.key(0), {}).params

    def with_batch_size(self, rows: int) -> Self:
        sizes = {"train.batch_size": rows, "decode.batch_size": rows}
        return replace(self, config=overridden(self.config, sizes))

    def training(self, stage: Stage, devices: int) -> Task:
        """One update a call, by the program that `train` runs."""
        programs, key = Programs(self.config, stage, devices), jax.random.key(0)
        state, steps = replicate(programs.begin(key, {}), devices), count()
        batches = self.batches(self.config.train.batch_size)
        if self.config.train.micro_batch_size == "auto":
            programs.fit_in_memory(state, batches[0])

        def update() -> Tree:
            nonlocal state
            step = next(steps)
            state, _ = programs.update(state, batches[step % len(batches)], key, np.int32(step))
            return state

        return update

    def decoding(self) -> Task:
        """One batch of inputs a call, searched as `generate` does for three replies."""
        stage, decode, key = self.stages[-1], self.config.decode, jax.random.key(0)
        params, source = self.params(stage), self.batches(decode.batch_size)[0].source
        settings = decode, self.rules, *Plan.of(stage.model, REPLIES)
        return lambda: search(stage.model, params, source, key, *settings)
