"""Runs one part, in the process that `python -m benchmarks.accelerator` starts for it."""

import os
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from benchmarks.accelerator.results import Results
from benchmarks.peer import flush_denormals
from focusjax.apps.cli.process import keep_freed_memory, share_the_gpu

_LIBRARIES = "jax", "flax", "optax", "orbax", "torch", "libtpu", "nvidia-cudnn"


def _machine() -> dict[str, Any]:
    from focusjax.core.devices import describe_devices, device_memory

    versions = {str(package.name): package.version for package in distributions()}
    return {
        "devices": describe_devices(),
        "device_memory_mb": round(device_memory() / 1e6),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "xla_flags": os.getenv("XLA_FLAGS", ""),
        "libraries": {name: versions[name] for name in versions if name.startswith(_LIBRARIES)},
    }


def _language_model(part: str, tiny: bool, work: Path) -> Iterator[dict[str, Any]]:
    """Uses random weights in the shape of SmolLM2-135M, so that it needs no network."""
    from benchmarks.accelerator import values
    from benchmarks.made_up import SMOLLM2, TINY_LLAMA, write_backbone
    from focusjax.apps.bench import bench
    from focusjax.runs.presets import load_config

    write_backbone(work / "backbone", TINY_LLAMA if tiny else SMOLLM2)
    settings: dict[str, Any] = {"like": "frg_lm", "model.backbone": work / "backbone"}
    if tiny or part.startswith("values"):  # The CPU has to compute these too.
        settings["data.max_source_length"] = 128
    if part.startswith("values"):
        yield from values.against_the_cpu(settings)
    else:
        config = load_config(settings, {"model.precision": part.rpartition("-")[2]})
        yield bench(config, batch_sizes=(1, 4))


def _rows(part: str, preset: str, data: Path, work: Path) -> Iterator[dict[str, Any]]:
    from benchmarks.accelerator import learning, values
    from benchmarks.race import race

    kind, model = part.split("-")[:2]
    if kind == "compile":
        from benchmarks.accelerator import compiling

        return compiling.rows_of(model, work)
    if kind == "kernel":
        return values.try_kernel(preset, part.rpartition("-")[2])
    if model == "lm":
        return _language_model(part, preset.endswith("tiny"), work)
    if kind == "values":
        return values.against_the_cpu(preset)
    if kind == "train":
        return learning.train_and_score(model, preset, data, work / "run")
    if kind == "graphs":
        return race(preset, "tf32", peers=())
    precision: Any = part.rpartition("-")[2]
    return race(preset, precision, traces=work / "traces")


def main(part: str, preset: str, out: str, data: str, work: str) -> None:
    keep_freed_memory()
    if part.startswith("speed"):
        share_the_gpu()
        flush_denormals()
    results = Results(Path(out), part)
    agrees = True
    try:
        results.note(machine=_machine())
        for row in _rows(part, preset, Path(data), Path(work)):
            results.add(row)
            agrees &= row.get("agrees", True)
    except Exception as error:
        results.note(error=f"{type(error).__name__}: {error}"[:2000])
        if isinstance(error, ImportError):
            error.add_note("Bring the folder that `make wheels` fills on a machine with a network.")
        raise
    sys.exit(not agrees)


if __name__ == "__main__":
    main(*sys.argv[1:])
