"""From a corpus without labels to named focuses, by discovery or by a labelling sheet."""

import csv
import json

import pytest

import focusjax
from focusjax import InputError
from focusjax.focuses import learning
from focusjax.runs.checkpoints import Checkpoints
from focusjax.tokens import cache
from tests.helpers import QUICK_FRG, assert_close, read_jsonl, write_jsonl
from tests.training.runs import state_of

pytestmark = pytest.mark.slow

HIDDEN = QUICK_FRG | {"data.max_labels": 0}
POST = "I lent Kamo 4700 yuan."


def test_discovered_focuses_are_shown_renamed_and_kept_on_resuming(
    cli, hearings, tmp_path, monkeypatch
):
    settings = HIDDEN | {"data.discover": 5}
    whole = focusjax.train("frg_tiny", hearings, tmp_path / "whole", settings)
    run = focusjax.train("frg_tiny", hearings, tmp_path / "run", settings | {"train.stop_after": 7})
    found = json.loads(cli("focuses", "show", run, "--json"))
    assert found["nmi"] > 0.6 and sum(f["share"] for f in found["focuses"]) == pytest.approx(1)

    cli("focuses", "rename", run, "FOCUS-2", "利息")
    assert "taken" in cli("focuses", "rename", run, "focus-1", "利息", status=2)
    assert "unknown focus" in cli("focuses", "rename", run, "focus-2", "Other", status=2)
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / "another machine")
    monkeypatch.delattr(learning, "discover")
    focusjax.train("frg_tiny", hearings, run, settings)
    assert_close(state_of(run), state_of(whole), 0)
    assert f"利息 ({found['focuses'][1]['share']:.0%})" in cli("focuses", "show", run)
    assert focusjax.load(run).suggest(POST, focus="利息")[0].focus == "利息"
    assert "focus_accuracy_at_1" not in json.loads(cli("eval", run, "--json", "--no-floors"))


def test_a_filled_sheet_trains_and_is_carried_into_the_next(cli, hearings, tmp_path):
    truth = {
        f"id:{record['id']}#{number}": turn.get("focus")
        for record in read_jsonl(hearings / "train.jsonl")
        for number, turn in enumerate(record["turns"])
    }

    def fill(sheet, *settings):
        cli(
            "data",
            "to-label",
            hearings,
            "--out",
            sheet,
            "--count",
            20,
            "data.max_labels=0",
            *settings,
        )
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        with sheet.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [header, *([*row[:3], truth[row[0].rpartition(":")[0]]] for row in rows)]
            )
        return [row[3] for row in rows]

    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    assert fill(first) == [""] * 20
    assert list(map(bool, fill(second, f"data.labels={first}"))) == [False] * 20 + [True] * 20
    assert "exists" in cli("data", "to-label", hearings, "--out", first, status=2)

    settings = HIDDEN | {"data.label_rest": True, "data.labels": second}
    run = focusjax.train("frg_tiny", hearings, tmp_path / "run", settings)
    assert json.loads(cli("focuses", "show", run, "--json"))["nmi"] == pytest.approx(1)
    focusjax.train(
        "frg_tiny", hearings, run, settings | {"data.labels": second.rename(tmp_path / "moved.csv")}
    )
    assert "%)" in cli("focuses", "show", run)  # without the sheet
    assert "only discovered" in cli("focuses", "rename", run, "Closing", "End", status=2)
    keys = "data.max_labels=0", f"data.labels={first}", "data.label_rest=true"
    counted = json.loads(cli("data", "inspect", hearings, "--json", *keys))["splits"]["train"]
    assert sum(counted["focuses"].values()) == 20
    with pytest.raises(InputError, match=r"other data\.labels"):
        focusjax.train("frg_tiny", hearings, run, settings | {"data.labels": first})


def test_shown_probabilities_have_the_temperature_of_the_best_checkpoint(frg_run, monkeypatch):
    progress, params = Checkpoints(frg_run).best()
    assert progress.best_figures["temperature"] > 0
    progress.best_figures["temperature"] = temperature = 0.5  # So short a run may have fitted 1.
    monkeypatch.setattr("focusjax.inference.responder.best_weights", lambda _: (progress, params))
    raw, scaled = (
        [c.probability for c in focusjax.load(frg_run, {"decode.calibrate": on}).suggest(POST, 5)]
        for on in (False, True)
    )
    powers = [probability ** (1 / temperature) for probability in raw]
    assert scaled == pytest.approx([power / sum(powers) for power in powers]) != raw


def test_generate_steers_only_the_inputs_that_have_the_word(cli, frg_run, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [{"post": POST}, {"post": "Yes, at the bank."}])

    def scores(*options):
        lines = cli("generate", frg_run, "--input", path, *options).splitlines()
        return [json.loads(line)["candidates"][0]["score"] for line in lines]

    plain, steered = scores(), scores("--dwell-on", "kamo")
    assert steered[0] != pytest.approx(plain[0]) and steered[1] == pytest.approx(plain[1])
    message = cli("generate", frg_run, "--input", path, "--dwell-on", "Kam", status=2)
    assert "cannot dwell on 'Kam'" in message


def test_minimum_bayes_risk_keeps_the_rankers_order(frg_run):
    plain, chosen = (
        focusjax.load(frg_run, {"decode.mbr_samples": n}).suggest(POST) for n in (0, 4)
    )
    assert [(c.focus, c.probability) for c in chosen] == [(c.focus, c.probability) for c in plain]
    assert [c.text for c in chosen] != [c.text for c in plain]
