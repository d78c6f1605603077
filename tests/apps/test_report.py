import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from focusjax.apps.report import answers, failures, heat_maps
from focusjax.apps.report.page import write_report
from focusjax.core.candidates import Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.evaluation.evaluate import Evaluation
from focusjax.evaluation.focus_use import tally_focus_use
from focusjax.evaluation.metrics import reliability
from focusjax.runs.checkpoints import Progress
from focusjax.runs.presets import load_config
from focusjax.training.status import RunStatus
from tests.helpers import CLINIC, assert_close, write_jsonl


@pytest.fixture(scope="module")
def clinic_report(clinic_run, tmp_path_factory):
    before = sorted(clinic_run.iterdir())
    out = tmp_path_factory.mktemp("report") / "new" / "report.html"
    write_report(clinic_run, out, None, "test", {})
    assert sorted(clinic_run.iterdir()) == before
    return out


def test_a_report_is_one_file_in_which_text_stays_text(clinic_report):
    page = clinic_report.read_text(encoding="utf-8")
    assert "<i>" not in page and "&lt;i&gt;用药" in page and "先吃药&lt;i&gt;$x$" in page
    assert not re.search(r'<script|src=|href="[^#]|url\([^#]', page)
    assert page.count("<svg") > 5 and "Speaker attention" in page and "Block attention" in page
    assert re.search(r">ROUGE-L&nbsp;↑</th><td>100\.0</td>", page)
    confusion = page[page.index("A row is a label") : page.index("A calibrated")]
    assert re.findall(r">(\d+)</td>", confusion) == ["2", "0", "0", "2"]
    assert '<span lang="zh">做过胃镜' in page and "perplexity&nbsp;↓" in page
    assert "these scores show only recall" in page  # its records are all equal


def test_a_report_says_what_was_scored_and_counts_labels_that_the_run_never_saw(
    cli, clinic_run, tmp_path
):
    long = {"speaker": CLINIC[0]["speaker"], "text": CLINIC[0]["text"] * 100}
    turns = [{**long, "text": "最早的话"}, long, CLINIC[0], CLINIC[1] | {"focus": "New"}]
    greeted = [CLINIC[0] | {"text": "你好。"}, *CLINIC]
    records = [{"id": "a", "turns": turns}, {"turns": greeted}, {"id": "b", "turns": CLINIC}]
    data = write_jsonl(tmp_path / "june.jsonl", records)
    cli("report", clinic_run, "seed=7", "--data", data, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "in 1 of its 3 conversations (b), which the scores leave out" in page
    assert "on all of <b>june.jsonl</b>" in page and "<code>seed=7</code>" in page
    assert '<th scope="row">seed</th><td>0</td>' in page
    assert "right focus first in 66.7%" in page and "never saw the label New" in page
    assert re.search(r"focus accuracy at 1&nbsp;↑</th><td>66\.7<", page)
    confusion = page[page.index("A row is a label") : page.index("A calibrated")]
    assert sum(map(int, re.findall(r">(\d+)</td>", confusion))) == 3
    assert "<code>a#3</code>" in page[page.index("surest mistakes") :]
    assert "最早的话" not in page and "(not read, or only its end" in page


def test_a_report_tells_a_paused_run_and_a_fallback_from_a_finished_run(cli, frg_run, tmp_path):
    def opening():
        cli("report", run, "--out", tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8").partition("</dl>")[0]

    run = shutil.copytree(frg_run, tmp_path / "run")
    page = opening()
    assert "Training finished at step 10" in page and "of step 10, in stage 2 of 2 (focal)" in page
    (run / "checkpoints/10/_CHECKPOINT_METADATA").write_text("{")
    page = opening()
    assert "has not finished" in page and re.search(r"scores are of step \d, in stage", page)
    assert "the checkpoint of step 10 is damaged" in page
    edited = (tmp_path / "report.html").read_bytes().replace(b"<body>", b"<body>My notes.")
    (tmp_path / "report.html").write_bytes(edited)
    assert "was edited" in cli("report", run, "--out", tmp_path / "report.html", status=2)


@pytest.mark.parametrize(
    ("losses", "verdict"),
    [
        ([4, 3, 2], "still falling"),
        ([4, 2, 3], "rose to 3.00, which is overfitting"),
        ([2, 3], "never fell"),
        ([0.1546, 0.1517], "fell from 0.155 to 0.152"),
        ([2.001, 2], "hardly fell"),
        ([2, None], "not always finite"),
    ],
)
def test_the_trend_on_valid_is_put_in_words(losses, verdict):
    lines = [{"split": "valid", "stage": "only", "bound": loss} for loss in losses]
    status = RunStatus(["only"], Progress(3), Progress(3), True, [])
    assert verdict in " ".join(answers.training(status, lines, load_config("frg_tiny")))


def test_each_stage_has_its_own_trend():
    losses = ("first", 4), ("first", 2), ("second", 3), ("second", 2.5)
    lines = [{"split": "valid", "stage": stage, "bound": loss} for stage, loss in losses]
    last = Progress(4, stage=1)
    status = RunStatus(["first", "second"], last, last, True, [])
    said = " ".join(answers.training(status, lines, load_config("frg_tiny")))
    assert "first fell from 4.00 to 2.00" in said and "second fell from 3.00 to 2.50" in said
    assert said.startswith("Yes. ") and said.count("still falling") == 1


def test_no_verdict_rests_on_few_conversations_or_on_a_gain_that_chance_gives():
    gains = {"rougeL": 30.0, "context_gain_rougeL": 4.0}
    scores = gains | {"floors": {"random": gains}}
    assert "too few to tell" in answers.floors(scores, None, 2)[0]
    assert "hardly uses" in answers.floors(scores, None, 50)[-1]


def test_the_ranker_is_scored_by_its_own_order(frg_run):
    plain, strict = (
        Evaluation(frg_run, None, "test", settings).report(floors=False)
        for settings in ({}, {"decode.min_confidence": 1})
    )
    assert strict["rougeL"] == 0 < plain["focus_accuracy_at_3"] == strict["focus_accuracy_at_3"]


def test_a_triggered_row_counts_in_no_score_of_the_word_focus():
    searched = SimpleNamespace(focus=np.array([1.0, 0.0]), coverage=np.array([0.6, 0.4]))
    triggered = SimpleNamespace(focus=None, coverage=np.zeros(2))
    tallies = tally_focus_use([[triggered, searched], [triggered], []])
    assert tallies["focus_followed"].tolist() == [[100, 1], [0, 0], [0, 0]]


def test_a_report_fits_a_phone(clinic_report):
    if not (path := shutil.which("chromium")):
        pytest.skip("this needs chromium on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_page(
            viewport={"width": 360, "height": 740}
        )
        page.goto(clinic_report.as_uri())
        right = "all => Math.max(...all.map(own => own.getBoundingClientRect().right))"
        assert page.locator("html, .scores, svg").evaluate_all(right) <= 360
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        heights = "all => all.map(own => own.getBoundingClientRect()).map(r => r.height)"
        assert min(page.locator("svg text:not([transform*='-90'])").evaluate_all(heights)) >= 11


def test_a_cvaes_report_sets_its_focus_against_its_coverage(cli, cvae_run, tmp_path):
    cli("report", cvae_run, "--out", tmp_path / "report.html", "--split", "valid")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "3. focus" in page and "3. coverage" in page and "confusion" not in page
    assert "No, the samples have nearly the same focus" in page and "spread of attention" in page


def test_a_report_writes_over_no_corpus(cli, cvae_run, hearings):
    assert ".html" in cli("report", cvae_run, "--out", hearings / "train.jsonl", status=2)


def test_transitions_stay_within_a_conversation_and_skip_the_unlabelled():
    turns = (Turn("a", "b"),) * 9
    examples = [Example(name, turns, 1, ("b",)) for name in ("x#1", "x#3", "x#5", "y#1", "y#3")]
    guesses = [[Candidate(text="b", focus=focus)] for focus in "BABBA"]
    cases = failures.cases_of(examples, guesses, ["A", "B", None, "B", "A"])
    data, ranker = heat_maps.transitions("AB", cases)
    assert data.values.tolist() == [[0, 1], [1, 0]] and ranker.values.tolist() == [[1, 0], [1, 1]]
    assert heat_maps.confusion("AB", cases).values.tolist() == [[1, 1], [1, 1]]


def test_calibration_is_counted_by_tenths():
    bins = reliability([0.52, 0.58, 1.0], [True, False, True])
    assert_close(bins[:, [5, 9]], np.array([[2, 1], [1.1, 1], [1, 1]]))
    assert bins[0].sum() == 3
