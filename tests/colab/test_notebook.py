"""Tests what the notebook picks for each runtime, and its backups. `.ci/colab` runs all of it."""

import json
import shutil
from zipfile import ZipFile

import pytest

from focusjax import TrainingError
from focusjax.runs.backups import Backups
from focusjax.runs.checkpoints import Checkpoints
from tests.helpers import ROOT, assert_close
from tests.training.runs import files_of, state_of, steps_saved


@pytest.mark.parametrize(
    ("gpu", "tpu", "installed", "expected"),
    [
        ("echo 7.5, 550.54.15", "", {"jax-cuda12-plugin"}, ("jax[cuda12]", "float32")),
        ("echo 7.5, 580.82.07", "", {"jax-cuda12-plugin"}, ("jax[cuda12]", "float32")),
        ("echo 8.9, 580.82.07", "", {"jax-cuda13-plugin"}, ("jax[cuda13]", "bfloat16")),
        ("echo 8.0, 550.54.15", "", set(), ("jax[cuda12]", "bfloat16")),
        ("echo 12.0, 580.82.07; echo 12.0, 580.82.07", "", set(), ("jax[cuda13]", "bfloat16")),
        (None, "v5e-1", set(), ("jax[tpu]", "bfloat16")),
        (None, "", {"libtpu"}, ("jax[tpu]", "bfloat16")),
        ("echo no driver; exit 9", "", {"jax-cuda12-plugin"}, ("jax", "float32")),
    ],
)
def test_the_build_and_precision_suit_the_runtime(
    gpu, tpu, installed, expected, tmp_path, monkeypatch
):
    if gpu:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{gpu}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", tpu)
    cells = json.loads((ROOT / "notebooks/colab.ipynb").read_bytes())["cells"]
    (cell,) = (cell for cell in cells if cell["metadata"].get("tags") == ["choice"])
    exec("".join(cell["source"]), names := {})
    assert names["choose"](installed) == expected


def test_a_backup_holds_the_latest_and_best_checkpoints_alone(frg_run, tmp_path):
    Backups(frg_run, tmp_path / "drive").save()
    Backups(tmp_path / "run", tmp_path / "drive").restore()
    best, params = Checkpoints(frg_run).best()
    assert steps_saved(tmp_path / "run") == sorted({best.step, 10}) != steps_saved(frg_run)
    assert_close(state_of(tmp_path / "run"), state_of(frg_run), 0)
    assert_close(Checkpoints(tmp_path / "run").best()[1], params, 0)


def cut_short(content):
    return content[: len(content) // 2]


def garbled(content):
    return content.replace(b"third", b"THIRD")


@pytest.mark.parametrize("damage", [cut_short, garbled])
def test_a_damaged_backup_yields_to_the_other_and_is_the_next_to_be_written(
    damage, cvae_run, tmp_path
):
    run, drive = shutil.copytree(cvae_run, tmp_path / "run"), tmp_path / "drive"
    for state in ("first", "second", "third"):
        (run / "state").write_text(state)
        newest = Backups(run, drive).save()
    assert len(files_of(drive)) == 2
    newest.write_bytes(damage(newest.read_bytes()))
    shutil.rmtree(run)
    backups = Backups(run, drive)
    sound = backups.restore()
    assert (run / "state").read_text() == "second" and backups.save() == newest != sound

    for path in files_of(drive):
        path.write_bytes(cut_short(path.read_bytes()))
    shutil.rmtree(run)
    with pytest.raises(TrainingError, match="both backups"):
        Backups(run, drive).restore()


def test_a_backup_that_fails_midway_is_not_taken_for_whole(cvae_run, tmp_path, monkeypatch):
    run, drive = cvae_run, tmp_path / "drive"
    assert Backups(tmp_path / "not begun", drive).save() is None
    whole = Backups(run, drive).save()
    with monkeypatch.context() as full, pytest.raises(ZeroDivisionError):
        full.setattr(ZipFile, "write", lambda *_: 1 / 0)
        Backups(run, drive).save()
    assert Backups(tmp_path / "new", drive).restore() == whole


def test_a_run_that_was_trained_on_drive_itself_is_taken_over(cvae_run, tmp_path):
    assert Backups(tmp_path / "run", cvae_run).restore() == cvae_run
    assert_close(state_of(tmp_path / "run"), state_of(cvae_run), 0)
    assert Backups(tmp_path / "run", cvae_run).restore() is None
