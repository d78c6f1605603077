"""Trains a preset on COUNT conversations, and scores it on a fixed sample of the test split.

Usage: python -m benchmarks.curve PRESET DATA FOLDER COUNT [KEY=VALUE ...]

Each training set holds the smaller ones. The validation split shrinks too, as a user's would.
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
from focusjax.evaluation.assisting import sample_conversations
from focusjax.evaluation.evaluate import Evaluation
from focusjax.evaluation.likelihood import likelihood_scores

TEST_TURNS = 300
MIN_VALIDATION_SIZE = 5


def main(preset: str, data: Path, folder: Path, count: int, settings: list[str]) -> None:
    splits = dict(load_corpus(data, 0, Reading()).splits)
    for name, size in (("train", count), ("valid", max(MIN_VALIDATION_SIZE, count // 20))):
        records = list(splits[name])
        random.Random(0).shuffle(records)
        splits[name] = Records(records[:size])
    Corpus(data, splits).write(folder / "data")
    run = focusjax.train(preset, folder / "data", folder / "run", overrides_of(settings))
    evaluation = Evaluation(run, None, "test", {})
    evaluation.examples = sample_conversations(evaluation.examples, TEST_TURNS)
    evaluation.keep_predictions()
    likelihood = likelihood_scores(evaluation.responder, evaluation.examples)
    print(json.dumps(evaluation.report() | likelihood))


if __name__ == "__main__":
    keep_freed_memory()
    use_compilation_cache()
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])
