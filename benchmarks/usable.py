"""Has several systems' suggestions marked blind on one sheet, and counts the marks.

Usage: python -m benchmarks.usable STEP DATA LEAD [PREDICTIONS ...] [--marks FILE ...]

`inputs` prints a fixed sample of turns, for each system to answer as `focusjax generate` does.
`sheet` prints their suggestions, unnamed and shuffled, under the instructions for a marker.
`count` prints each system's shares, as the mean over the markers' files.
"""

import argparse
import json
import random
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from focusjax.core.candidates import Candidate, Prediction
from focusjax.core.config import DataConfig
from focusjax.corpus.examples import Example, examples_of
from focusjax.corpus.splits import load_corpus
from focusjax.corpus.words import is_filler
from focusjax.evaluation.metrics import rouge_l

INSTRUCTIONS = """\
Under the last turns of each conversation stand suggestions for what the {lead} says next.
Give each of them one mark, as a line such as `7.2 U`.

G  garbled: nonsense, or cut off
M  misfit: well-formed, but wrong or illogical, or it ignores what was said, or asks what was just
   answered
F  filler: a bare "Okay." that fits
U  usable: it fits, and could be said as it stands, though it is general
S  specific: usable, and it could not be said in most other conversations
"""
_TURNS_SHOWN = 4
_TURNS_OF_A_CONVERSATION = 2

Answers = Sequence[Sequence[Candidate]]  # A system has some suggestions for each turn.
Marks = Sequence[str]  # Each turn has a letter for each of a system's suggestions.


def sample(data: Path, lead: str, split: str, count: int) -> list[Example]:
    examples = examples_of(load_corpus(data, 0, DataConfig()).split(split), lead)
    conversations = [list(own) for _, own in groupby(examples, lambda e: e.conversation_id)]
    rng = random.Random(0)
    rng.shuffle(conversations)
    drawn = (rng.sample(own, min(len(own), _TURNS_OF_A_CONVERSATION)) for own in conversations)
    return [e for own in drawn for e in sorted(own, key=lambda e: e.position)][:count]


def shuffled(systems: Sequence[Answers]) -> list[list[str]]:
    """Returns each turn's distinct texts, in an order that does not depend on the systems'."""
    by_turn = [sorted({c.text for own in turn for c in own}) for turn in zip(*systems, strict=True)]
    rng = random.Random(0)
    return [rng.sample(texts, len(texts)) for texts in by_turn]


def sheet(examples: Sequence[Example], systems: Sequence[Answers], lead: str) -> str:
    lines = [INSTRUCTIONS.format(lead=lead)]
    for number, (example, texts) in enumerate(zip(examples, shuffled(systems), strict=True)):
        lines += [f"{turn.speaker}: {turn.text}" for turn in example.recent(_TURNS_SHOWN)]
        lines += [f"    {number}.{place} {text}" for place, text in enumerate(texts)] + [""]
    return "\n".join(lines)


def marks_of(filled: str, systems: Sequence[Answers]) -> list[Marks]:
    given = dict(line.split() for line in filled.splitlines() if line.strip())
    by_text = [
        {text: given.pop(f"{number}.{place}", "?") for place, text in enumerate(texts)}
        for number, texts in enumerate(shuffled(systems))
    ]
    if given or not {mark for marks in by_text for mark in marks.values()} <= set("GMFUS"):
        sys.exit("give the predictions that made the sheet, and one of its marks for each line")
    return [
        ["".join(marks[c.text] for c in own) for marks, own in zip(by_text, answers, strict=True)]
        for answers in systems
    ]


def shares(examples: Sequence[Example], answers: Answers, marks: Marks) -> dict[str, float]:
    """A turn with no suggestion counts as unusable."""
    firsts = np.array([own.startswith(("U", "S")) for own in marks])
    every = "".join(marks)
    overlaps = (
        rouge_l(own[0].text, e.replies) for e, own in zip(examples, answers, strict=True) if own
    )
    figures = {
        "The first is usable": 100 * firsts.mean(),
        "One of three is": 100 * np.mean(["U" in own or "S" in own for own in marks]),
        "One is specific": 100 * np.mean(["S" in own for own in marks]),
        "Suggestions that do not fit": 100 * (every.count("G") + every.count("M")) / len(every),
        "ROUGE-L": sum(overlaps) / len(examples),
    }
    rated = [
        (mark in "US", candidate.confidence)
        for mark, candidate in zip(every, (c for own in answers for c in own), strict=True)
        if candidate.confidence is not None and mark in "MUS" and not is_filler(candidate.text)
    ]
    if rated:
        order = np.argsort([-(own[0].confidence or 0) if own else 0 for own in answers])
        figures["The first, in the surest third"] = 100 * firsts[order[: len(order) // 3]].mean()
        figures["AUC"] = roc_auc_score(*zip(*rated, strict=True))
    return figures


def _answers(path: Path, examples: Sequence[Example]) -> Answers:
    predictions = list(map(Prediction.model_validate_json, path.read_bytes().splitlines()))
    if [own.id for own in predictions] != [example.id for example in examples]:
        sys.exit(f"{path} does not answer the turns that `inputs` prints")
    return [own.candidates for own in predictions]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("step", choices=["inputs", "sheet", "count"])
    parser.add_argument("data", type=Path)
    parser.add_argument("lead")
    parser.add_argument("predictions", type=Path, nargs="*")
    parser.add_argument("--marks", type=Path, nargs="+")
    parser.add_argument("--split", default="test")
    parser.add_argument("--turns", type=int, default=150)
    options = parser.parse_args()
    examples = sample(options.data, options.lead, options.split, options.turns)
    systems = [_answers(path, examples) for path in options.predictions]
    if options.step == "inputs":
        for example in examples:
            turns = [{"speaker": turn.speaker, "text": turn.text} for turn in example.history]
            print(json.dumps({"id": example.id, "turns": turns}))
    elif options.step == "sheet":
        sys.stdout.buffer.write(sheet(examples, systems, options.lead).encode())
    elif not options.marks:
        parser.error("count needs --marks")
    else:
        markers = [marks_of(path.read_text("utf-8"), systems) for path in options.marks]
        for number, path in enumerate(options.predictions):
            each = [shares(examples, systems[number], marks[number]) for marks in markers]
            means = {name: round(np.mean([own[name] for own in each]), 2) for name in each[0]}
            print(json.dumps({"system": path.stem, **means}))


if __name__ == "__main__":
    main()
