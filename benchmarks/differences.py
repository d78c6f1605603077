"""Predictions files beside the first, with paired intervals. `focusjax eval` writes such files.

Usage: python -m benchmarks.differences RUN SPLIT PREDICTIONS ...
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.scoring import examples_of, with_interval
from focusjax.evaluation.metrics import rouge
from focusjax.evaluation.report import read_predictions


def main(run: Path, split: str, files: list[Path]) -> None:
    examples = examples_of(run, split, sys.maxsize)

    def scores(file: Path) -> np.ndarray:
        by_id = read_predictions(file)
        each = [
            [rouge(c.text, e.replies, ["rougeL"])["rougeL"] for c in by_id[e.id]] for e in examples
        ]
        return np.array([(own[0], max(own)) for own in each]).T

    tables = {file: scores(file) for file in files}
    print("| File | ROUGE-L | Against the first | Best of 3 | Against the first |")
    for file, table in tables.items():
        pairs = zip(table, tables[files[0]], strict=True)
        cells = (
            f"{own.mean():.1f} | {with_interval(own - first, examples)}" for own, first in pairs
        )
        print(f"| {file} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], list(map(Path, sys.argv[3:])))
