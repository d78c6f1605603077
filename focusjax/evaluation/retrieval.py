"""The L-Distance baseline replies as the training histories nearest in edit distance did."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from focusjax.core.candidates import TOP, Candidate, write_predictions
from focusjax.core.config import Reading, ReadingConfig
from focusjax.core.console import track
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides, checked
from focusjax.core.streams import chunks
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.splits import load_corpus
from focusjax.corpus.words import tokenize

_DISTANCES_AT_ONCE = 2**24


def write_retrieved(data: Path, out: Path, split: str, overrides: Overrides) -> None:
    config = checked(ReadingConfig, overrides)
    if out.exists():
        raise InputError(f"{out} exists; delete it, or choose another --out")
    corpus = load_corpus(data, config.seed, config.data)
    lead = find_lead(corpus.split("train"), config.data.lead)
    examples = list(split_examples(corpus, split, lead))
    candidates = retrieve(split_examples(corpus, "train", lead), examples, config.data)
    write_predictions(out, (example.id for example in examples), candidates)


def retrieve(
    train: Iterable[Example], examples: Sequence[Example], config: Reading
) -> list[list[Candidate]]:
    """Matches the last words of each history. A score is minus the distance. Ties keep order."""

    def history(example: Example) -> list[str]:
        words = [word for turn in example.recent(config.max_turns) for word in tokenize(turn.text)]
        return words[-config.max_source_length :]

    train_histories, replies = zip(*((history(e), e.replies) for e in train), strict=True)
    parts = list(chunks(map(history, examples), max(1, _DISTANCES_AT_ONCE // len(train_histories))))
    return [
        [
            Candidate(text=reply, score=-float(distances[row]))
            for row in np.argsort(distances, kind="stable")[:TOP]
            for reply in replies[row]
        ][:TOP]
        for part in track(parts, "retrieving")
        for distances in cdist(part, train_histories, scorer=Levenshtein.distance, workers=-1)
    ]
