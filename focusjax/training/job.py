"""`focusjax.train`: accept the input, start or resume the run folder, and fit."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from focusjax.checkpoints import Checkpoints
from focusjax.compilation import use_compilation_cache
from focusjax.config import Config
from focusjax.console import console
from focusjax.data.batches import Pairs
from focusjax.data.codec import Codec
from focusjax.data.corpus import Corpus, load_corpus
from focusjax.data.examples import find_lead, limit_labels, split_examples
from focusjax.errors import InputError, naming_keys_if_out_of_memory
from focusjax.models import stages_of
from focusjax.presets import Overrides, load_config
from focusjax.run import (
    PACING_KEYS,
    Manifest,
    Run,
    check_usable,
    delete_run,
    has_checkpoint,
    locked,
)
from focusjax.training.loop import Context, fit, is_finished
from focusjax.training.monitor import open_monitor
from focusjax.training.parallel import describe_devices
from focusjax.training.signals import deferred_signals

_REPLY_LENGTH_PERCENTILES = (1, 99)
_MEMORY_KEYS = "train.micro_batch_size (the run then resumes) or data.max_source_length"


def train(
    config: str | Path,
    data: str | Path,
    out: str | Path,
    overrides: Overrides | None = None,
    *,
    overwrite: bool = False,
) -> Path:
    """Train a model, or resume it, and return its run folder.

    Args:
        config: a preset's name or a YAML file.
        data: a folder with train, valid and test files, or one file to be split.
        out: the run folder.
        overrides: settings by dotted key, such as `{"train.max_steps": 100}`.
        overwrite: start again instead of resuming.
    """
    use_compilation_cache()
    folder = Path(out)
    settings = load_config(config, overrides)
    check_usable(folder)
    corpus = load_corpus(Path(data), settings.seed, settings.data)
    lead = find_lead(corpus.split("train"), settings.data.lead)
    settings = settings.with_data(lead=lead)
    examples = limit_labels(
        split_examples(corpus, "train", lead),
        split_examples(corpus, "valid", lead),
        settings.data.max_labels,
        settings.seed,
    )

    with locked(folder):
        resuming = has_checkpoint(folder) and not overwrite
        reopened = _reopen(folder, settings, corpus) if resuming else None
        codec = reopened.codec if reopened else Codec.learn(examples[0], settings)
        train_pairs, valid_pairs = map(codec.pairs, examples)
        _fit(reopened or _create(folder, corpus, codec, train_pairs), train_pairs, valid_pairs)
    return folder


def _fit(run: Run, train: Pairs, valid: Pairs) -> None:
    config, vocabulary = run.config, run.codec.vocabulary
    stages, checkpoints = stages_of(config, vocabulary), Checkpoints(run.folder)
    progress = checkpoints.recover()
    if is_finished(progress, stages, config.train):
        console.print(f"{run.folder} finished at step {progress.step}; there is nothing to do")
        return
    if progress.step:
        run.save()
        console.print(f"resuming at step {progress.step}")
    console.print(f"devices: {describe_devices()}")
    console.print(f"vocabulary: {vocabulary.size:,} tokens")
    for notice in filter(None, (stage.notice for stage in stages)):
        console.print(notice)
    with deferred_signals() as signals:
        with (
            open_monitor(run.folder, progress.step) as monitor,
            naming_keys_if_out_of_memory(_MEMORY_KEYS),
        ):
            context = Context(config, checkpoints, monitor, signals)
            progress = fit(context, progress, stages, train, valid)
        ending = "finished" if is_finished(progress, stages, config.train) else "paused"
        used = progress.best_step or progress.step
        console.print(
            f"{ending} at step {progress.step}; replies will use the checkpoint of step {used}"
        )


def _create(folder: Path, corpus: Corpus, codec: Codec, train: Pairs) -> Run:
    shortest, longest = np.percentile(train.target.lengths, _REPLY_LENGTH_PERCENTILES)
    place = str(corpus.path.resolve())
    # The lengths include the end token, which the limits of the search do not count.
    manifest = Manifest(place, corpus.fingerprint(), max(1, int(shortest) - 1), int(longest))
    run = Run(folder, manifest, codec)
    delete_run(folder)
    run.save()
    return run


def _reopen(folder: Path, config: Config, corpus: Corpus) -> Run:
    """The run in `folder`, provided that this command continues it."""
    run = Run.open(folder)
    remedy = "choose another --out, or start again with --overwrite"
    if changed := run.changed_keys(config, allowed=PACING_KEYS):
        raise InputError(f"{folder} cannot resume with a change of {changed}; {remedy}")
    if run.manifest.data_fingerprint != corpus.fingerprint():
        raise InputError(f"{folder} was trained on other data than {corpus.path}; {remedy}")
    manifest = replace(run.manifest, data_path=str(corpus.path.resolve()))
    return replace(run.with_config(config), manifest=manifest)
