"""`compare` and `ratings`, on predictions whose scores are known."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.evaluation.intervals import Bootstrap, by_conversation
from focusjax.evaluation.score_names import LABELS
from tests.helpers import write_jsonl

HOSTILE = "=1+1 | <b> 50% \\ [x](y)"


@pytest.fixture
def files(tmp_path):
    """Of twenty replies, `right` gets all, and `half` the ten that are short."""
    short, long = "好的", " ".join("abcdefghijkl")
    turns = [
        {"speaker": "p", "text": HOSTILE},
        {"speaker": "d", "text": short, "focus": "Short"},
        {"speaker": "p", "text": "Go on."},
        {"speaker": "d", "text": long, "focus": "Long"},
    ]
    for split in ("train", "test"):
        write_jsonl(tmp_path / f"{split}.jsonl", [{"id": n, "turns": turns} for n in range(10)])

    def system(name, second):
        lines = [
            {"id": f"{n}#{turn}", "candidates": [{"text": text}]}
            for n in range(10)
            for turn, text in ((1, short), (3, second))
        ]
        return write_jsonl(tmp_path / name, lines)

    return system("right.jsonl", long), system("half.jsonl", "wrong"), "--data", tmp_path


def test_compare_scores_as_score_does_and_by_groups(cli, files):
    by = "--by", "focus", "--by", "history", "--by", "reply"
    report = json.loads(cli("compare", *files, *by, "--json", "--score", "set_rougeL"))
    assert list(report["systems"])[2:] == ["floor: random", "floor: constant", "floor: echo"]
    half = report["systems"][str(files[1])]
    alone = json.loads(cli("score", "--predictions", *files[1:], "--json"))
    assert alone["signature"] == report["signature"]
    assert half.pop("set_rougeL")["value"] == pytest.approx(50)
    values = {key: score["value"] for key, score in half.items() if "set_" not in key}
    del alone["reference_copy_rate"]
    assert values == pytest.approx({key: alone[key] for key in LABELS if key in alone})
    # Every conversation scores alike, though its examples do not.
    assert half["rougeL"]["difference"] == {"value": -50, "interval": [-50, -50], "p": 2 / 2001}
    assert {
        name: part["systems"][str(files[1])]["rougeL"]["value"]
        for groups in report["by"].values()
        for name, part in groups.items()
    } == {
        "Long": 0,
        "Short": 100,
        "1 to 2 turns": 100,
        "3 to 5 turns": 0,
        "1 to 10 tokens": 100,
        "11 to 25 tokens": 0,
    }


def test_users_text_stays_text_in_each_format(cli, files):
    def printed(form):
        return cli("compare", *files, "--no-floors", "--examples", 1, "--format", form)

    assert HOSTILE in printed("table")
    assert r"=1+1 \| \<b\> 50% \\ [x\](y)" in printed("markdown")
    assert r"\textbar{} \textless{}b\textgreater{} 50\% \textbackslash{} {[}x{]}" in printed(
        "latex"
    )
    assert "| 50.0 [50.0, 50.0] |" in printed("markdown")


def test_compare_names_a_mistake(cli, files, frg_run):
    assert "add --data" in cli("compare", files[0], status=2)
    assert "unknown score bleu9" in cli("compare", *files, "--score", "bleu9", status=2)
    assert f"focusjax eval {frg_run}" in cli("compare", frg_run, status=2)
    files[1].write_text("".join(files[1].read_text().splitlines(keepends=True)[1:]))
    assert "half.jsonl lacks 1 of the 20" in cli("compare", *files, status=2)


def test_an_interval_is_as_wide_as_the_conversations_make_it_and_pairing_narrows_it():
    random, turns = np.random.default_rng(0), (Turn("a", "x"),) * 2
    examples = [Example(f"c{n}#{turn}", turns, 1) for n in range(400) for turn in range(4)]
    values, bootstrap = np.repeat(random.normal(0, 10, 400), 4), Bootstrap(400)

    def mean(own):
        counts = np.column_stack([own, np.ones(len(own))])
        return bootstrap.estimate("rougeL", by_conversation(examples, counts))

    assert np.ptp(mean(values).interval) == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    noise = random.normal(0, 1, 1600)
    assert (mean(values + noise + 0.2) - mean(values)).p < 0.01
    assert (mean(values + noise - noise.mean()) - mean(values)).p > 0.9
    assert (mean(values) - mean(values)).p == 1


def rows_of(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, rows[0], delimiter=";")
        table.writeheader()
        table.writerows(rows)
    return path


def test_a_blind_sheet_comes_back_as_means_and_kappa(cli, files, tmp_path):
    study = tmp_path / "study"
    cli("ratings", "write", *files, "--study", "frg", "--out", study)
    rows = rows_of(study / "sheet.csv")
    assert len(rows) == 60 and "jsonl" not in str(rows)
    assert {n % 3 for n, row in enumerate(rows) if row["reply"] == "wrong"} == {0, 1, 2}
    first = [
        row | {"rationality": 1 if row["reply"] == "wrong" else 5, "fluency": 4} for row in rows
    ]
    second = [
        row | {"rationality": 5 if n < 20 else row["rationality"]} for n, row in enumerate(first)
    ]
    sheets = fill(tmp_path / "a.csv", first), fill(tmp_path / "b.csv", second[::-1])

    alone = json.loads(cli("ratings", "read", study, sheets[0], "--json"))["means"]
    assert [own["rationality"] for own in alone.values()] == [5, 3, 5]
    kappa = json.loads(cli("ratings", "read", study, *sheets, "--json"))["kappa"]
    given = [[row["rationality"] for row in own] for own in (first, second)]
    assert kappa["rationality"]["cohen"] == pytest.approx(cohen_kappa_score(*given))
    assert kappa["fluency"] == {"rated_by_all": 60, "cohen": None, "fleiss": None}

    for bad, message in (
        ([first[0] | {"fluency": 6}], "line 2: fluency is '6'; write a whole number from 1 to 5"),
        ([first[0] | {"item": "x"}], "of another study"),
        (first[:1] * 2, "is repeated"),
        (rows, "has no rating"),
    ):
        assert message in cli("ratings", "read", study, fill(tmp_path / "c.csv", bad), status=2)
    assert "exists" in cli("ratings", "write", *files, "--study", "frg", "--out", study, status=2)


def test_the_cvaes_study_gives_the_shares_of_acceptable_and_good(cli, files, tmp_path):
    cli(
        "ratings", "write", files[0], *files[2:], "--study", "cvae", "--out", tmp_path, "--count", 2
    )
    given = {"quality 1": 2, "quality 2": "1.0", "quality 3": 0, "diversity": 2}
    first, second = rows_of(tmp_path / "sheet.csv")
    sheet = fill(tmp_path / "a.csv", [first | given, second | {"quality 1": 1}])
    printed = cli("ratings", "read", tmp_path, sheet, "--format", "markdown")
    assert "| quality | acceptable | good | diversity |" in printed
    assert "| 1.00 | 0.75 | 0.25 | 2.00 |" in printed
