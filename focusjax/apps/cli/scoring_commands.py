"""`focusjax eval`, `score` and `retrieve`."""

from pathlib import Path
from typing import Annotated

import typer

from focusjax.apps.cli.options import (
    DATA_HELP,
    Floors,
    Json,
    OwnData,
    RunFolder,
    Settings,
    Split,
    SplitOption,
    overrides_of,
)


def retrieve(
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The predictions file to write.")],
    settings: Settings = None,
    split: SplitOption = Split.test,
) -> None:
    """Predict a split by L-Distance: the replies to the nearest training histories."""
    from focusjax.evaluation.retrieval import write_retrieved

    write_retrieved(data, out, split.value, overrides_of(settings))


def evaluate(
    run: RunFolder,
    settings: Settings = None,
    data: OwnData = None,
    split: SplitOption = Split.test,
    floors: Floors = True,
    json: Json = False,
) -> None:
    """Predict every example of a split, write predictions.jsonl and score it."""
    from focusjax.apps.cli.output import print_report
    from focusjax.evaluation import evaluate as job

    print_report(job.evaluate(run, data, split.value, overrides_of(settings), floors), json)


def score(
    predictions: Annotated[Path, typer.Option(help="A file in the form that `eval` writes.")],
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    settings: Settings = None,
    split: SplitOption = Split.test,
    floors: Floors = True,
    json: Json = False,
) -> None:
    """Score any system's predictions. The settings are seed and data.*."""
    from focusjax.apps.cli.output import print_report
    from focusjax.evaluation.report import floor_examples, make_report
    from focusjax.evaluation.systems import read_systems

    corpus, lead, examples, own = read_systems(
        [predictions], data, split.value, overrides_of(settings)
    )
    train = floor_examples(corpus, lead, floors)
    print_report(make_report(examples, own[str(predictions)], train), json)
