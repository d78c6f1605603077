"""`focusjax demo` takes each model from corpus to suggestions, on synthetic hearings."""

from pathlib import Path

from focusjax.apps.cli.output import out, print_candidates, print_scores
from focusjax.corpus.synthetic import write_hearings
from focusjax.evaluation.evaluate import Evaluation
from focusjax.inference.suggester import load
from focusjax.training.launch import train

_HEARINGS = 600
_PRESETS = {"FRG": "frg_tiny", "CVAE": "cvae_tiny", "word focus": "cvae_focused_tiny"}
_SCORES = (
    "rougeL",
    "context_gain_rougeL",
    "best3_rougeL",
    "focus_accuracy_at_1",
    "multi_bleu2",
    "intra_dist2",
)
_HISTORY = (
    {"speaker": "plaintiff", "text": "I lent Kamo 4700 yuan. Then Rostev guaranteed it."},
    {"speaker": "judge", "text": "Did Kamo receive the 4700 yuan?"},
    {"speaker": "defendant", "text": "Yes, I received it."},
    {"speaker": "judge", "text": "Did Rostev sign as the guarantor?"},
    {"speaker": "defendant", "text": "Yes, at the bank."},
)


def run_demo(folder: Path) -> None:
    data = folder / "synthetic_hearings"
    write_hearings(data, _HEARINGS)
    runs = {name: train(preset, data, folder / preset) for name, preset in _PRESETS.items()}
    evaluations = {name: Evaluation(run, data, "test", {}) for name, run in runs.items()}
    for evaluation in evaluations.values():
        evaluation.keep_predictions()
    reports = {name: e.report(floors=name == "FRG") for name, e in evaluations.items()}
    suggestions = {name: load(run).suggest(_HISTORY) for name, run in runs.items()}

    out.print("\nTest scores on synthetic court hearings, beside replies that ignore the input:")
    floors = {name: reports["FRG"]["floors"][name] for name in ("random", "constant")}
    print_scores(reports | floors, _SCORES, reports["FRG"]["examples"])
    out.print("A new synthetic hearing:")
    for turn in _HISTORY:
        out.print(f"  {turn['speaker']}: {turn['text']}", soft_wrap=True)
    out.print("\nFRG suggests that the judge say, with each focus and its probability:")
    print_candidates(suggestions["FRG"])
    out.print("\nThe CVAE samples, with the words that each focused on:")
    print_candidates(suggestions["CVAE"])
    out.print("\nWith the word focus, a reply is steered towards those words:")
    print_candidates(suggestions["word focus"])
