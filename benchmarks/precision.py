"""Measures what `model.precision=auto` costs a run of `frg_lm` on its validation split.

Usage: python -m benchmarks.precision RUN [COUNT]

Replies are scored one token at a time, as a search does, since only that multiplies in int8.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from focusjax.corpus.examples import Example, examples_of
from focusjax.corpus.splits import load_corpus
from focusjax.evaluation.assisting import sample_conversations
from focusjax.inference.responder import Responder
from focusjax.runs.run import Run

MOST_COST = 0.02  # It is in nats per token.


def token_nlls(run: Run, precision: str, examples: Sequence[Example]) -> np.ndarray:
    responder = Responder(run.for_decoding({"model.precision": precision}))
    probs = []
    for example in examples:
        completer = responder.completer(example)
        ids = tuple(run.codec.target(example.replies[0], completer.source))
        probs += [completer.after(ids[:n]).next_token[ids[n]] for n in range(len(ids))]
    return -np.log(probs)


def main(folder: Path, count: int = 40) -> None:
    run = Run.open(folder)
    corpus = load_corpus(run.data(None), run.config.seed, run.config.data)
    examples = sample_conversations(examples_of(corpus.split("valid"), run.config.data.lead), count)
    exact, fast = (token_nlls(run, precision, examples) for precision in ("float32", "auto"))
    costs = fast - exact
    error = 1.96 * costs.std() / np.sqrt(len(costs))
    print(f"{len(costs)} tokens: {exact.mean():.3f} nats each in float32")
    print(f"auto costs {costs.mean():+.4f} ± {error:.4f}")
    sys.exit(int(costs.mean() > MOST_COST))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
