"""`focusjax.evaluate` predicts every example of a split, keeps the predictions and scores them."""

from functools import cached_property
from pathlib import Path

from focusjax.core.candidates import Candidate, in_rankers_order, write_predictions
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.files import make_private, write_private
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.folders import SPLITS
from focusjax.corpus.splits import Data, load_corpus
from focusjax.evaluation.assisting import quality_by_confidence, sample_conversations, typing_scores
from focusjax.evaluation.floors import Report, floor_examples, make_report, mention_if_no_better
from focusjax.evaluation.likelihood import likelihood_scores, unknown_rate
from focusjax.evaluation.overlaps import find_overlap
from focusjax.evaluation.scores import Candidates, Scores, tally_ranker, total_scores
from focusjax.inference.responder import Request, Responder
from focusjax.runs.folder import PREDICTED_AT, PREDICTIONS, latest_step
from focusjax.runs.run import Run

_UNKNOWN_PERCENT_TO_WARN = 5
_MAX_TYPED_REPLIES = 1000
_TYPED_PER_ANSWER = 3  # Typing a reply costs less than answering in full.


def evaluate(
    run: str | Path,
    data: Data | None = None,
    split: str = "test",
    overrides: Overrides | None = None,
    *,
    floors: bool = True,
) -> Report:
    """Returns the scores of `eval --json`. A run keeps the predictions, and an export does not.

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
        trained = Run.open(folder, overrides)
        self.run = trained.for_decoding({**trained.reading(data), **overrides})
        self._split = split
        # The split uses the seed of training, whatever the overrides.
        corpus = load_corpus(trained.data(data), trained.config.seed, self.run.config.data)
        self.is_whole = False  # It is true if all of the data is scored, and not one split.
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
        self.corpus = corpus
        self._lead = find_lead(corpus.split(split), trained.config.data.lead)
        examples = list(split_examples(corpus, split, self._lead))
        self.overlap = find_overlap(corpus, split, examples, [trained.trained_on()])
        self.examples = self.overlap.without(examples)
        self._unscored = [e for e in examples if e.conversation_id in self.overlap.left_out]
        self._latest_step = latest_step(folder)
        self.responder = Responder(self.run)

    @cached_property
    def predictions(self) -> dict[str, list[Candidate]]:
        """The candidates by id. Leaked examples are here too, since a scorer may expect them."""
        examples = [*self.examples, *self._unscored]
        candidates = self.responder.respond(map(Request, examples))
        return dict(zip((example.id for example in examples), candidates, strict=True))

    @cached_property
    def candidates(self) -> Candidates:
        return [self.predictions[example.id] for example in self.examples]

    @cached_property
    def ranked(self) -> Candidates:
        """The candidates in the ranker's order, which a sheet or `min_confidence` would hide."""
        decode, candidates = self.run.config.decode, self.candidates
        if self.responder.focuses and (decode.replies or decode.min_confidence):
            candidates = Responder(self.run.unrestricted()).respond(map(Request, self.examples))
        return list(map(in_rankers_order, candidates))

    def keep_predictions(self) -> None:
        if self.run.manifest.exported:
            console.print("the predictions were not kept, as an export is never written to")
            return
        path = self.run.folder / PREDICTIONS
        predictions = self.predictions
        try:
            if path.is_symlink():  # It may lead to those of another run.
                path.unlink()
            make_private(path)
            write_predictions(path, predictions.keys(), predictions.values())
            write_private(self.run.folder / PREDICTED_AT, str(self._latest_step).encode())
            console.print(
                f"wrote {counted(len(predictions), f'{self._split} prediction')} to {path}"
            )
        except OSError as error:
            cause = f"cannot write to {path.parent}: {error.strerror}"
            console.print(f"the predictions were not kept: {cause}")

    @cached_property
    def train_sample(self) -> list[Example]:
        """The examples that the floors are made from. There are none without a training split."""
        return floor_examples(self.corpus, self._lead, True)

    def report(self, floors: bool = True) -> Report:
        """Returns the scores that need only the candidates' text."""
        train = self.train_sample if floors else []
        report = make_report(self.examples, self.candidates, train)
        ranker = total_scores(tally_ranker(self.examples, self.ranked))
        return report | ranker | self.overlap.as_field()

    def full_report(self, floors: bool = True) -> Report:
        """Adds the likelihood of the references, the typing saved and the risk-coverage curve."""
        report = self.report(floors)
        if report["floors"]:
            rouges = report["rougeL"], report["floors"]["constant"]["rougeL"]
            mention_if_no_better(*rouges, self._split, self.run.config)
        curve = quality_by_confidence(self.examples, self.candidates)
        return report | self.likelihood_scores() | self.typing() | {"by_confidence": curve}

    def likelihood_scores(self) -> Scores:
        if (unknown := unknown_rate(self.responder, self.examples)) > _UNKNOWN_PERCENT_TO_WARN:
            console.print(
                f"the model cannot write {unknown:.0f}% of the references' characters, and its "
                "perplexity counts them as <unk>; "
                "train on text like theirs, or raise data.vocab_size"
            )
        return {"reference_unknown_rate": unknown} | likelihood_scores(
            self.responder, self.examples
        )

    def typing(self) -> Scores:
        """Returns no scores for approved replies, where each keystroke would take a search."""
        if self.run.config.decode.replies:
            return {}
        count = min(_MAX_TYPED_REPLIES, _TYPED_PER_ANSWER * self.responder.capacity.sample_size)
        typed = sample_conversations(self.examples, count)
        return typing_scores(self.responder, typed, [self.responder.complete_above])[0]
