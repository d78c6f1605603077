import gzip
import json
import shutil
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from scipy import stats

from focusjax.apps.grid.cells import cells_of
from focusjax.apps.grid.estimates import Estimates, verdict
from focusjax.apps.grid.plan import GRIDS, load_grid
from focusjax.apps.grid.records import CellScores
from focusjax.apps.grid.runner import open_cells
from focusjax.corpus.folders import SPLITS
from focusjax.evaluation.intervals import RESAMPLES, Estimate
from tests.helpers import QUICK_CVAE, QUICK_FRG, read_jsonl, write_jsonl

FRG = QUICK_FRG | {"data.blanks": True}  # As in a single run, though not in a grid.
GRID = {
    "systems": {
        "Nearest": {"retrieval": True},
        "Warm": {"preset": "frg_tiny", "settings": FRG | {"model.ranker": False}},
        "FRG": {"preset": "frg_tiny", "settings": FRG, "after": "Warm"},
        "CVAE": {"preset": "cvae_tiny", "settings": QUICK_CVAE},
    },
    "tables": [
        {"title": "First", "scores": ["rougeL", "set_rouge1"], "systems": ["Nearest", "FRG"]},
        {"title": "Focus", "scores": ["focus_gap"], "systems": ["CVAE"], "floors": False},
    ],
    "curves": [
        {"title": "Labels", "axis": "$n", "scores": ["rougeL"], "points": {0: "Warm", "all": "FRG"}}
    ],
    "claims": [
        {"says": "Sense", "score": "rougeL", "higher": [["Nearest", "Warm"], ["Warm", "Nearest"]]}
    ],
    "focus_maps": ["CVAE"],
}


def written(folder, grid):
    (folder / "grid.yaml").write_text(yaml.safe_dump(grid, sort_keys=False))
    return folder / "grid.yaml"


@pytest.mark.slow
def test_a_grid_agrees_with_single_runs_and_never_runs_a_cell_twice(
    hearings, frg_run, tmp_path, cli
):
    out = tmp_path / "out"
    command = "grid", written(tmp_path, GRID), "--data", hearings, "--out", out
    assert "not measured" in cli(*command, "--only", "Nearest", "--format", "markdown")
    shown = cli(*command, "--format", "markdown", "--post", "借款 $a$ <b>")
    assert (out / "report.md").read_text().startswith(shown)
    assert [line.split(" | ")[-1] for line in shown.splitlines() if "Sense" in line] == [
        "held |",
        "not held |",
    ]
    texts = "".join(ElementTree.parse(out / "focus_and_attention.svg").getroot().itertext())
    assert "借" in texts and "$n" in (out / "labels.svg").read_text()

    alone = shutil.copytree(frg_run, tmp_path / "alone")
    (alone / "confidence.npz").unlink()  # which this test's own runs are spared
    cli("eval", alone, "--no-floors", "decode.raw=true")
    (predictions,) = out.glob("runs/frg-0-*/predictions.jsonl")
    assert read_jsonl(predictions) == read_jsonl(alone / "predictions.jsonl")
    score = json.loads(cli("compare", alone, "--json"))["systems"][str(alone)]["rougeL"]
    assert "| FRG | {:.1f} [{:.1f}, {:.1f}] |".format(score["value"], *score["interval"]) in shown

    said = read_jsonl(hearings / "test.jsonl")[0]["turns"][0]["text"]
    assert not any(said.encode() in gzip.decompress(f.read_bytes()) for f in out.glob("scores/*/*"))
    shutil.rmtree(out / "runs")
    assert cli(*command, "--format", "markdown") == shown
    assert not list(out.glob("runs/*/"))


def test_a_cells_hash_follows_its_settings_its_origin_and_the_data(hearings, tmp_path):
    def hashes(grid=GRID, data=hearings, split="test"):
        cells = open_cells(load_grid(str(written(tmp_path, grid))), data, tmp_path, split, {})
        return {cell.name: cell.hash for cell in cells}

    first, moved = hashes(), shutil.copytree(hearings, tmp_path / "moved")
    assert hashes(data=moved) == first
    longer = {"preset": "frg_tiny", "settings": {"model.ranker": False}}
    changed = hashes(GRID | {"systems": GRID["systems"] | {"Warm": longer}})
    assert [name for name in first if first[name] != changed[name]] == ["Warm", "FRG"]
    write_jsonl(moved / "train.jsonl", read_jsonl(moved / "train.jsonl")[1:])
    for other in (hashes(data=moved), hashes(split="valid")):
        assert not {*other.values()} & {*first.values()}


def test_every_seed_gets_the_same_split_of_one_file(hearings, tmp_path):
    grid = written(tmp_path, {"systems": {"FRG": {"preset": "frg_tiny", "seeds": [0, 1]}}})
    cells = open_cells(load_grid(str(grid)), hearings / "train.jsonl", tmp_path, "test", {})
    (data,) = {cell.task.data for cell in cells}
    assert [len(read_jsonl(data / f"{name}.jsonl")) for name in SPLITS] == [32, 4, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"systems": {"A": {}}}, "systems.A: give one of preset"),
        ({"systems": {"A": {"preset": "frg_tiny", "after": "B"}}}, "A must be after an earlier"),
        ({"systems": {"A": {"preset": "frg_tiny", "settings": {"x": 1}}}}, "A: unknown key x"),
        ({"systems": {"a b": {"retrieval": True}, "A/B": {"retrieval": True}}}, "share a file"),
        ({"tables": [{"title": "T", "scores": ["x"], "systems": []}]}, "unknown score x"),
        ({"tables": [{"title": "T", "scores": ["bleu1"], "systems": ["B"]}]}, "B is not among"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(hearings, tmp_path, cli, change, message):
    grid = written(tmp_path, {"systems": {}} | change)
    assert message in cli("grid", grid, "--data", hearings, "--out", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", GRIDS)
def test_the_shipped_grids_are_valid(name, hearings, tmp_path):
    cells = open_cells(load_grid(name), hearings, tmp_path, "test", {})
    assert len({cell.hash for cell in cells}) == len(cells) > 10


def test_with_no_luck_in_the_test_set_an_interval_is_students():
    def record(value):
        notes = dict.fromkeys(["system", "hash", "device", "signature"], "")
        counts = {"rougeL": [[value] * 5, [1] * 5]}
        return CellScores(**notes, settings={}, asked=[], whole={}, counts=counts)

    values = {"a": [20, 21, 23], "b": [14, 17, 17], "floor": [19]}
    estimates = Estimates(
        {name: list(map(record, own)) for name, own in values.items()}, ["a", "b"]
    )
    a, b, floor = (estimates.get(name, "rougeL") for name in values)
    expected = stats.ttest_ind(values["a"], values["b"]).confidence_interval()
    np.testing.assert_allclose((a - b).interval, expected, atol=0.4)
    assert floor.interval == [19, 19]
    assert [verdict(gap) for gap in (a - b, b - a, a - floor)] == ["held", "not held", "undecided"]


def test_a_gap_whose_luck_is_unknown_decides_no_claim():
    assert verdict(Estimate(2.0, np.full(RESAMPLES, 2.0))) == "undecided"


def test_a_cell_of_frg_lm_has_the_hash_that_release_2_gave_it(tmp_path):
    table = {"title": "T", "scores": ["rougeL"], "systems": ["LM"]}
    grid = written(tmp_path, {"systems": {"LM": {"preset": "frg_lm"}}, "tables": [table]})
    cells = cells_of(load_grid(str(grid)), SimpleNamespace(lead="judge", fingerprint="f"), {})
    assert cells[0].hash == "073b45b38d9dbac8"
