"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from focusjax.cli.allocator import collect_garbage_seldom, keep_freed_memory
from focusjax.cli.comparing_commands import compare, grid, ratings_app
from focusjax.cli.data_commands import data_app, focuses_app
from focusjax.cli.options import (
    DATA_HELP,
    Floors,
    Json,
    OwnData,
    Preset,
    RunFolder,
    Settings,
    Split,
    SplitOption,
    overrides_of,
)
from focusjax.cli.using_commands import chat, generate, report, serve
from focusjax.errors import InputError, TrainingError

app = typer.Typer(
    help="Focus-aware dialogue response generation: FRG and the focus-constrained CVAE.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data_app, name="data")
app.add_typer(focuses_app, name="focuses")
app.add_typer(ratings_app, name="ratings")

_MOST_DEVICES = 64


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"focusjax {version('focusjax')} (JAX {version('jax')}, Flax {version('flax')})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Where the corpus and runs go.")] = Path("runs/demo"),
) -> None:
    """Train both tiny models on synthetic court hearings, and show their suggestions."""
    # Models this small take longer to optimize than to run. The user's own flags override this.
    os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {os.getenv('XLA_FLAGS', '')}"
    from focusjax.cli.demo import run_demo

    run_demo(out)


@app.command()
def train(
    config: Preset,
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The run folder.")],
    settings: Settings = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start again.")] = False,
    coordinator: Annotated[
        str, typer.Option(metavar="ADDRESS:PORT", help="Host 0's, to train on several hosts.")
    ] = "",
    hosts: Annotated[int, typer.Option(help="How many hosts train together.")] = 1,
    host: Annotated[int, typer.Option(help="This host's number, from 0.")] = 0,
) -> None:
    """Train a model. The same command again resumes it.

    Presets: frg_tiny, frg_small, frg_paper, cvae_tiny, cvae_small, cvae_paper, joint_small.

    Baselines: NAME_small, for lstm_att, pgn, tdlm, tas2s, mpg, s2s, mmi, marm, cmham, plain_cvae
    and dcvae.
    """
    from focusjax.hosts import join
    from focusjax.training import job

    if coordinator or (hosts, host) != (1, 0):
        join(coordinator, hosts, host)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    job.train(config, data, out, overrides_of(settings), overwrite=overwrite)


@app.command()
def finetune(
    model: Annotated[str, typer.Argument(help="A model's name on Hugging Face, or its folder.")],
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The folder for the model and its predictions.")],
    settings: Settings = None,
    split: SplitOption = Split.test,
) -> None:
    """Fine-tune a pretrained model as a baseline, and predict a split. It resumes too."""
    from focusjax.pretrained import job
    from focusjax.pretrained.config import tuning_of

    job.finetune(model, tuning_of(overrides_of(settings)), data, out, split.value)


@app.command()
def retrieve(
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The predictions file to write.")],
    settings: Settings = None,
    split: SplitOption = Split.test,
) -> None:
    """Predict a split by L-Distance: the replies to the nearest training histories."""
    from focusjax.evaluation.retrieval import write_retrieved

    write_retrieved(data, out, split.value, overrides_of(settings))


@app.command("eval")
def evaluate(
    run: RunFolder,
    settings: Settings = None,
    data: OwnData = None,
    split: SplitOption = Split.test,
    floors: Floors = True,
    json: Json = False,
) -> None:
    """Predict every example of a split, write predictions.jsonl and score it."""
    from focusjax.cli.output import print_report
    from focusjax.evaluation import job

    print_report(job.evaluate(run, data, split.value, overrides_of(settings), floors), json)


@app.command()
def score(
    predictions: Annotated[Path, typer.Option(help="A file in the form that `eval` writes.")],
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    settings: Settings = None,
    split: SplitOption = Split.test,
    floors: Floors = True,
    json: Json = False,
) -> None:
    """Score any system's predictions. The settings are seed and data.*."""
    from focusjax.cli.output import print_report
    from focusjax.evaluation.report import floor_examples, make_report
    from focusjax.evaluation.systems import read_systems

    corpus, lead, examples, own = read_systems(
        [predictions], data, split.value, overrides_of(settings)
    )
    train = floor_examples(corpus, lead, floors)
    print_report(make_report(examples, own[str(predictions)], train), json)


for command in (compare, grid, generate, chat, serve, report):
    app.command()(command)


@app.command()
def bench(
    config: Preset,
    settings: Settings = None,
    devices: Annotated[
        str, typer.Option(metavar="1,2,4", help="Train on each of these numbers of devices.")
    ] = "",
    profile: Annotated[Path | None, typer.Option(help="Write JAX traces to this folder.")] = None,
    json: Json = False,
) -> None:
    """Time training and decoding on generated batches. It needs no corpus."""
    import jax

    from focusjax.bench import job
    from focusjax.cli.output import print_bench
    from focusjax.presets import load_config

    counts = [int(n) if n.strip().isdecimal() else 0 for n in devices.split(",") if devices]
    if not all(1 <= count <= _MOST_DEVICES for count in counts):
        raise InputError(
            f"--devices {devices}: list numbers from 1 to {_MOST_DEVICES}, as in 1,2,4"
        )
    jax.config.update("jax_enable_compilation_cache", False)  # or compile time would mean nothing
    if counts:  # a machine without an accelerator simulates them
        jax.config.update("jax_num_cpu_devices", max(counts))
    print_bench(job.bench(load_config(config, overrides_of(settings)), counts, profile), json)


def main(arguments: list[str] | None = None) -> None:
    keep_freed_memory()
    collect_garbage_seldom()
    try:
        app(arguments, prog_name="focusjax")
    except (InputError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
