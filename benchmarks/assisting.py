"""What a mined sheet costs in overlap, a large sheet in time, and nonsense in confidence.

Usage: python -m benchmarks.assisting RUN
"""

import random
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.latency import seconds
from focusjax.apps.cli.process import keep_freed_memory, use_compilation_cache
from focusjax.corpus.examples import Example
from focusjax.corpus.mining import draft_bytes
from focusjax.corpus.records import Turn
from focusjax.evaluation.assisting import some_conversations
from focusjax.evaluation.evaluate import Evaluation
from focusjax.inference.responder import Request, Responder
from focusjax.runs.mining import write_draft

TURNS, TIMED, ROWS = 1000, 50, 10_000
NONSENSE = "asdf qwer", "zxcv 1234 !!", "lorem ipsum dolor sit amet", "jjjjjjjj", "龘靐齉 鱻麤"


def scored(run: Path, name: str, overrides: dict[str, str]) -> Evaluation:
    evaluation = Evaluation(run, None, "test", overrides)
    evaluation.examples = some_conversations(evaluation.examples, TURNS)
    scores = evaluation.report(floors=False)
    print(f"{name}: ROUGE-L {scores['rougeL']:.1f}, best of three {scores['best3_rougeL']:.1f}")
    return evaluation


def ending_in(text: str, example: Example) -> Example:
    *earlier, last = example.history
    return Example(example.id, (*earlier, Turn(last.speaker, text)), example.position)


def main(run: Path, sheet: Path) -> None:
    free, chance = scored(run, "free writing", {}), random.Random(0)
    tenth = np.quantile([own[0].confidence or 0 for own in free.candidates], 0.1)
    asked = (ending_in(text, own) for text in NONSENSE for own in chance.sample(free.examples, 20))
    firsts = [own[0].confidence or 0 for own in free.responder.respond(map(Request, asked))]
    print(f"nonsense in the least confident tenth: {sum(firsts <= tenth)} of {len(firsts)}")

    write_draft(run, None, sheet)
    scored(run, "a mined sheet", {"decode.replies": str(sheet)})

    texts = list(dict.fromkeys(example.replies[0] for example in free.train_sample))[:ROWS]
    sheet.write_bytes(draft_bytes([[text[:1000]] for text in texts]))
    responder = Responder(free.run.for_decoding({"decode.replies": str(sheet)}), static_shapes=True)
    times = [seconds(partial(responder.respond, [Request(own)])) for own in free.examples[:TIMED]]
    median, slowest = 1000 * statistics.median(times[1:]), 1000 * max(times[1:])
    print(f"{len(texts):,} rows: a median of {median:.0f} ms, and at most {slowest:.0f} ms")


if __name__ == "__main__":
    keep_freed_memory()
    use_compilation_cache()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder, "replies.csv"))
