"""Times focusjax against the PyTorch peer, and prints a Markdown table row by row.

Usage: python -m benchmarks.compare [PRESET ...] [--precision bfloat16] [OPTION ...]

The peer is timed with and without `torch.compile`, and the faster counts.
"""

from focusjax.apps.cli.process import keep_freed_memory, share_the_gpu

keep_freed_memory()  # This must come before any library starts its threads.
share_the_gpu()

import argparse
from typing import get_args

from benchmarks.peer import flush_denormals
from benchmarks.race import PEERS, race
from focusjax.core.devices import describe_devices
from focusjax.layers.kernels.products import Precision

PRESETS = ("frg_paper", "cvae_small", "cvae_paper")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--precision", choices=get_args(Precision), default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    flush_denormals()
    peers = PEERS[:1] if options.eager else PEERS

    print(f"{describe_devices()}; {options.precision}; examples/s\n")
    print(f"| Preset | Work | Batch | focusjax | PyTorch, {' / '.join(peers)} | Ratio |")
    print("|---|---|--:|--:|--:|--:|")
    for preset in options.presets:
        for row in race(preset, options.precision, peers, options.rounds):
            speeds = [f"{speed:,.1f}" for speed in row["peer_examples_per_s"].values()]
            cells = (
                "`{preset}` | {work} | {batch_size} | {examples_per_s:,.1f}".format(**row),
                " / ".join([*speeds, *row["peer_failures"].values()]),
                f"{row['ratio']:.2f}" if speeds else "",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
