"""This module makes up court hearings about loans, for the demo and the tests.

The judge works through the focuses in order. Which ones come up depends on what the parties
have said, and the questions hold names and sums that can only be copied from the history.
"""

import json
import random
from pathlib import Path
from typing import Any

from focusjax.core.files import write_new

_SYLLABLES = ("ba", "den", "fi", "gor", "ka", "lin", "mo", "nar", "pe", "ros", "su", "tev")

# Each focus has two questions, and each question has its answer.
_EXCHANGES = {
    "Principal": (
        ("Did {borrower} receive the {loan} yuan?", "Yes, I received it."),
        ("When was the loan of {loan} yuan paid out?", "It was paid out last spring."),
    ),
    "Interest": (
        ("Was the interest of {rate} percent agreed in writing?", "It is on the note."),
        ("Has {borrower} paid any interest?", "Only for two months."),
    ),
    "Guarantee": (
        ("Did {guarantor} sign as the guarantor?", "Yes, at the bank."),
        ("What did {guarantor} promise to cover?", "The whole debt."),
    ),
    "Repayment": (
        ("How much has {borrower} paid back?", "About half so far."),
        ("Is any of the {loan} yuan still owed?", "Most of it is still owed."),
    ),
    "Closing": (
        ("Will both sides accept mediation?", "We will."),
        ("The court will now adjourn.", "Thank you."),
    ),
}


def make_hearing(rng: random.Random, name: str) -> dict[str, Any]:
    def person() -> str:
        return "".join(rng.sample(_SYLLABLES, 2)).capitalize()

    facts = {
        "borrower": person(),
        "guarantor": person(),
        "loan": rng.randrange(10, 100) * 100,
        "rate": rng.randrange(2, 10),
    }
    claim = ["I lent {borrower} {loan} yuan."]
    focuses = ["Principal"]
    for focus, sentence in (
        ("Interest", "The interest was {rate} percent."),
        ("Guarantee", "Then {guarantor} guaranteed it."),
    ):
        if rng.random() < 0.6:
            claim.append(sentence)
            focuses.append(focus)
    if rng.random() < 0.7:
        focuses.append("Repayment")

    turns = [{"speaker": "plaintiff", "text": " ".join(claim).format(**facts)}]
    for focus in [*focuses, "Closing"]:
        question, answer = rng.choice(_EXCHANGES[focus])
        turns.append({"speaker": "judge", "text": question.format(**facts), "focus": focus})
        turns.append({"speaker": "defendant", "text": answer})
    return {"id": name, "synthetic": True, "turns": turns}


def write_hearings(folder: Path, count: int) -> None:
    """Writes `count` hearings for training, and a twentieth as many for valid and for test."""
    rng = random.Random(0)
    held_out = max(1, count // 20)
    contents = {}
    for split, size in (("train", count), ("valid", held_out), ("test", held_out)):
        hearings = (make_hearing(rng, f"synthetic-{split}-{number}") for number in range(size))
        lines = "".join(json.dumps(hearing) + "\n" for hearing in hearings)
        contents[folder / f"{split}.jsonl"] = lines.encode()
    write_new(contents)
