"""Whether replies attend to a marked word, and take it up.

Usage: python -m benchmarks.steering RUN SPLIT COUNT [KEY=VALUE ...]

The marked word is drawn from the last turn: five letters or more, or two Han characters, and in
the run's vocabulary. Attention is the share on its tokens, averaged over the first reply's steps.
A reply that begins with the word has most often had it forced in.
"""

import random
import sys
from pathlib import Path

from benchmarks.scoring import examples_of, markable, with_interval
from focusjax.corpus.words import spans
from focusjax.evaluation.metrics import rouge
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run


def main(folder: Path, split: str, count: int, overrides: dict[str, str]) -> None:
    run = Run.open(folder).for_decoding(overrides)
    codec, responder, chance = run.codec, Responder(run, static_shapes=True), random.Random(0)
    cases = []
    for example in examples_of(folder, split, count):
        if words := markable(codec, example, 5):
            cases.append((example, chance.choice(words)))

    print(f"| {len(cases)} inputs | Attention on it | Replies with it | First | ROUGE-L |")
    for name, steered in (("unsteered", False), ("steered", True)):
        rows = []
        for example, word in cases:
            [[own]] = responder.explain([Request(example, 1, dwell_on=[word] * steered)])
            text, attention = own.candidate.text, own.coverage[own.source.marked([word])].sum()
            overlap = rouge(text, example.replies)["rougeL"]
            starts = [place.start for place in spans(text, word)]
            rows.append((100 * attention, 100 * bool(starts), 100 * (0 in starts), overlap))
        examples = [example for example, _ in cases]
        cells = (with_interval(column, examples) for column in zip(*rows, strict=True))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), dict(s.split("=") for s in sys.argv[4:]))
