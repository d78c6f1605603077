"""Conversations that were trained on count in no score."""

import gzip
import json
import shutil

import pytest
import yaml

from focusjax.runs import migrations
from focusjax.runs.presets import load_config
from focusjax.tokens.cache import TokenCache
from tests.helpers import read_jsonl, write_jsonl


@pytest.fixture
def leaky(hearings, tmp_path):
    data = shutil.copytree(hearings, tmp_path / "leaky")
    for split, learnt in zip(("valid", "test"), read_jsonl(data / "train.jsonl"), strict=False):
        path = data / f"{split}.jsonl"
        write_jsonl(path, [learnt | {"id": "again"}, *read_jsonl(path)])
    return data


def test_score_leaves_the_overlap_out_and_counts_it(leaky, hearings, tmp_path, cli):
    def score(predictions, data):
        return json.loads(cli("score", "--predictions", predictions, "--data", data, "--json"))

    for data in (leaky, hearings):
        cli("retrieve", "--data", data, "--out", tmp_path / f"{data.name}.jsonl")
    clean = score(tmp_path / f"{hearings.name}.jsonl", hearings)
    for name in (leaky.name, hearings.name):  # The predictions may have the overlap, or lack it.
        assert score(tmp_path / f"{name}.jsonl", leaky) == clean | {"overlap_left_out": 1}

    shutil.copy(leaky / "train.jsonl", leaky / "test.jsonl")
    arguments = "--predictions", tmp_path / "leaky.jsonl", "--data", leaky
    assert "nothing is left to score" in cli("score", *arguments, status=2)


def test_validation_leaves_it_out_unless_the_run_began_with_it(leaky, hearings):
    def valid_size(data, **options):
        token_cache = TokenCache(data, load_config("frg_tiny"))
        return len(token_cache.pairs(token_cache.codec(), **options).valid)

    assert valid_size(hearings) == valid_size(leaky) < valid_size(leaky, keep_overlap=True)


@pytest.fixture
def grid(tmp_path, cli):
    table = {"title": "All", "scores": ["rougeL"], "systems": ["Nearest"], "floors": False}
    plan = {"systems": {"Nearest": {"retrieval": True}}, "tables": [table]}
    (tmp_path / "grid.yaml").write_text(yaml.safe_dump(plan))

    def run(data, out, **options):
        arguments = "--data", data, "--out", out, "--only", "Nearest", "--format", "markdown"
        return cli("grid", tmp_path / "grid.yaml", *arguments, **options)

    return run


def test_a_grid_leaves_it_out(grid, leaky, hearings, tmp_path):
    assert grid(leaky, tmp_path / "a") == grid(hearings, tmp_path / "b")
    assert "in 1 of its 3 conversations (again)" in (tmp_path / "a/report.md").read_text()


def test_a_grid_names_stale_cells_and_keeps_an_edited_report(grid, hearings, tmp_path, monkeypatch):
    def report_with(**changes):
        path = tmp_path / "scores/test/nearest-0.json.gz"
        record = json.loads(gzip.decompress(path.read_bytes())) | changes
        path.write_bytes(gzip.compress(json.dumps(record).encode()))
        grid(hearings, tmp_path)
        return (tmp_path / "report.md").read_text().replace("\\", "")

    grid(hearings, tmp_path)
    stale = "Nearest, seed 0, is stale: data.max_turns was 7, and is 20"
    assert "stale" not in report_with() + report_with(resolved=None)
    assert stale in report_with(resolved={"data.max_turns": 7})
    monkeypatch.setitem(migrations.FORMER_DEFAULTS, "data.max_turns", 7)
    assert stale in report_with(resolved=None)

    with (tmp_path / "report.md").open("a") as report:
        report.write("My reading of these.\n")
    assert "was edited" in grid(hearings, tmp_path, status=2)
