import re

import numpy as np

from focusjax.apps.report import heat_maps
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.evaluation.metrics import reliability
from tests.helpers import assert_close


def test_a_report_is_one_file_in_which_text_stays_text(cli, clinic_run, tmp_path):
    before = sorted(clinic_run.iterdir())
    cli("report", clinic_run, "--out", tmp_path / "new" / "report.html")
    page = (tmp_path / "new" / "report.html").read_text(encoding="utf-8")
    assert sorted(clinic_run.iterdir()) == before
    assert "<i>" not in page and "&lt;i&gt;用药" in page and "先吃药&lt;i&gt;$x$" in page
    assert not re.search(r'<script|src=|href="[^#]|url\([^#]', page)
    assert page.count("<svg") == 2 and "Speaker attention" in page and "Block attention" in page
    assert re.search(r"ROUGE-L</th><td>100\.0</td>", page)
    confusion = page[page.index("A row is a label") : page.index("A calibrated")]
    assert re.findall(r">(\d+)</td>", confusion) == ["2", "0", "0", "2"]


def test_a_cvaes_report_sets_its_focus_against_its_coverage(cli, cvae_run, tmp_path):
    cli("report", cvae_run, "--out", tmp_path / "report.html", "--split", "valid")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "3. focus" in page and "3. coverage" in page and "confusion" not in page


def test_a_report_writes_over_no_corpus(cli, cvae_run, hearings):
    assert ".html" in cli("report", cvae_run, "--out", hearings / "train.jsonl", status=2)


def test_transitions_stay_within_a_conversation_and_skip_the_unlabelled():
    turns = (Turn("a", "b"),) * 9
    examples = [Example(name, turns, 1) for name in ("x#1", "x#3", "x#5", "y#1", "y#3")]
    labels, guesses = np.array([0, 1, -1, 1, 0]), np.array([1, 0, 1, 1, 0])
    data, ranker = heat_maps.transitions("AB", examples, labels, guesses)
    assert data.values.tolist() == [[0, 1], [1, 0]] and ranker.values.tolist() == [[1, 0], [1, 1]]
    assert heat_maps.confusion("AB", labels, guesses).values.tolist() == [[1, 1], [1, 1]]


def test_calibration_is_counted_by_tenths():
    bins = reliability([0.52, 0.58, 1.0], [True, False, True])
    assert_close(bins[:, [5, 9]], np.array([[2, 1], [1.1, 1], [1, 1]]))
    assert bins[0].sum() == 3
