"""Measures what a mined sheet of approved replies costs in ROUGE-L, and a large one in time.

Usage: python -m benchmarks.assisting RUN
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.latency import report, seconds
from focusjax.apps.cli.process import keep_freed_memory, use_compilation_cache
from focusjax.corpus.mining import draft_bytes
from focusjax.evaluation.assisting import sample_conversations
from focusjax.evaluation.evaluate import Evaluation
from focusjax.inference.responder import Request, Responder
from focusjax.runs.mining import write_draft

SCORED_TURNS = 1000
TIMED_TURNS = 50
ROWS = 10_000


def scored(run: Path, name: str, overrides: dict[str, str]) -> Evaluation:
    evaluation = Evaluation(run, None, "test", overrides)
    evaluation.examples = sample_conversations(evaluation.examples, SCORED_TURNS)
    scores = evaluation.report(floors=False)
    print(f"{name}: ROUGE-L {scores['rougeL']:.1f}, best of three {scores['best3_rougeL']:.1f}")
    return evaluation


def main(run: Path, sheet: Path) -> None:
    free = scored(run, "free writing", {})
    write_draft(run, None, sheet)
    scored(run, "a mined sheet", {"decode.replies": str(sheet)})

    texts = list(dict.fromkeys(example.replies[0] for example in free.train_sample))[:ROWS]
    sheet.write_bytes(draft_bytes([(text[:1000], "", "") for text in texts]))
    responder = Responder(free.run.for_decoding({"decode.replies": str(sheet)}), static_shapes=True)
    requests = map(Request, free.examples[:TIMED_TURNS])
    times = [seconds(partial(responder.respond, [request])) for request in requests]
    report(f"{len(texts):,} rows", times[1:])  # The first request compiles.


if __name__ == "__main__":
    keep_freed_memory()
    use_compilation_cache()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder, "replies.csv"))
