"""The corpus that all cells of a grid share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from filelock import FileLock

from focusjax.core.config import Reading
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.splits import SPLITS, Corpus, load_corpus
from focusjax.evaluation.floors import floor_candidates
from focusjax.evaluation.report import floor_examples, signature
from focusjax.evaluation.scores import Candidates


@dataclass(frozen=True)
class Task:
    corpus: Corpus
    lead: str | None
    split: str
    examples: list[Example]
    work: Path  # the runs and predictions, which quote the corpus

    @classmethod
    def read(cls, data: Path, split: str, config: Reading, work: Path) -> Self:
        corpus = load_corpus(data, 0, config)
        lead = find_lead(corpus.split("train"), config.lead)
        return cls(corpus, lead, split, list(split_examples(corpus, split, lead)), work)

    @cached_property
    def fingerprint(self) -> str:
        """Of all that a score depends on, the inputs of the scored split too."""
        return self.corpus.fingerprint(SPLITS) + signature(self.examples)

    @cached_property
    def data(self) -> Path:
        """The splits as files, since each seed would split one file its own way."""
        folder = self.work / f"data-{self.corpus.fingerprint(SPLITS)[:8]}"
        with FileLock(self.work / "data.lock"):
            self.corpus.write(folder)
        return folder

    @cached_property
    def floors(self) -> dict[str, Candidates]:
        return dict(floor_candidates(floor_examples(self.corpus, self.lead, True), self.examples))
