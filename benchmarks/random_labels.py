"""A copy of a corpus with random focuses: the control for discovered ones.

Usage: python -m benchmarks.random_labels DATA OUT COUNT
"""

import random
import sys
from dataclasses import replace
from pathlib import Path

from focusjax.core.config import DataConfig
from focusjax.corpus.examples import find_lead
from focusjax.corpus.records import json_line
from focusjax.corpus.splits import load_corpus


def main(data: Path, out: Path, count: int) -> None:
    corpus, chance = load_corpus(data, 0, DataConfig()), random.Random(0)
    lead = find_lead(corpus.split("train"), None)
    out.mkdir(parents=True)
    for name, records in corpus.splits.items():
        with (out / f"{name}.jsonl").open("wb") as file:
            for record in records:
                turns = tuple(
                    replace(turn, focus=str(chance.randrange(count)))
                    if turn.speaker == lead
                    else turn
                    for turn in record.turns or ()
                )
                file.write(json_line(replace(record, turns=turns)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
