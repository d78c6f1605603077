"""Corpora of made-up words, of any size."""

import json
import random
import string
from pathlib import Path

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
