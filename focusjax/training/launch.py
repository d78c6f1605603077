"""`focusjax.train`: accept the input, start or resume the run folder, and fit."""

import math
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from focusjax.core import hosts
from focusjax.core.config import Config
from focusjax.core.console import console
from focusjax.core.devices import describe_devices, is_older_gpu
from focusjax.core.errors import InputError, naming_keys_if_out_of_memory
from focusjax.core.files import refuse_buckets
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import check_has_examples, find_lead
from focusjax.corpus.readers.memory import IN_MEMORY
from focusjax.corpus.splits import Data, load_corpus
from focusjax.corpus.words import fold
from focusjax.models.base import LATENT_GAIN, Frozen, Params
from focusjax.models.conformance import check_interface
from focusjax.models.registry import MODELS, stages_of
from focusjax.runs.checkpoints import Checkpoints, Progress
from focusjax.runs.folder import (
    RECORDS,
    check_usable,
    clear_run,
    drop_records,
    has_checkpoint,
    keep_records,
    locked,
)
from focusjax.runs.presets import load_config
from focusjax.runs.run import PACING_KEYS, Manifest, Run
from focusjax.tokens.cache import Tokenized, Tokenizing
from focusjax.tokens.codec import Codec
from focusjax.training.loop import Context, deferred_signals, fit, is_finished
from focusjax.training.monitor import open_monitor
from focusjax.training.origins import Origin, first_weights, open_origin

_START_AGAIN = "choose another --out, or start again with --overwrite"
_LEAST_LATENT_GAIN = 0.5
_MEMORY_KEYS = "train.micro_batch_size or set it to auto, and the run resumes"


def train(
    config: str | Path | Overrides,
    data: Data,
    out: str | Path,
    overrides: Overrides | None = None,
    *,
    overwrite: bool = False,
) -> Path:
    """Train a model, or resume it, and return its run folder.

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
    refuse_buckets(*(own for own in (config, data, out) if isinstance(own, str | PathLike)))
    hosts.check_joined()
    folder = Path(out)
    with ExitStack() as stack:
        with hosts.together():
            settings = load_config(config, overrides)
            if settings.data.labels:  # so that the run finds it from any folder
                settings = settings.with_data(labels=str(Path(settings.data.labels).resolve()))
            check_usable(folder)
            if hosts.is_first():
                stack.enter_context(locked(folder))
            if isinstance(data, str | PathLike):
                path = Path(data)
            else:  # as files, it goes the way of any corpus, through the cache too
                path = Path(stack.enter_context(TemporaryDirectory()))
                settings = settings.with_data(encoding="utf-8")
                _write_checked(data, settings, path)
            place = RECORDS if in_memory else str(path.resolve())
            resuming = not overwrite and has_checkpoint(folder)
        if not hosts.agree(repr((resuming, settings)).encode()):
            raise InputError("the hosts differ; give all the same settings and a shared --out")
        # One host makes a new run. The others take its tokens and focuses from the folder.
        creating = hosts.is_first() and not resuming
        with hosts.together():
            origin = None if resuming else open_origin(settings, folder)
            if creating:
                run, pairs, weights, frozen = _create(folder, settings, path, place, origin)
        with hosts.together():
            if not creating:
                run, pairs = _reopen(folder, settings, path, place)
                weights = {} if resuming else first_weights(run.codec, origin)
                frozen = _frozen(run.codec)
            if in_memory and hosts.is_first():
                keep_records(folder, path)
        _fit(run, pairs, weights, run.backbone(frozen))
    return folder


def _frozen(codec: Codec) -> Frozen | None:
    return stages_of(codec.config, codec.vocabulary)[-1].model.frozen(training=True)


def _write_checked(data: Data, config: Config, folder: Path) -> None:
    """Checked first, or a message would name the temporary folder."""
    corpus = load_corpus(data, config.seed, config.data)
    lead = find_lead(corpus.split("train"), config.data.lead)
    for name in ("train", "valid"):
        check_has_examples(corpus, name, lead)
    corpus.write(folder)


def _create(
    folder: Path, config: Config, data: Path, place: str, origin: Origin | None
) -> tuple[Run, Tokenized, Params, Frozen | None]:
    tokenizing = Tokenizing(data, config)
    codec = tokenizing.codec(origin.run.codec if origin else None)
    if config.model.name not in MODELS:
        for stage in stages_of(config, codec.vocabulary):
            check_interface(stage.model)
    frozen = _frozen(codec)
    if origin:
        origin.run.with_config(config).backbone(frozen)
    weights, pairs = first_weights(codec, origin), tokenizing.pairs(codec)
    manifest = Manifest(place, *pairs.facts)
    if frozen:
        manifest = replace(
            manifest, backbone_checksum=frozen.checksum, backbone_revision=frozen.revision
        )
    run = Run(folder, manifest, codec)
    clear_run(folder)
    if not data.resolve().is_relative_to((folder / RECORDS).resolve()):
        drop_records(folder)
    run.save()
    return run, pairs, weights, frozen


def _reopen(folder: Path, config: Config, data: Path, place: str) -> tuple[Run, Tokenized]:
    """The run in `folder`, provided that this command continues it."""
    run = Run.read(folder)
    lead = run.config.data.lead
    if lead is None or fold(config.data.lead) in (None, fold(lead)):
        config = config.with_data(lead=lead)
    if changed := run.changed_keys(config, allowed=PACING_KEYS):
        raise InputError(f"{folder} cannot resume with a change of {changed}; {_START_AGAIN}")
    run = run.with_config(config)
    pairs = Tokenizing(data, config).pairs(run.codec)
    if run.manifest.labels_fingerprint != pairs.facts.labels_fingerprint:
        raise InputError(f"{folder} was trained with other data.labels; {_START_AGAIN}")
    if run.manifest.data_fingerprint != pairs.facts.fingerprint:
        given = IN_MEMORY if place == RECORDS else data
        raise InputError(f"{folder} was trained on other data than {given}; {_START_AGAIN}")
    return replace(run, manifest=replace(run.manifest, data_path=place)), pairs


def _fit(run: Run, pairs: Tokenized, weights: Params, backbone: Params) -> None:
    config, vocabulary = run.config, run.codec.vocabulary
    stages, checkpoints = stages_of(config, vocabulary), Checkpoints(run.folder)
    progress = checkpoints.recover()
    if is_finished(progress, stages, config.train):
        console.print(f"{run.folder} finished at step {progress.step}; there is nothing to do")
        return
    if progress.step:
        if hosts.is_first():
            run.save()
        console.print(f"resuming at step {progress.step}")
    elif config.train.start_from:  # which has done the work of the earlier stages
        progress = Progress(stage=len(stages) - 1)
    console.print(f"devices: {describe_devices()}")
    if config.model.precision != "float32" and is_older_gpu():
        console.print(f"this GPU has no {config.model.precision}; use model.precision=float32")
    console.print(f"vocabulary: {vocabulary.size:,} tokens")
    for notice in filter(
        None, [run.codec.advice(pairs.train), *(stage.notice for stage in stages)]
    ):
        console.print(notice)
    with deferred_signals() as signals:
        with (
            open_monitor(run.folder, progress.step) as monitor,
            naming_keys_if_out_of_memory(_MEMORY_KEYS),
        ):
            context = Context(run.codec, checkpoints, monitor, signals, backbone)
            progress = fit(context, progress, stages, pairs.train, pairs.valid, weights)
        if (gain := progress.best_figures.get(LATENT_GAIN, math.inf)) < _LEAST_LATENT_GAIN:
            console.print(
                f"the decoder ignores the latent: a reply loses only {gain:z.2f} nats when z is "
                "drawn from the prior, so its samples will be alike. Try the preset cvae_focused, "
                "or see docs/faq.md"
            )
        ending = "finished" if is_finished(progress, stages, config.train) else "paused"
        used = progress.best_step or progress.step
        console.print(
            f"{ending} at step {progress.step}; replies will use the checkpoint of step {used}"
        )
