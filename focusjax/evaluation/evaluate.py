"""`focusjax.evaluate`: predict every example of a split, keep the predictions, and score them."""

from functools import cached_property
from pathlib import Path

from focusjax.core.candidates import write_predictions
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.folders import SPLITS
from focusjax.corpus.lots import overlap_notice
from focusjax.corpus.splits import Data, load_corpus
from focusjax.evaluation.assisting import quality_by_confidence, some_conversations, typing_scores
from focusjax.evaluation.floors import Report, floor_examples, make_report, mention_if_no_better
from focusjax.evaluation.scores import Candidates, Scores
from focusjax.inference.responder import Request, Responder
from focusjax.runs.folder import PREDICTIONS
from focusjax.runs.run import Run

_MUCH_UNKNOWN = 5  # per cent
_TYPED, _TYPED_IF_SLOW = 1000, 300  # replies


def evaluate(
    run: str | Path,
    data: Data | None = None,
    split: str = "test",
    overrides: Overrides | None = None,
    *,
    floors: bool = True,
) -> Report:
    """The scores of `eval --json`. The predictions are kept in the run folder.

    Args:
        run: a run folder, or an export.
        data: as for `train`; by default the run's own. One file or list is split as in training if
            the run was trained on it, and is otherwise scored whole.
        split: "test" or "valid".
        overrides: `seed`, `model.precision`, `decode.*`, and the keys that read the data.
        floors: whether to score random, constant and echoed replies too.
    """
    evaluation = Evaluation(Path(run), data, split, overrides or {})
    evaluation.keep_predictions()
    return evaluation.full_report(floors)


class Evaluation:
    """A run, with the examples to score it on."""

    def __init__(self, folder: Path, data: Data | None, split: str, overrides: Overrides) -> None:
        if split not in SPLITS:
            raise InputError(f"split must be test or valid, not {split!r}")
        trained = Run.open(folder)
        self.run, self._split = trained.for_decoding({**trained.reading(data), **overrides}), split
        # Split with the run's own seed, whatever the overrides.
        corpus = load_corpus(trained.data(data), trained.config.seed, self.run.config.data)
        self.is_whole = False  # rather than a split of it
        if corpus.fingerprint() != trained.manifest.data_fingerprint:
            self.is_whole = corpus.whole is not None
            if data is None:
                raise InputError(
                    f"{corpus.path} has changed since training; "
                    "to score it anyway, give it as --data"
                )
            if corpus.whole:
                console.print(
                    f"{corpus.path} is not what the run was trained on, so all of it is scored"
                )
            corpus = corpus.unsplit(split)
        self.corpus, self._lead = corpus, find_lead(corpus.split(split), trained.config.data.lead)
        self.examples = list(split_examples(corpus, split, self._lead))
        self.responder = Responder(self.run)
        learnt = trained.trained_on() if split != "train" else None
        self.overlap = None
        if learnt is not None:
            self.overlap = overlap_notice(split, corpus.split(split), learnt, "what the run learnt")
        if self.overlap:
            console.print(self.overlap)

    @cached_property
    def candidates(self) -> Candidates:
        return self.responder.respond(map(Request, self.examples))

    def keep_predictions(self) -> None:
        path, candidates = self.run.folder / PREDICTIONS, self.candidates
        try:
            write_predictions(path, (example.id for example in self.examples), candidates)
            console.print(
                f"wrote {counted(len(candidates), f'{self._split} prediction')} to {path}"
            )
        except OSError as error:
            cause = f"cannot write to {path.parent}: {error.strerror}"
            console.print(f"the predictions were not kept: {cause}")

    @cached_property
    def train_sample(self) -> list[Example]:
        """For the floors. It is empty if the data has no train split."""
        return floor_examples(self.corpus, self._lead, True)

    def report(self, floors: bool = True) -> Report:
        """The scores of the candidates' text."""
        return make_report(self.examples, self.candidates, self.train_sample if floors else [])

    def full_report(self, floors: bool = True) -> Report:
        """With the model's scores of the references."""
        report = self.report(floors)
        if report["floors"]:
            rouges = report["rougeL"], report["floors"]["constant"]["rougeL"]
            mention_if_no_better(*rouges, self._split, self.run.config)
        curve = quality_by_confidence(self.examples, self.candidates)
        return report | self.surprise() | self.typing() | {"by_confidence": curve}

    def surprise(self) -> Scores:
        if (unknown := self.responder.unknown_rate(self.examples)) > _MUCH_UNKNOWN:
            console.print(
                f"the model cannot write {unknown:.0f}% of the references' characters, and its "
                "perplexity counts them as <unk>; "
                "train on text like theirs, or raise data.vocab_size"
            )
        return {"reference_unknown_rate": unknown} | self.responder.surprise(self.examples)

    def typing(self) -> Scores:
        """Not with approved replies, where each key takes a search."""
        if self.run.config.decode.replies:
            return {}
        count = _TYPED_IF_SLOW if self.responder.is_slow else _TYPED
        typed = some_conversations(self.examples, count)
        return typing_scores(self.responder, typed, [self.responder.complete_above])[0]
