"""Three updates a stage of a paper preset at full size, on a corpus of made-up words.

Usage: python benchmarks/paper_size.py frg_paper|cvae_paper FOLDER
"""

import json
import random
import string
import sys
from pathlib import Path

from focusjax.cli.app import main

WORDS = 70_000  # enough to fill 50,003 rows
FOCUSES = 7  # as in the FRG paper's court hearings


def write_corpus(folder: Path, turns: int, length: int, conversations: int) -> None:
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(WORDS)]

    def turn(number: int) -> dict[str, str]:
        text = " ".join(chance.choices(words, k=length))
        if number % 2 == 0:
            return {"speaker": "party", "text": text}
        return {"speaker": "judge", "text": text, "focus": str(chance.randrange(FOCUSES))}

    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", conversations), ("valid", 4)):
        records = ({"turns": [turn(number) for number in range(turns)]} for _ in range(count))
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))


if __name__ == "__main__":
    preset, folder = sys.argv[1], Path(sys.argv[2])
    if preset == "frg_paper":  # histories of up to 200 tokens
        write_corpus(folder / "corpus", turns=16, length=13, conversations=800)
    else:  # short pairs, since an update has 1,024 of them
        write_corpus(folder / "corpus", turns=2, length=4, conversations=20 * 1024)
    settings = ["data.tokenizer=words", "train.max_steps=3", "train.log_every=1", "train.buckets=1"]
    main(["train", preset, "--data", f"{folder}/corpus", "--out", f"{folder}/run", *settings])
