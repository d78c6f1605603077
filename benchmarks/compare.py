"""focusjax against the PyTorch peer, on one device of whatever kind JAX finds.

Usage: python -m benchmarks.compare [PRESET ...] [--precision bfloat16] [OPTION ...]

Both run in this process, so they share the cores and the allocator's settings. They take turns,
and each figure is the median round's. The peer is timed with and without `torch.compile`, and the
faster counts. Where PyTorch cannot use the device, as on a TPU, focusjax is timed alone.
"""

from focusjax.cli.allocator import keep_freed_memory

keep_freed_memory()  # before any library starts its threads

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch some of the GPU

import jax
import numpy as np
import torch

from benchmarks.peer.layers import Compile, compiled, eager
from benchmarks.peer.search import beam_search
from benchmarks.peer.training import Trainer, peer_of
from focusjax.bench.arithmetic import flops_an_example, product_rate
from focusjax.bench.timing import calls_a_round, seconds_a_call
from focusjax.bench.workload import DISTINCT_BATCHES, REPLIES, Task, Workload
from focusjax.models.base import Stage
from focusjax.parallel import describe_devices
from focusjax.presets import load_config
from focusjax.training import step

PRESETS = ("frg_paper", "cvae_small", "cvae_paper")
_TOLERANCE = {"float32": 1e-4, "bfloat16": 2e-2}
_SETTLE_S = 0.1  # the other library's threads spin for a while after their work


def torch_device() -> str | None:
    on_gpu = "cuda" if torch.cuda.is_available() else None
    return {"cpu": "cpu", "gpu": on_gpu}.get(jax.default_backend())


def check_against_cpu(workload: Workload, accelerator: jax.Device) -> None:
    stage, batch = workload.stages[-1], jax.tree.map(lambda x: x[None], workload.batches(4)[0])
    validate = jax.jit(partial(step.validate, stage.model, None))
    arguments = workload.params(stage), batch, jax.random.key(0)
    here, on_cpu = (
        validate(*jax.device_put(arguments, device)).means()["bound"]
        for device in (accelerator, jax.devices("cpu")[0])
    )
    tolerance = _TOLERANCE[workload.config.model.precision]
    np.testing.assert_allclose(here, on_cpu, tolerance, err_msg="the device disagrees with the CPU")


def peer_training(workload: Workload, stage: Stage, fuse: Compile) -> Task:
    config = workload.config
    sparse = config.optimizer.name == "adagrad"
    peer = peer_of(stage.model, workload.params(stage), fuse, sparse).to(torch_device())
    weights = {name: float(w) for name, w in stage.model.loss_weights(jax.numpy.int32(1)).items()}
    trainer = Trainer(peer, config.optimizer, weights)
    batches = cycle(workload.batches(config.train.batch_size))
    return lambda: trainer.update(next(batches), getattr(torch, config.model.precision))


def peer_decoding(workload: Workload, fuse: Compile) -> Task:
    stage, decode = workload.stages[-1], workload.config.decode
    peer = peer_of(stage.model, workload.params(stage), fuse).to(torch_device()).eval()
    source = torch.tensor(workload.batches(decode.batch_size)[0].source).long()
    settings = stage.model.conditions(REPLIES), decode.beam_size, workload.rules
    rounded = workload.config.model.precision == "bfloat16"

    def decode_batch() -> Any:
        with torch.autocast(str(torch_device()), torch.bfloat16, enabled=rounded):
            return beam_search(peer, source, *settings)

    return decode_batch


def _seconds(task: Task, calls: int) -> float:
    time.sleep(_SETTLE_S)
    start = time.perf_counter()
    seconds_a_call(task, calls)
    if torch_device() == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def race(tasks: list[Task], rounds: int, warm_up: int) -> list[float]:
    """The median seconds a call. `warm_up` lets the peer compile for each mix of focuses."""
    calls = []
    for task in tasks:
        *_, seconds = (_seconds(task, 1) for _ in range(1 + warm_up))
        calls.append(calls_a_round(seconds / 2))
    timed = [list(map(_seconds, tasks, calls)) for _ in range(rounds)]
    return list(map(statistics.median, zip(*timed, strict=True)))


def compare(preset: str, options: argparse.Namespace, forms: dict[str, Compile]) -> None:
    config = load_config(preset)
    rows = config.train.micro_batch_size or config.train.batch_size
    overrides = {"model.precision": options.precision, "train.batch_size": rows}
    workload = Workload.of(load_config(preset, overrides))
    if jax.default_backend() != "cpu":
        check_against_cpu(workload, jax.devices()[0])
    flops, rate = flops_an_example(workload), product_rate(options.precision)

    def row(work: str, examples: int, ours: Task, peer: Callable[[Compile], Task]) -> None:
        torch.compiler.reset()
        tasks, warm_up = (
            [ours, *map(peer, forms.values())],
            DISTINCT_BATCHES if "focal" in work else 1,
        )
        own, *peers = (examples / seconds for seconds in race(tasks, options.rounds, warm_up))
        cells = (
            f"{own:,.1f}",
            " / ".join(f"{speed:,.1f}" for speed in peers),
            f"{own / max(peers):.2f}" if peers else "",
            "" if work == "decode" else f"{flops * own / rate:.0%} of {rate / 1e9:,.0f}",
        )
        print(f"| `{preset}` | {work} | {examples} | {' | '.join(cells)} |", flush=True)

    for stage in workload.stages:
        peer = partial(peer_training, workload, stage)
        row(f"train {stage.name}", rows, workload.training(stage, 1), peer)
    row("decode", config.decode.batch_size, workload.decoding(), partial(peer_decoding, workload))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--precision", choices=list(_TOLERANCE), default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    options = parser.parse_args(arguments)
    forms: dict[str, Compile] = {"eager": eager, "compiled": compiled}
    if options.eager:
        del forms["compiled"]
    forms = forms if torch_device() else {}
    torch.set_flush_denormal(True)  # as XLA does; its threads inherit this when they start
    torch.backends.cudnn.allow_tf32 = False  # float32 means float32 on both sides

    print(f"{describe_devices()}; PyTorch {torch.__version__}; {options.precision}; examples/s\n")
    peer = f"PyTorch, {' / '.join(forms) or 'which cannot use this device'}"
    print(f"| Preset | Work | Batch | focusjax | {peer} | Ratio | Share of GFLOP/s |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for preset in options.presets:
        compare(preset, options, forms)


if __name__ == "__main__":
    main()
