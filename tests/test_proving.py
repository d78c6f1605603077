"""`python -m benchmarks.accelerator`, with the tiny presets."""

import json
import subprocess
import sys
from zipfile import ZipFile

import pytest

from benchmarks.accelerator import __main__ as command
from benchmarks.accelerator import learning, values
from benchmarks.accelerator.wheels import unpack_missing
from benchmarks.race import race
from focusjax.layers.kernels import products
from focusjax.layers.kernels.forms import for_cpu
from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def test_each_part_is_recorded_and_one_that_fails_stops_no_other(tmp_path):
    options = "train-frg", "values-cvae", "--tiny", "--out", tmp_path, "--data", tmp_path
    done = subprocess.run([sys.executable, "-m", "benchmarks.accelerator", *options], cwd=ROOT)
    results = json.loads((tmp_path / "results.json").read_bytes())
    assert done.returncode == 1 and results["train-frg"]["outcome"] == "failed"
    assert "focusjax data prepare multiwoz" in results["train-frg"]["error"]
    assert results["values-cvae"]["outcome"] == "passed"
    errors = {row["precision"]: row["errors"]["gradient"] for row in results["values-cvae"]["rows"]}
    assert errors["float32"] < 1e-5 < errors["bfloat16"]


def test_a_part_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "SECONDS", 0.01)
    monkeypatch.setattr(sys, "argv", ["accelerator", "speed-frg-tf32", "--out", str(tmp_path)])
    with pytest.raises(SystemExit):
        command.main()
    (entry,) = json.loads((tmp_path / "results.json").read_bytes()).values()
    assert entry["outcome"] == "out of time"


def test_a_device_that_computes_wrongly_is_caught(monkeypatch):
    monkeypatch.setattr(products, "add_bias", lambda x, bias: x + bias + 0.1 * (not for_cpu()))
    # No other test has this size, so none shares a compiled program with the wrong one.
    assert not next(values.against_the_cpu({"like": "cvae_tiny", "model.hidden_size": 7}))["agrees"]


def test_the_race_has_the_peer_and_a_trace(tmp_path, monkeypatch):
    pytest.importorskip("torch", reason="the peer needs the bench extra")
    monkeypatch.setattr("benchmarks.race.peak_matmul_flops", lambda _: 1e9)
    rows = list(race("cvae_tiny", "float32", ["eager", "no such form"], 1, tmp_path))
    assert [row["work"] for row in rows] == ["train cvae", "decode"]
    for row in rows:
        assert row["ratio"] == row["examples_per_s"] / row["peer_examples_per_s"]["eager"]
        assert list(row["peer_failures"]) == ["no such form"]
    assert len(list(tmp_path.glob("*/plugins/profile/*/*.xplane.pb"))) == 2


def test_both_stages_are_trained_and_scored(hearings, tmp_path, monkeypatch):
    def four_updates(seconds, preset, corpus, run, settings, train_for=learning._train_for):
        pause = {} if "train.max_steps" in settings else {"train.stop_after": 4}
        return train_for(seconds, preset, corpus, run, settings | pause | {"train.buckets": 1})

    monkeypatch.setattr(learning, "_train_for", four_updates)
    (tmp_path / "multiwoz").symlink_to(hearings)
    trained, scored, asked = learning.train_and_score("frg", "frg_tiny", tmp_path, tmp_path / "run")
    assert trained["updates"] == 8 and trained["last_logged"][-1]["stage"] == "focal"
    assert scored["scores"]["examples"] == scored["test_examples"] and len(asked["replies"]) == 3


def test_only_what_the_machine_lacks_comes_from_the_wheels(tmp_path):
    for name in ("numpy", "Never_Installed", "typing_extensions"):
        with ZipFile(tmp_path / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    unpack_missing(tmp_path, tmp_path / "site")
    unpacked = {path.stem for path in (tmp_path / "site").iterdir()}
    assert unpacked == {"Never_Installed", "typing_extensions"}
