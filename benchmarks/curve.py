"""A preset's quality on a fixed sample of test, when it learns from so many conversations.

Usage: python -m benchmarks.curve PRESET DATA FOLDER COUNT [KEY=VALUE ...]

Each training set holds the smaller ones. Valid shrinks with it, as a user's would.
"""

import json
import random
import sys
from pathlib import Path

import focusjax
from focusjax.apps.cli.options import overrides_of
from focusjax.apps.cli.process import keep_freed_memory, use_compilation_cache
from focusjax.core.config import Reading
from focusjax.corpus.splits import Corpus, Records, load_corpus
from focusjax.evaluation.assisting import some_conversations
from focusjax.evaluation.evaluate import Evaluation
from focusjax.evaluation.likelihood import likelihood_scores

TEST_TURNS = 300
FEWEST_VALID = 5


def main(preset: str, data: Path, folder: Path, count: int, settings: list[str]) -> None:
    splits = dict(load_corpus(data, 0, Reading()).splits)
    for name, size in (("train", count), ("valid", max(FEWEST_VALID, count // 20))):
        records = list(splits[name])
        random.Random(0).shuffle(records)
        splits[name] = Records(records[:size])
    Corpus(data, splits).write(folder / "data")
    run = focusjax.train(preset, folder / "data", folder / "run", overrides_of(settings))
    evaluation = Evaluation(run, None, "test", {})
    evaluation.examples = some_conversations(evaluation.examples, TEST_TURNS)
    evaluation.keep_predictions()
    print(
        json.dumps(
            evaluation.report() | likelihood_scores(evaluation.responder, evaluation.examples)
        )
    )


if __name__ == "__main__":
    keep_freed_memory()
    use_compilation_cache()
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])
