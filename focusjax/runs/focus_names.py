"""Describes a run's focuses, or renames them, for `focusjax focuses`."""

import json
from pathlib import Path
from typing import Any

from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.files import write_private
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import examples_of
from focusjax.corpus.records import label_in
from focusjax.corpus.splits import load_corpus
from focusjax.corpus.words import find_name
from focusjax.focuses.labels import TrainingExamples, training_examples
from focusjax.focuses.summary import agreement, describe
from focusjax.runs.folder import NAMES
from focusjax.runs.run import Run


def _open(folder: Path, named: Overrides | None) -> Run:
    run = Run.open(folder, named)
    if not run.focuses:
        raise InputError(f"{folder} has no focuses; train FRG with labels, or with data.discover=6")
    return run


def examples_as_trained(run: Run, data: Path | None) -> TrainingExamples:
    run = run.for_decoding(run.reading(data))
    corpus = load_corpus(run.data(data), run.config.seed, run.config.data)
    sheet = run.config.data.labels
    if sheet and not Path(sheet).exists():
        console.print(f"{sheet} has gone, so its labels are left out")
        sheet = None
    return training_examples(corpus, run.config.with_data(labels=sheet))


def describe_focuses(
    folder: Path, data: Path | None, named: Overrides | None = None
) -> dict[str, Any]:
    run = _open(folder, named)
    examples = examples_as_trained(run, data)
    valid = examples_of(examples.corpus.split("valid"), examples.lead)
    return {
        "focuses": describe(examples.train, run.codec.focuses, run.focuses),
        "nmi": agreement(run.codec.labeller, valid),
    }


def rename_focus(folder: Path, old: str, new: str, named: Overrides | None = None) -> None:
    """Records a new name. The vocabulary keeps the original, by which training knows the focus."""
    run = _open(folder, named)
    new = " ".join(new.split())
    if run.manifest.exported:
        raise InputError(
            f"{folder} is an export, which is never written to; "
            "rename the focus in its run, and export that again"
        )
    if (current := find_name(old, run.focuses)) is None:
        raise InputError(f"unknown focus {old}; this run has {', '.join(run.focuses)}")
    if label_in(new) is None or find_name(new, set(run.focuses) - {current}):
        raise InputError(f"{new!r} is taken, or reads as no label; choose another name")
    original = run.codec.vocabulary.focuses[run.focuses.index(current)]
    if not run.codec.is_discovered(original):
        raise InputError(
            f"{current} is a label of the data; only discovered focuses can be renamed"
        )
    write_private(
        folder / NAMES, json.dumps(run.renamed | {original: new}, ensure_ascii=False).encode()
    )
