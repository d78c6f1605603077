"""The training loop: stages, validation, early stopping, checkpoints, signals and resuming."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from focusjax.core import hosts
from focusjax.core.config import TrainConfig
from focusjax.core.console import console, counted
from focusjax.core.devices import release_free_memory, replicate
from focusjax.core.errors import TrainingError
from focusjax.core.streams import prefetch
from focusjax.inference.responder import Weights
from focusjax.models.base import COUNTED, Params, Stage, parameter_count
from focusjax.runs.checkpoints import Checkpoints, Progress
from focusjax.tokens.batches import Pairs
from focusjax.tokens.buckets import Batcher
from focusjax.tokens.codec import Codec
from focusjax.training import step as steps
from focusjax.training.monitor import Monitor
from focusjax.training.optimizers import learning_rate
from focusjax.training.previews import Previews
from focusjax.training.programs import Programs

_MIN_VALIDATION_INTERVAL = 50  # A tiny corpus would otherwise be validated after every update.
_VALID_BATCHES_PER_BUCKET = 200  # Fewer batches do not repay compiling another shape.
_PREFETCHED_BATCHES = 4
_MAX_SKIPPED = 10  # Training stops after this many non-finite updates in a row.


def stage_is_over(progress: Progress, config: TrainConfig) -> bool:
    out_of_patience = config.patience is not None and progress.stale >= config.patience
    return out_of_patience or progress.stage_step >= config.max_steps


def is_finished(progress: Progress, stages: list[Stage], config: TrainConfig) -> bool:
    return progress.stage == len(stages) - 1 and stage_is_over(progress, config)


@dataclass(frozen=True)
class Context:
    """What all stages of a run share."""

    codec: Codec
    checkpoints: Checkpoints
    monitor: Monitor
    signals: Sequence[int]  # These are the signals received so far.
    backbone: Params  # These are the frozen pretrained weights, if the model has any.
    previews: Previews

    def is_paused(self, progress: Progress) -> bool:
        """Whether to stop here. Hosts share signals only at log steps, where they sync anyway."""
        settings = self.codec.config.train
        if settings.stop_after is not None and progress.step >= settings.stop_after:
            return True
        checks_signals = jax.process_count() == 1 or progress.step % settings.log_every == 0
        return checks_signals and hosts.any_host(bool(self.signals))


def fit(
    context: Context,
    progress: Progress,
    stages: list[Stage],
    train: Pairs,
    valid: Pairs,
    inherited: Params,
) -> Progress:
    """Trains from `progress` until the last stage ends or the run is paused."""
    settings = context.codec.config.train
    while not (is_finished(progress, stages, settings) or context.is_paused(progress)):
        if stage_is_over(progress, settings):
            _, inherited = context.checkpoints.best()
            progress = Progress(step=progress.step, stage=progress.stage + 1)
        trainer = StageTrainer(context, stages[progress.stage], train, valid)
        progress = trainer.run(progress, inherited)
    return progress


def after_validation(progress: Progress, metrics: dict[str, float], scheduled: bool) -> Progress:
    """Updates the early-stopping state. An unscheduled validation uses up no patience."""
    if metrics["bound"] < progress.best_figures.get("bound", math.inf):  # A NaN is never the best.
        return replace(progress, best_step=progress.step, best_figures=metrics, stale=0)
    return replace(progress, stale=progress.stale + 1) if scheduled else progress


def _sum_totals(totals: list[steps.Totals]) -> steps.Totals:
    return reduce(partial(jax.tree.map, np.add), jax.device_get(totals))


class StageTrainer:
    def __init__(self, context: Context, stage: Stage, train: Pairs, valid: Pairs) -> None:
        self.context = context
        self.stage = stage
        self.pairs = train
        self.config = config = context.codec.config
        self.checkpoints = context.checkpoints
        self.monitor = context.monitor
        batcher = partial(
            Batcher,
            batch_size=config.train.batch_size,
            labelled_only=stage.labelled_only,
            host=jax.process_index(),
            hosts=jax.process_count(),
        )
        self.train = batcher(train, buckets=config.train.buckets)
        valid_buckets = 1 + len(valid) // (config.train.batch_size * _VALID_BATCHES_PER_BUCKET)
        valid_buckets = min(config.train.buckets, valid_buckets)
        self.valid = batcher(valid, buckets=valid_buckets, most_pairs=config.train.validation_size)
        epoch = max(len(self.train), _MIN_VALIDATION_INTERVAL)
        self.validate_every = config.train.validate_every or epoch
        self.programs = Programs(config, stage, backbone=context.backbone)

    def run(self, progress: Progress, inherited: Params) -> Progress:
        """Trains until the stage is over or the run is paused. Either ends with a checkpoint."""
        settings = self.config.train
        seed = self.config.seed
        stage_key = jax.random.fold_in(jax.random.key(seed), progress.stage)
        init_key, train_key, valid_key = jax.random.split(stage_key, 3)
        state = replicate(self._state(progress, init_key, inherited))
        self._announce(progress, state.params)
        self.checkpoints.try_saving(state._asdict())
        if settings.micro_batch_size == "auto":
            rows = self.programs.fit_in_memory(state, self.train.longest())
            console.print(f"micro-batches of {counted(rows, 'example')} fit on a device")
        if settings.start_from and progress == Progress(stage=progress.stage) and len(self.valid):
            metrics = self._validate(progress, state.used, valid_key)  # Training must beat this.
            progress = after_validation(progress, metrics, scheduled=False)
            self.checkpoints.save(progress, state._asdict())

        window: list[steps.Outcome] = []
        window_start = time.perf_counter()
        skipped = 0
        batches = self.train.shuffled((seed, progress.stage), progress.stage_step)
        for batch in prefetch(batches, _PREFETCHED_BATCHES):
            stage_step = np.int32(progress.stage_step)
            epochs_end = progress.stage_step + -(progress.stage_step + 1) % len(self.train) + 1
            batch = self.programs.prepare(batch, comes_again=epochs_end < settings.max_steps)
            state, outcome = self.programs.update(state, batch, train_key, stage_step)
            # Non-finite updates are counted one step late, so that the device never waits.
            if window:
                skipped = self._count_skipped(skipped, window[-1], progress)
            window.append(outcome)
            progress = replace(progress, step=progress.step + 1, stage_step=progress.stage_step + 1)
            self.monitor.advance()

            scheduled = progress.stage_step % self.validate_every == 0
            validating = scheduled or stage_is_over(progress, settings)
            # This is read only once a step, as a signal can come at any time.
            paused = self.context.is_paused(progress)
            saving = paused or progress.step % settings.checkpoint_every == 0
            if not (validating or saving or progress.step % settings.log_every == 0):
                continue
            skipped = self._count_skipped(skipped, outcome, progress)
            self._log(progress, window, time.perf_counter() - window_start)
            if validating and len(self.valid):
                metrics = self._validate(progress, state.used, valid_key)
                annealed = progress.stage_step >= self.stage.annealing_steps
                if annealed or progress.best_figures:  # A warm start already has a best to beat.
                    progress = after_validation(progress, metrics, scheduled and annealed)
            is_over = stage_is_over(progress, settings)
            if saving or is_over or progress.best_step == progress.step:
                self.checkpoints.save(progress, state._asdict())
            if hosts.is_first() and not (is_over or paused):
                variables = {"params": state.used, **self.context.backbone}
                self.context.previews.show_if_due(self.monitor, Weights(progress, variables))
            if self.context.backbone:
                release_free_memory()
            if is_over or paused:
                break
            window, window_start = [], time.perf_counter()
        return progress

    def _state(self, progress: Progress, key: Key[Array, ""], inherited: Params) -> steps.State:
        if progress.stage_step == 0 and progress.best_step is None:
            statistics = self.stage.model.counted(self.pairs, self.context.codec)
            counts = {COUNTED + name: np.float32(values) for name, values in statistics.items()}
            return self.programs.begin(key, inherited | counts)
        shapes = self.programs.state_shapes()._asdict()
        return steps.State(**self.checkpoints.load(progress.step, shapes))

    def _announce(self, progress: Progress, params: Params) -> None:
        unit = "row" if self.pairs.marks else "example"
        if self.pairs.marks:
            console.print(f"train has {len(self.pairs.reply_lengths):,} replies, many to a row")
        console.print(
            f"stage {progress.stage + 1} ({self.stage.name}): "
            f"{parameter_count(params):,} parameters, {counted(self.train.examples, unit)}, "
            f"padded to {self.train.shapes}"
        )
        if not len(self.valid):
            console.print("valid has none of train's labels, so this stage runs unchecked")
        if self.stage.annealing_steps > self.config.train.max_steps:
            console.print("train.max_steps ends the run mid-annealing; lower model.annealing_steps")
        self.monitor.begin_stage(self.stage.name, progress.stage_step, self.config.train.max_steps)

    def _count_skipped(self, skipped: int, outcome: steps.Outcome, progress: Progress) -> int:
        skipped = 0 if outcome.applied else skipped + 1
        if skipped >= _MAX_SKIPPED:
            raise TrainingError(
                f"the loss was not finite for {skipped} updates up to step {progress.step}; "
                "start again with a lower optimizer.learning_rate or optimizer.clip_norm"
            )
        return skipped

    def _summarize(self, totals: steps.Totals) -> dict[str, float]:
        return self.stage.model.summarize(jax.device_get(totals.means()))

    def _log(self, progress: Progress, window: list[steps.Outcome], seconds: float) -> None:
        outcomes = jax.device_get(window)
        totals = _sum_totals([outcome.totals for outcome in outcomes])
        rate = learning_rate(self.config.optimizer, jnp.asarray(progress.stage_step - 1))
        metrics = {
            "loss": float(np.mean([outcome.loss for outcome in outcomes])),
            **self._summarize(totals),
            "gradient_norm": float(np.mean([outcome.gradient_norm for outcome in outcomes])),
            "learning_rate": float(rate) * self.stage.learning_rate_scale,
            "examples_per_s": int(totals.counts.examples) / seconds,
        }
        self.monitor.record(progress.step, "train", metrics)

    def _validate(
        self, progress: Progress, params: Params, key: Key[Array, ""]
    ) -> dict[str, float]:
        comes_again = progress.stage_step < self.config.train.max_steps
        batches = (self.programs.prepare(batch, comes_again) for batch in self.valid)
        totals = [self.programs.validate(params, batch, key) for batch in batches]
        metrics = self._summarize(_sum_totals(totals))
        self.monitor.record(progress.step, "valid", metrics)
        return metrics


_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Defers Ctrl-C and SIGTERM until the block ends, and lists them. A second does not wait."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {signum: signal.getsignal(signum) for signum in _SIGNALS if on_main_thread}
    handlers = {n: old for n, old in handlers.items() if old not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for signum, handler in handlers.items():
            signal.signal(signum, handler)

    def defer(signum: int, frame: object) -> None:
        received.append(signum)
        restore()

    for signum in handlers:
        signal.signal(signum, defer)
    try:
        yield received
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
