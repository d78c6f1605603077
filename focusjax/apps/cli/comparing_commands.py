"""The commands that compare systems: `score`, `compare`, `retrieve`, `grid` and `ratings`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from focusjax.apps.cli.options import Data, Floors, Json, Settings, Split, SplitOption, overrides_of
from focusjax.apps.cli.process import share_the_gpu, use_compilation_cache
from focusjax.core.errors import InputError

ratings_app = typer.Typer(
    help="Write blind rating sheets, and read them back.", no_args_is_help=True
)


class Form(StrEnum):
    table = "table"
    markdown = "markdown"
    latex = "latex"


class Grouping(StrEnum):
    focus = "focus"
    history = "history"
    reply = "reply"


class StudyName(StrEnum):
    frg = "frg"
    cvae = "cvae"


SystemsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="RUN_OR_PREDICTIONS... [KEY=VALUE]...",
        help="Evaluated runs or predictions files, and then settings that find the examples.",
    ),
]
FirstRunData = Annotated[Path | None, typer.Option(help="The default is the first run's data.")]
BertModel = Annotated[
    str | None,
    typer.Option(metavar="NAME[:LAYER]", help="BERTScore's model. The default suits the language."),
]
FormOption = Annotated[Form, typer.Option("--format", help="The format of the tables.")]


def _systems(arguments: list[str], data: Path | None, split: Split) -> Any:
    from focusjax.evaluation.systems import read_systems

    settings = [text for text in arguments if "=" in text and not Path(text).exists()]
    paths = [Path(text) for text in arguments if text not in settings]
    if not paths:
        raise InputError("name at least one run or predictions file")
    return read_systems(paths, data, split.value, overrides_of(settings))


def compare(
    systems: SystemsArgument,
    data: FirstRunData = None,
    split: SplitOption = Split.test,
    score: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A score to show. May be repeated.")
    ] = None,
    by: Annotated[
        list[Grouping] | None,
        typer.Option(help="Also score by focus, or by length of history or reply."),
    ] = None,
    examples: Annotated[int, typer.Option(min=0, help="Show the replies to this many inputs.")] = 0,
    floors: Floors = True,
    bert_model: BertModel = None,
    form: FormOption = Form.table,
    json: Json = False,
) -> None:
    """Score systems side by side, with intervals and a paired test against the first."""
    from focusjax.apps.cli.output import print_json, print_tables
    from focusjax.apps.cli.tables import comparison_tables, default_keys
    from focusjax.apps.torch_baselines import open_bertscore
    from focusjax.evaluation import comparison
    from focusjax.evaluation.score_names import FOCUS_USE_KEYS, check_score
    from focusjax.evaluation.slow_scores import SlowScores

    share_the_gpu()
    asked = list(map(check_score, score or ()))
    if lacking := [key for key in asked if key in FOCUS_USE_KEYS]:
        raise InputError(f"predictions do not show {lacking[0]}; `focusjax grid` measures it")
    read = _systems(systems, data, split)
    keys = asked or default_keys(any(len(example.replies) > 1 for example in read.examples))
    slow = SlowScores(read.examples, bert_model, open_bertscore)
    report = comparison.compare(read, floors, by or (), examples, keys, slow)
    if json:
        print_json(report)
    else:
        print_tables(comparison_tables(report, keys), form)


def grid(
    source: Annotated[str, typer.Argument(metavar="GRID", help="A grid's name or YAML file.")],
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for runs, scores, tables and plots.")],
    settings: Settings = None,
    split: SplitOption = Split.test,
    only: Annotated[
        list[str] | None, typer.Option(metavar="SYSTEM", help="Run only this. May be repeated.")
    ] = None,
    bert_model: BertModel = None,
    post: Annotated[str | None, typer.Option(help="The input of the focus maps.")] = None,
    form: FormOption = Form.table,
) -> None:
    """Run many systems and seeds, and test a paper's claims. The same command again resumes.

    Grids: frg_ablations, frg_pretrained, cvae_ablations.
    """
    from focusjax.apps.cli.output import print_tables
    from focusjax.apps.grid.plan import load_grid
    from focusjax.apps.grid.runner import open_cells, run_grid

    share_the_gpu()
    use_compilation_cache()
    plan = load_grid(source)
    cells = open_cells(plan, data, out, split.value, overrides_of(settings))
    print_tables(run_grid(plan, cells, out, only or (), bert_model, post), form)


@ratings_app.command()
def write(
    systems: SystemsArgument,
    study: Annotated[StudyName, typer.Option(help="The paper whose questions are asked.")],
    out: Annotated[Path, typer.Option(help="The folder for the sheet and its key.")],
    count: Annotated[int, typer.Option(min=1, help="The number of inputs.")] = 150,
    draw: Annotated[int, typer.Option(help="The seed of the inputs and their order.")] = 0,
    data: FirstRunData = None,
    split: SplitOption = Split.test,
) -> None:
    """Write a sheet of the systems' replies, shuffled and without their names."""
    from focusjax.evaluation.ratings import write_study

    write_study(_systems(systems, data, split), study.value, count, draw, out)


@ratings_app.command()
def read(
    folder: Annotated[Path, typer.Argument(help="The --out of `ratings write`.")],
    sheets: Annotated[list[Path], typer.Argument(help="A filled sheet from each rater.")],
    form: FormOption = Form.table,
    json: Json = False,
) -> None:
    """Report each system's mean ratings, and the raters' agreement."""
    from focusjax.apps.cli.output import print_json, print_tables
    from focusjax.apps.cli.tables import rating_tables
    from focusjax.evaluation.ratings import read_study

    report = read_study(folder, sheets)
    if json:
        print_json(report)
    else:
        print_tables(rating_tables(report), form)


def retrieve(
    data: Data,
    out: Annotated[Path, typer.Option(help="The predictions file to write.")],
    settings: Settings = None,
    split: SplitOption = Split.test,
) -> None:
    """Predict a split by L-Distance: the replies to the nearest training histories."""
    from focusjax.evaluation.retrieval import write_retrieved

    write_retrieved(data, out, split.value, overrides_of(settings))


def score(
    predictions: Annotated[Path, typer.Option(help="A file in the form that `eval` writes.")],
    data: Data,
    settings: Settings = None,
    split: SplitOption = Split.test,
    floors: Floors = True,
    json: Json = False,
) -> None:
    """Score any system's predictions. The settings are seed and data.*."""
    from focusjax.apps.cli.output import print_json, print_report
    from focusjax.evaluation.floors import floor_examples, make_report
    from focusjax.evaluation.systems import read_systems

    read = read_systems([predictions], data, split.value, overrides_of(settings))
    train = floor_examples(read.corpus, read.lead, floors)
    report = make_report(read.examples, read.candidates[str(predictions)], train)
    (print_json if json else print_report)(report | read.overlap.as_field())
