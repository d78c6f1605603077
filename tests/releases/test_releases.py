"""What a release stored opens whole, answers as it did, and resumes."""

import json
import tarfile
from pathlib import Path

import pytest

import focusjax
from focusjax.inference.fitted import Fitted
from focusjax.runs.folder import CONFIDENCE
from focusjax.runs.run import Run
from tests.helpers import train_whole
from tests.releases.pin import FAMILIAR, HERE, answers, files_with_paths, losses

RELEASES = {
    # Release 2's frg_lm showed half a character as U+FFFD, which was a wrong answer.
    path.parent.name: json.loads(path.read_text("utf-8").replace("\N{REPLACEMENT CHARACTER}", ""))
    for path in sorted(Path(__file__).parent.glob("*/expected.json"))
}
READINGS = {
    "choices": "data inspect choices.jsonl --json",
    "ratings": "ratings read ratings ratings/first.csv ratings/second.csv --json",
    "grid": "grid grid.yaml --data data --out grid --format markdown",
}


def each(kind):
    names = [(release, name) for release in RELEASES for name in RELEASES[release].get(kind, ())]
    return pytest.mark.parametrize(("release", "name"), names)


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def into_the_current_folder(release):
        with tarfile.open(Path(__file__).parent / release / "stored.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        for path in files_with_paths(tmp_path):
            path.write_text(path.read_text("utf-8").replace(HERE, str(tmp_path)), "utf-8")
        monkeypatch.chdir(tmp_path)

    return into_the_current_folder


def released_part(found, expected):
    """A later version may add fields."""
    if isinstance(expected, dict):
        return {key: released_part(found[key], own) for key, own in expected.items()}
    if isinstance(expected, list):
        return [released_part(*pair) for pair in zip(found, expected, strict=True)]
    return pytest.approx(found, rel=1e-4, abs=1e-4) if isinstance(found, float) else found


@each("runs")
@pytest.mark.slow
def test_a_run_answers_as_it_did_and_resumes_by_its_own_command(release, name, unpack, capsys):
    unpack(release)
    run = RELEASES[release]["runs"][name]
    assert released_part(answers(name), run["answers"]) == run["answers"]
    if familiar := run.get("familiar_answers"):
        assert released_part(answers(name, turns=FAMILIAR), familiar) == familiar
    focusjax.train(run["preset"], "data", name, run["settings"])
    assert f"resuming at step {run['paused_at']}" in capsys.readouterr().err
    assert released_part(losses(name), run["losses"]) == run["losses"]


@pytest.mark.slow
def test_a_run_without_statistics_says_how_to_get_them(unpack, capsys):
    unpack("2")
    focusjax.load("frg_guided")
    assert "run its `train` command again" in capsys.readouterr().err
    run = RELEASES["2"]["runs"]["frg_guided"]
    focusjax.train(run["preset"], "data", "frg_guided", run["settings"] | {"train.max_steps": 4})
    assert "mediation" in Run.open(Path("frg_guided")).codec.checker.usage.ordinary


@pytest.mark.slow
def test_a_stored_run_gains_a_judge_by_the_upgrade_step_and_trains_no_further(unpack):
    unpack("2")
    run, logged = RELEASES["2"]["runs"]["frg_lm"], losses("frg_lm")
    assert not Fitted.read(Path("frg_lm", CONFIDENCE)).confidence.judge.size
    step = {"decode.method": "drafts", "decode.beam_size": 4, "decode.temperature": 0.6}
    step |= {"decode.top_k": 10, "train.max_steps": run["paused_at"]}
    train_whole(run["preset"], "data", "frg_lm", run["settings"] | step)
    assert Fitted.read(Path("frg_lm", CONFIDENCE)).confidence.judge.any()
    assert losses("frg_lm") == logged


@each("exports")
@pytest.mark.slow
def test_an_export_answers_as_it_did(release, name, unpack):
    unpack(release)
    export = RELEASES[release]["exports"][name]
    assert released_part(answers(name, export["overrides"]), export["answers"]) == export["answers"]


@each("readings")
def test_choices_ratings_and_grid_results_read_as_they_did(release, name, unpack, cli):
    unpack(release)
    as_then = []
    if name == "choices":  # The default preset has changed since.
        as_then = ["data.blanks=false", "data.max_source_length=56"]
        as_then += ["data.split=shuffled"] if release == "1" else []
    shown, expected = cli(*READINGS[name].split(), *as_then), RELEASES[release]["readings"][name]
    if name == "grid":
        assert shown == expected and not list(Path("grid").glob("runs/*/predictions.jsonl"))
    else:
        assert released_part(json.loads(shown), json.loads(expected)) == json.loads(expected)
