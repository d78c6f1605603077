"""Registers the commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from focusjax import __version__
from focusjax.apps.cli.comparing_commands import compare, grid, ratings_app, retrieve, score
from focusjax.apps.cli.data_commands import data_app, focuses_app, replies_app
from focusjax.apps.cli.process import collect_garbage_seldom, keep_freed_memory, print_any_text
from focusjax.apps.cli.training_commands import bench, demo, finetune, learn, train
from focusjax.apps.cli.using_commands import chat, evaluate, export, generate, report, serve
from focusjax.core.errors import InputError, TrainingError
from focusjax.core.files import check_writable, refuse_buckets

app = typer.Typer(
    help="Focus-aware dialogue response generation: FRG and the focus-constrained CVAE.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data_app, name="data")
app.add_typer(focuses_app, name="focuses")
app.add_typer(replies_app, name="replies")
app.add_typer(ratings_app, name="ratings")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"focusjax {__version__} (JAX {version('jax')}, Flax {version('flax')})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


_FOR_A_RUN = demo, train, evaluate, generate, chat, serve, learn, report, export
_FOR_COMPARING = score, compare, retrieve, finetune, grid, bench
for command in (*_FOR_A_RUN, *_FOR_COMPARING):
    app.command("eval" if command is evaluate else None)(command)


def _check_outputs(arguments: list[str]) -> None:
    """Checks every command's output paths before it does any work."""
    split = (argument.partition("=")[::2] for argument in arguments)
    for option, value in (*pairwise(arguments), *split):
        if option in ("--out", "--record", "--profile") and value:
            from focusjax.runs.folder import check_outside_exports

            check_outside_exports(Path(value))
            if option == "--out":
                check_writable(Path(value))


def main(arguments: list[str] | None = None) -> None:
    keep_freed_memory()
    collect_garbage_seldom()
    print_any_text()
    try:
        given = sys.argv[1:] if arguments is None else arguments
        refuse_buckets(*given, *(argument.partition("=")[2] for argument in given))
        _check_outputs(given)
        app(arguments, prog_name="focusjax")
    except (InputError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
