"""`focusjax.train` validates its input, starts or resumes the run folder, and runs the loop."""

import io
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import numpy as np

from focusjax.core import hosts
from focusjax.core.config import Config
from focusjax.core.console import console
from focusjax.core.devices import describe_devices, is_older_gpu, release_free_memory
from focusjax.core.errors import InputError, TrainingError, naming_keys_if_out_of_memory
from focusjax.core.files import refuse_buckets, write_private
from focusjax.core.settings import Overrides, flatten
from focusjax.corpus.examples import check_has_examples, find_lead
from focusjax.corpus.readers.memory import IN_MEMORY
from focusjax.corpus.splits import Data, load_corpus
from focusjax.focuses.labels import config_for_sheet
from focusjax.inference.sheet import Sheet
from focusjax.models.base import LATENT_GAIN, Params, Variables
from focusjax.models.conformance import check_interface
from focusjax.models.protocols import Backbone, load_backbone
from focusjax.models.registry import package_of, stages_of
from focusjax.runs.backbones import backbone_of, suitable_backbone, with_backbone
from focusjax.runs.checkpoints import Checkpoints, Progress
from focusjax.runs.folder import (
    RECORDS,
    TRAINED_ON,
    check_usable,
    clear_run,
    drop_records,
    has_checkpoint,
    keep_records,
    locked,
    make_run_private,
)
from focusjax.runs.links import leave_shared_folders
from focusjax.runs.migrations import add_missing_facts, date_predictions
from focusjax.runs.run import PACING_KEYS, Manifest, Run
from focusjax.tokens.cache import TokenCache, Tokenized
from focusjax.tokens.codec import Codec
from focusjax.training.command import Command, with_lead_of
from focusjax.training.finishing.calibration import fit_confidence, needs_fitting
from focusjax.training.loop import Context, deferred_signals, fit, is_finished
from focusjax.training.monitor import open_monitor
from focusjax.training.origins import Origin, inherited_conversations, initial_weights, open_origin
from focusjax.training.previews import Previews

_LEAST_LATENT_GAIN = 0.5  # Below this many nats, the posterior has collapsed.
_MEMORY_KEYS = "train.micro_batch_size or set it to auto, and the run resumes"


def train(
    config: str | Path | Overrides,
    data: Data,
    out: str | Path,
    overrides: Overrides | None = None,
    *,
    overwrite: bool = False,
) -> Path:
    """Trains a model, or resumes it, and returns its run folder.

    Args:
        config: a preset's name, a YAML file, or a mapping of what such a file would hold.
        data: a folder with train, valid and test files, or one file to be split. Or in memory: an
            iterable of records or rows to be split, or a mapping of them by split. The run then
            keeps a copy of them.
        out: the run folder.
        overrides: settings by dotted key, such as `{"train.max_steps": 100}`.
        overwrite: start again instead of resuming.
    """
    in_memory = not isinstance(data, str | PathLike)
    refuse_buckets(*(given for given in (config, data, out) if isinstance(given, str | PathLike)))
    hosts.check_joined()
    folder = Path(out)
    with ExitStack() as stack:
        with hosts.fail_together():
            command = Command.read(config, overrides)
            check_usable(folder)
            if hosts.is_first():
                stack.enter_context(locked(folder))
            if resuming := not overwrite and has_checkpoint(folder):
                settings = command.for_resuming(Run.read(folder, command.config.model_name))
            else:
                settings = command.for_new_run(folder)
            if isinstance(data, str | PathLike):
                settings = config_for_sheet(path := Path(data), settings)
            else:  # Once written to files, it goes the way of any corpus, through the cache too.
                path = Path(stack.enter_context(TemporaryDirectory()))
                _write_checked(data, settings, path)
                settings = settings.with_data(encoding="utf-8", leave_out=None)
            stored_path = RECORDS if in_memory else str(path.resolve())
        if not hosts.all_equal(repr((resuming, settings)).encode()):
            raise InputError("the hosts differ; give all the same settings and a shared --out")
        # One host makes a new run. The others take its tokens and focuses from the folder.
        creating = hosts.is_first() and not resuming
        with hosts.fail_together():
            origin = None if resuming else open_origin(settings, folder)
            if creating:
                run, pairs, weights, backbone = _create(
                    folder, command, settings, path, stored_path, origin
                )
        with hosts.fail_together():
            if not creating:
                run, pairs = _reopen(folder, command, settings, path, stored_path)
                weights = {} if resuming else initial_weights(run.codec, origin)
                backbone = _load_backbone(run.codec)
            if resuming and hosts.is_first():
                leave_shared_folders(folder, resuming=True)
                make_run_private(folder)
            if in_memory and hosts.is_first():
                keep_records(folder, path)
        previews = Previews(run, path)
        progress = _fit(run, pairs, weights, run.collections(backbone), previews)
        del weights, backbone, origin
        release_free_memory()  # Fitting reads the backbone again, in the form for answering.
        if progress:
            _finish(run, progress, previews)
    return folder


def _load_backbone(codec: Codec) -> Backbone | None:
    return load_backbone(stages_of(codec.config, codec.vocabulary)[-1].model, training=True)


def _check_sheet(folder: Path, codec: Codec, focuses: Sequence[str]) -> None:
    """Validates the approved replies. Errors name the key, as the run may have kept the sheet."""
    if sheet := codec.config.decode.replies:
        model = stages_of(codec.config, codec.vocabulary)[-1].model
        try:
            Sheet(folder / sheet, codec, focuses if model.traits.focuses else ())
        except InputError as error:
            raise InputError(f"decode.replies: {error}") from None


def _write_checked(data: Data, config: Config, folder: Path) -> None:
    """Writes data to files. It is checked first, or a message would name the temporary folder."""
    corpus = load_corpus(data, config.seed, config.data)
    lead = find_lead(corpus.split("train"), config.data.lead)
    for name in ("train", "valid"):
        check_has_examples(corpus, name, lead)
    corpus.write(folder)


def _create(
    folder: Path,
    command: Command,
    config: Config,
    data: Path,
    stored_path: str,
    origin: Origin | None,
) -> tuple[Run, Tokenized, Params, Backbone | None]:
    token_cache = TokenCache(data, config)
    if command.chooses_backbone and not origin:
        name = suitable_backbone(token_cache.examples.train)
        console.print(f"backbone: {name}")
        if name != backbone_of(config):
            config = with_backbone(config, name)
            token_cache = TokenCache(data, config)
    codec = token_cache.codec(origin.run.codec if origin else None)
    if package_of(config.model.name):
        for stage in stages_of(config, codec.vocabulary):
            check_interface(stage.model)
    _check_sheet(folder, codec, codec.vocabulary.focuses)
    backbone = _load_backbone(codec)
    if origin:  # This refuses a backbone other than the origin's.
        origin.run.with_config(config).collections(backbone)
    weights = initial_weights(codec, origin)
    inherited = inherited_conversations(origin)
    pairs = token_cache.pairs(codec, inherited.tolist())
    manifest = Manifest(
        stored_path, *pairs.summary, run_id=uuid4().hex, commanded=command.commanded
    )
    if backbone:
        manifest = replace(
            manifest, backbone_checksum=backbone.checksum, backbone_revision=backbone.revision
        )
    run = Run(folder, manifest, codec).with_new_command()
    leave_shared_folders(folder, resuming=False)
    clear_run(folder)
    if not data.resolve().is_relative_to((folder / RECORDS).resolve()):
        drop_records(folder)
    run.save()
    np.save(hashes := io.BytesIO(), np.union1d(pairs.conversations, inherited))
    write_private(folder / TRAINED_ON, hashes.getvalue())
    return run, pairs, weights, backbone


def _reopen(
    folder: Path, command: Command, config: Config, data: Path, stored_path: str
) -> tuple[Run, Tokenized]:
    """Returns the run in `folder` with its tokens, provided that this command continues it."""
    run = Run.read(folder, config.model_name)
    config = with_lead_of(run, config)
    if command.chooses_backbone:  # Another host may just have chosen it.
        config = with_backbone(config, backbone_of(run.config))
    build_on_it = f"or build on its weights with train.start_from={folder} and another --out"
    if changed := run.changed_keys(config, allowed=PACING_KEYS):
        raise InputError(
            f"{folder} cannot resume with a change of {changed}; "
            f"resume it with the settings that it had, {build_on_it}"
        )
    run = run.with_config(config)
    _check_sheet(folder, run.codec, run.focuses)
    keep_overlap = run.manifest.validates_on_overlap
    trained_on = run.trained_on() if config.train.start_from and not keep_overlap else None
    inherited = [] if trained_on is None else trained_on.tolist()
    pairs = TokenCache(data, config).pairs(run.codec, inherited, keep_overlap)
    if run.manifest.labels_fingerprint != pairs.summary.labels_fingerprint:
        raise InputError(
            f"{folder} was trained with other data.labels; "
            f"resume it with the labels that it had, {build_on_it}"
        )
    if run.manifest.data_fingerprint != pairs.summary.fingerprint:
        given = IN_MEMORY if stored_path == RECORDS else data
        raise InputError(
            f"{folder} was trained on other data than {given}; "
            f"resume it with the data as it was, {build_on_it}"
        )
    manifest = replace(run.manifest, data_path=stored_path, commanded=command.commanded)
    return replace(run, manifest=manifest), pairs


def _apply_to_finished(run: Run, step: int) -> None:
    """Saves new settings, such as a sheet of approved replies, into a run that has finished."""
    before = flatten(Run.read(run.folder, run.config.model_name).config.model_dump())
    changed = [
        key for key, value in flatten(run.config.model_dump()).items() if value != before[key]
    ]
    if changed:
        run.save_settings()
    outcome = f"it takes the new {', '.join(changed)}" if changed else "there is nothing to do"
    console.print(f"{run.folder} finished at step {step}; {outcome}")


def _fit(
    run: Run, pairs: Tokenized, weights: Params, backbone: Variables, previews: Previews
) -> Progress | None:
    """Trains the run, and returns its final progress, or None if it was paused."""
    config = run.config
    vocabulary = run.codec.vocabulary
    stages = stages_of(config, vocabulary)
    checkpoints = Checkpoints(run.folder)
    progress = checkpoints.recover()
    if is_finished(progress, stages, config.train):
        with hosts.fail_together():
            if hosts.is_first():
                _apply_to_finished(run, progress.step)
        return progress
    if progress != Progress():
        with hosts.fail_together():
            if hosts.is_first():
                run.with_new_command().save_settings()
                date_predictions(run.folder, progress.step)
        console.print(f"resuming at step {progress.step}")
        optimizer = config.optimizer
        if optimizer.schedule == "cosine" and config.train.max_steps > optimizer.decay_steps:
            console.print(
                f"a run keeps its schedule, so a stage's rate is at its lowest from update "
                f"{optimizer.decay_steps:,} on; for a new schedule, give "
                f"train.start_from={run.folder} and another --out"
            )
    elif config.train.start_from:  # Its origin has done the work of the earlier stages.
        progress = Progress(stage=len(stages) - 1)
    console.print(f"devices: {describe_devices()}")
    if config.model.precision in ("tf32", "bfloat16") and is_older_gpu():
        console.print(f"this GPU has no {config.model.precision}; use model.precision=float32")
    console.print(f"vocabulary: {vocabulary.size:,} tokens")
    notices = *pairs.overlaps, run.codec.advice(pairs.train), *(stage.notice for stage in stages)
    for notice in filter(None, notices):
        console.print(notice)
    with deferred_signals() as signals:
        with (
            open_monitor(run.folder, progress.step, config) as monitor,
            naming_keys_if_out_of_memory(_MEMORY_KEYS),
        ):
            context = Context(run.codec, checkpoints, monitor, signals, backbone, previews)
            progress = fit(context, progress, stages, pairs.train, pairs.valid, weights)
        if (gain := progress.best_figures.get(LATENT_GAIN, math.inf)) < _LEAST_LATENT_GAIN:
            console.print(
                f"the decoder ignores the latent: a reply loses only {gain:z.2f} nats when z is "
                "drawn from the prior, so its samples will be alike. Try the preset cvae_focused, "
                "or see docs/training.md"
            )
        finished = is_finished(progress, stages, config.train)
        used = progress.used_step
        console.print(
            f"{'finished' if finished else 'paused'} at step {progress.step}; "
            f"replies will use the checkpoint of step {used}"
        )
        if used == 0:
            console.print(
                f"no checkpoint has done better on valid than {config.train.start_from}, so its "
                "weights are kept, and have learnt nothing new; try a lower optimizer.learning_rate"
            )
    return progress if finished else None


def _finish(run: Run, progress: Progress, previews: Previews) -> None:
    """Fits the confidence model. The weights are safe by now, so a failure is only a notice."""
    data = previews.data
    try:
        if hosts.is_first():
            add_missing_facts(run.folder, run.codec, data)
        if hosts.any_host(needs_fitting(run, progress.used_step)):
            responder = fit_confidence(Run.open(run.folder, run.config.model_name), data)
            if responder and hosts.is_first():
                with open_monitor(run.folder, progress.step, run.config) as monitor:
                    previews.show(monitor, progress.step, responder)
    except (InputError, TrainingError, OSError) as error:
        console.print(f"the confidence was not fitted: {error}")
