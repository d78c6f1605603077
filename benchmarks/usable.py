"""Counts how often a system has a usable suggestion among its three, from a filled blind sheet.

Usage: python -m benchmarks.usable STUDY_FOLDER FILLED.csv

The sheet is that of `focusjax ratings write --study cvae`, which shows three replies to a history.
A quality of 0 means garbled or cut off, and 2 means usable.
"""

import sys
from pathlib import Path

import numpy as np

from focusjax.corpus.spreadsheets import read_filled
from focusjax.evaluation.ratings import KEY, Key

_COLUMNS = "quality 1", "quality 2", "quality 3"


def main(folder: Path, sheet: Path) -> None:
    key = Key.model_validate_json((folder / KEY).read_bytes())
    rows = [cells for _, cells in read_filled(sheet, ["item", *_COLUMNS])]
    print("| System | Turns | With a usable suggestion | Usable suggestions | Garbled or cut off |")
    for system in key.systems:
        rated = [row for row in rows if key.items[row["item"]] == system]
        marks = np.array([[int(row[column]) for column in _COLUMNS] for row in rated])
        shares = (marks == 2).any(1).mean(), (marks == 2).mean(), (marks == 0).mean()
        print(f"| {system} | {len(rated)} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
