"""The commands that train: `demo`, `train`, `learn`, `finetune` and `bench`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from focusjax.apps.cli.options import (
    Data,
    Json,
    Preset,
    RunData,
    RunFolder,
    Settings,
    Split,
    SplitOption,
    overrides_of,
)
from focusjax.apps.cli.process import has_only_a_cpu, use_compilation_cache
from focusjax.core.errors import InputError

_MAX_DEVICES = 64
_MAX_BATCH_SIZE = 65_536


def demo(
    out: Annotated[Path, typer.Option(help="Where the corpus and runs go.")] = Path("runs/demo"),
) -> None:
    """Train the tiny models on synthetic court hearings, and show their suggestions."""
    if has_only_a_cpu():
        # Models this small take longer to optimize than to run. The user's own flags override this.
        flags = os.getenv("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {flags}"
    from focusjax.apps.cli.demo import run_demo

    use_compilation_cache()
    run_demo(out)


def train(
    config: Preset,
    data: Data,
    out: Annotated[Path, typer.Option(help="The run folder.")],
    settings: Settings = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start from scratch.")] = False,
    coordinator: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS:PORT|auto",
            help="Host 0's address, to train on several hosts. auto asks the cluster.",
        ),
    ] = "",
    hosts: Annotated[int, typer.Option(help="The number of hosts that train together.")] = 1,
    host_index: Annotated[int, typer.Option(help="This host's number, from 0.")] = 0,
) -> None:
    """Train a model. The same command again resumes it.

    Presets: frg_tiny, frg_small, frg_paper, cvae_tiny, cvae_small, cvae_paper, cvae_focused,
    cvae_focused_tiny, frg_guided, joint_small.

    Baselines: NAME_small, for lstm_att, pgn, tdlm, tas2s, mpg, s2s, mmi, marm, cmham, plain_cvae
    and dcvae.
    """
    from focusjax.core.hosts import join
    from focusjax.training.launch import train

    join(coordinator, hosts, host_index)
    use_compilation_cache()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    train(config, data, out, overrides_of(settings), overwrite=overwrite)


def learn(
    run: RunFolder,
    choices: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="What --record wrote.")],
    out: Annotated[Path, typer.Option(help="The folder of the next run.")],
    settings: Settings = None,
    data: RunData = None,
) -> None:
    """Train the next run on recorded choices, and say what got better and what worse."""
    from focusjax.apps.cli.output import print_changes
    from focusjax.training.learning import learn

    use_compilation_cache()
    print_changes(learn(run, choices, data, out, overrides_of(settings)))


def finetune(
    model: Annotated[str, typer.Argument(help="A model's name on Hugging Face, or its folder.")],
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for the model and its predictions.")],
    settings: Settings = None,
    split: SplitOption = Split.test,
) -> None:
    """Fine-tune a pretrained model as a baseline, and predict a split. It resumes too."""
    from focusjax.apps.torch_baselines.config import tuning_of
    from focusjax.apps.torch_baselines.finetune import finetune

    finetune(model, tuning_of(overrides_of(settings)), data, out, split.value)


def bench(
    config: Preset,
    settings: Settings = None,
    devices: Annotated[
        str, typer.Option(metavar="1,2,4", help="Train on each of these numbers of devices.")
    ] = "",
    batch_sizes: Annotated[
        str, typer.Option(metavar="16,64,256", help="Train and decode at each of these sizes.")
    ] = "",
    source_length: Annotated[
        int | None, typer.Option(min=3, max=32_768, help="The tokens of each input.")
    ] = None,
    target_length: Annotated[
        int | None, typer.Option(min=2, max=4096, help="The tokens of each reply, with its end.")
    ] = None,
    profile: Annotated[Path | None, typer.Option(help="Write JAX traces to this folder.")] = None,
    json: Json = False,
) -> None:
    """Time training and decoding on generated batches. It needs no corpus."""
    import jax

    from focusjax.apps.bench import bench
    from focusjax.apps.cli.output import print_bench, print_json
    from focusjax.runs.presets import load_config

    counts = _numbers("--devices", devices, _MAX_DEVICES)
    sizes = _numbers("--batch-sizes", batch_sizes, _MAX_BATCH_SIZE)
    jax.config.update("jax_enable_compilation_cache", False)  # It would hide the compile time.
    if counts:  # A machine without an accelerator simulates the devices.
        jax.config.update("jax_num_cpu_devices", max(counts))
    chosen = load_config(config, overrides_of(settings))
    figures = bench(chosen, counts, sizes, profile, source_length, target_length)
    (print_json if json else print_bench)(figures)


def _numbers(option: str, listed: str, maximum: int) -> list[int]:
    numbers = [int(n) if n.strip().isdecimal() else 0 for n in listed.split(",") if listed]
    if not all(1 <= number <= maximum for number in numbers):
        raise InputError(f"{option} {listed}: list numbers from 1 to {maximum:,}, as in 1,2,4")
    return sorted(set(numbers))
