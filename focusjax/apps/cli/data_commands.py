"""The commands under `focusjax data`, `focusjax focuses` and `focusjax replies`."""

from pathlib import Path
from typing import Annotated

import typer

from focusjax.apps.cli.options import (
    DataArgument,
    Json,
    ModelName,
    RunData,
    RunFolder,
    Settings,
    model_name_of,
    overrides_of,
)
from focusjax.core.errors import InputError

data_app = typer.Typer(help="Prepare, inspect, split or label a corpus.", no_args_is_help=True)
focuses_app = typer.Typer(help="Describe a run's focuses, or rename them.", no_args_is_help=True)
replies_app = typer.Typer(help="Draft a sheet of approved replies.", no_args_is_help=True)


@data_app.command()
def inspect(
    path: DataArgument,
    settings: Settings = None,
    config: Annotated[
        str | None,
        typer.Option(
            help="The preset to tokenize with. The default is frg_small, or cvae_small for posts."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Show what a corpus holds, and what a model would see of it."""
    from focusjax.apps.cli.output import print_findings, print_json
    from focusjax.corpus.splits import load_corpus
    from focusjax.focuses.labels import config_for_sheet
    from focusjax.runs.presets import load_config
    from focusjax.tokens import inspection

    chosen = config_for_sheet(path, load_config(config or "frg_small", overrides_of(settings)))
    corpus = load_corpus(path, chosen.seed, chosen.data)
    wants_focuses = chosen.data.has_labeller or chosen.data.labels
    if not (config or wants_focuses or any(record.turns for record in corpus.split("train"))):
        chosen = load_config("cvae_small", overrides_of(settings))
    (print_json if json else print_findings)(inspection.inspect(corpus, chosen))


@data_app.command()
def prepare(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="multiwoz, dailydialog_pp, esconv, sgd or meddg.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to write the three splits to.")],
    original: Annotated[
        Path | None,
        typer.Option("--from", help="Your copy of the original, instead of a download."),
    ] = None,
) -> None:
    """Turn a public corpus into a folder for --data."""
    from focusjax.corpus import public

    public.prepare(name, out, original)


@data_app.command()
def split(
    path: DataArgument,
    out: Annotated[Path, typer.Option(help="The folder to write the three splits to.")],
    settings: Settings = None,
) -> None:
    """Write a corpus as JSON Lines, split as `train` splits it."""
    from focusjax.core.config import ReadingConfig
    from focusjax.core.console import console, counted
    from focusjax.core.files import check_writable
    from focusjax.core.settings import checked
    from focusjax.corpus.folders import has_corpus
    from focusjax.corpus.splits import load_corpus

    config = checked(ReadingConfig, overrides_of(settings))
    if out.is_file() or (out.is_dir() and (has_corpus(out) or out.resolve() == path.resolve())):
        raise InputError(f"{out} is a file, or has a corpus already; choose another --out")
    check_writable(out)
    corpus = load_corpus(path, config.seed, config.data)
    corpus.write(out)
    written = (
        f"{name}.jsonl ({counted(len(records), 'record')})"
        for name, records in corpus.splits.items()
    )
    console.print(f"wrote {', '.join(written)} to {out}")


@data_app.command()
def to_label(
    path: DataArgument,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    settings: Settings = None,
    count: Annotated[int, typer.Option(min=1, max=5000, help="The number of examples.")] = 100,
) -> None:
    """List the examples most worth labelling next. `train` reads them with data.labels=FILE."""
    from focusjax.focuses.choosing import write_sheet
    from focusjax.focuses.labels import config_for_sheet
    from focusjax.runs.presets import load_config

    config = config_for_sheet(path, load_config("frg_small", overrides_of(settings)))
    write_sheet(path, config, count, out)


@focuses_app.command()
def show(
    run: RunFolder, settings: ModelName = None, data: RunData = None, json: Json = False
) -> None:
    """Show each focus's share, characteristic words and typical replies."""
    from focusjax.apps.cli.output import print_focuses, print_json
    from focusjax.runs.focus_names import describe_focuses

    (print_json if json else print_focuses)(describe_focuses(run, data, model_name_of(settings)))


@focuses_app.command()
def rename(run: RunFolder, old: str, new: str, settings: ModelName = None) -> None:
    """Give a discovered focus a name of your own."""
    from focusjax.runs.focus_names import rename_focus

    rename_focus(run, old, new, model_name_of(settings))


@replies_app.command()
def mine(
    run: RunFolder,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The sheet to write.")],
    settings: ModelName = None,
    data: RunData = None,
) -> None:
    """List the replies that recur in training. Edit the list, and give it as decode.replies."""
    from focusjax.runs.mining import write_draft

    write_draft(run, data, out, model_name_of(settings))
