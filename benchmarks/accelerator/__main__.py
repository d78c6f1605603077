"""Checks focusjax on this machine's GPU or TPU, in parts of under eight minutes each.

Run it from a clone. It needs no installation of focusjax and no network: what Python lacks comes
from the folder that `make wheels` fills. Each result is added to OUT/results.json as it comes.

The parts that start with `compile` run only if they are named. They need no GPU, but the cuda13
extra, and count the launches and the memory of programs for an H100.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from benchmarks.accelerator.results import Results
from benchmarks.accelerator.wheels import unpack_missing

ROOT = Path(__file__).parents[2]
SECONDS = 470
PARTS = (
    *(f"values-{model}" for model in ("frg", "cvae", "lm")),
    *(f"speed-{m}-{p}" for m in ("frg", "cvae") for p in ("float32", "tf32", "bfloat16")),
    *(f"speed-lm-{precision}" for precision in ("float32", "bfloat16")),
    *(f"{kind}-{model}" for kind in ("graphs", "train") for model in ("frg", "cvae")),
    *(f"kernel-frg-{kernel}" for kernel in ("cudnn", "pallas")),
    *(f"compile-{what}" for what in ("frg", "cvae", "lm", "kernels", "large")),
)
# XLA leaves loops out of its CUDA graphs unless it is asked.
_LOOPS_IN_GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"all by default; or names, or their starts: {', '.join(PARTS)}"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator"))
    parser.add_argument(
        "--data", type=Path, default=Path("data"), help="holds multiwoz and dailydialog_pp"
    )
    parser.add_argument("--wheels", type=Path, default=ROOT / "wheels")
    parser.add_argument("--tiny", action="store_true", help="a quick trial, with the tiny presets")
    options = parser.parse_args()
    for start in options.parts:
        if not any(part.startswith(start) for part in PARTS):
            parser.error(f"no part starts with {start}; choose from {', '.join(PARTS)}")
    named = [part for part in PARTS if part.startswith(tuple(options.parts))]
    options.parts = named or [part for part in PARTS if not part.startswith("compile")]
    return options


def _environment(part: str, packages: Path) -> dict[str, str]:
    paths = filter(None, [str(packages), str(ROOT), os.getenv("PYTHONPATH")])
    changes = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    if "cpu" not in (platforms := os.getenv("JAX_PLATFORMS") or "cpu"):  # The CPU is the reference.
        changes["JAX_PLATFORMS"] = f"{platforms},cpu"
    if part.startswith("graphs"):
        changes["XLA_FLAGS"] = f"{_LOOPS_IN_GRAPHS} {os.getenv('XLA_FLAGS', '')}"
    if part.startswith("compile"):  # Autotuning would run kernels.
        changes |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_gpu_autotune_level=0"}
    return os.environ | changes


def _run(part: str, options: argparse.Namespace, packages: Path) -> bool:
    """Runs a part in a process of its own, so that a crash or a hang loses no other part."""
    results = Results(options.out, part)
    results.begin()
    start = time.monotonic()
    with TemporaryDirectory() as work:
        preset = f"{part.split('-')[1]}_{'tiny' if options.tiny else 'paper'}"
        arguments = part, preset, options.out, options.data, work
        try:
            status = subprocess.run(
                [sys.executable, "-m", "benchmarks.accelerator.part", *map(str, arguments)],
                env=_environment(part, packages),
                timeout=SECONDS,
            ).returncode
            outcome = "failed" if status else "passed"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
        for trace in Path(work, "traces").glob("*/plugins/profile/*/*"):
            with ZipFile(options.out / "traces.zip", "a", ZIP_DEFLATED) as archive:
                archive.write(trace, part / trace.relative_to(Path(work, "traces")))
    results.note(outcome=outcome, seconds=round(time.monotonic() - start))
    print(f"{part}: {outcome} after {time.monotonic() - start:.0f} s", flush=True)
    return outcome == "passed"


def main() -> None:
    options = _options()
    with TemporaryDirectory() as packages:
        unpack_missing(options.wheels, Path(packages))
        passed = [_run(part, options, Path(packages)) for part in options.parts]
    print(f"{sum(passed)} of {len(passed)} parts passed; the results are in {options.out}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
