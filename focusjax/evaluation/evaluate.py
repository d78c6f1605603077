"""`focusjax eval`: predict every example of a split, keep the predictions, and score them."""

from pathlib import Path

from focusjax.core.candidates import TOP, write_predictions
from focusjax.core.config import Reading
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.splits import Corpus, load_corpus
from focusjax.evaluation.floors import Report, floor_examples, make_report
from focusjax.evaluation.systems import whole_file
from focusjax.inference.responder import Predictor
from focusjax.runs.folder import PREDICTIONS
from focusjax.runs.run import Run

_MUCH_UNKNOWN = 5  # per cent


def evaluate(
    folder: Path,
    data: Path | None,
    split: str,
    overrides: Overrides,
    floors: bool = True,
    perplexity: bool = True,
) -> Report:
    run, corpus, lead, examples = open_split(folder, data, split, overrides)
    predictor = Predictor(run)
    candidates = predictor.predict(examples, TOP)
    try:
        write_predictions(folder / PREDICTIONS, (example.id for example in examples), candidates)
        written = counted(len(examples), f"{split} prediction")
        console.print(f"wrote {written} to {folder / PREDICTIONS}")
    except OSError as error:
        console.print(f"the predictions were not kept: cannot write to {folder}: {error.strerror}")
    report = make_report(examples, candidates, floor_examples(corpus, lead, floors))
    report["reference_unknown_rate"] = unknown = predictor.unknown_rate(examples)
    if unknown > _MUCH_UNKNOWN:
        console.print(
            f"the model cannot write {unknown:.0f}% of the references' characters, and its "
            "perplexity counts them as <unk>; train on text like theirs, or raise data.vocab_size"
        )
    return report | {"perplexity": predictor.perplexity(examples, TOP)} if perplexity else report


def open_split(
    folder: Path, data: Path | None, split: str, overrides: Overrides
) -> tuple[Run, Corpus, str | None, list[Example]]:
    """The run as it is to decode, with the corpus, its lead and the examples to score."""
    run = Run.open(folder)
    decoding = run.for_decoding({**run.reading(data), **overrides})
    corpus = _corpus(run, data, split, decoding.config.data)
    lead = find_lead(corpus.split(split), run.config.data.lead)
    return decoding, corpus, lead, list(split_examples(corpus, split, lead))


def _corpus(run: Run, data: Path | None, split: str, reading: Reading) -> Corpus:
    """Split with the run's own seed, whatever the overrides."""
    path = run.data_path(data)
    corpus = load_corpus(path, run.config.seed, reading)
    if corpus.fingerprint() == run.manifest.data_fingerprint:
        return corpus
    if data is None:
        raise InputError(
            f"{path} has changed since training; to score it anyway, give it as --data"
        )
    if path.is_dir():
        return corpus
    console.print(f"{path} is not the file that the run was trained on, so all of it is scored")
    return whole_file(path, split, reading)
