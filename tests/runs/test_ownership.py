"""A run touches and loads only its own files, through links and copies, and keeps them private."""

import os
import shutil

import pytest

import focusjax
from focusjax import InputError, TrainingError
from focusjax.runs import checkpoint_files
from focusjax.runs.checkpoints import Checkpoints
from focusjax.runs.links import leave_shared_folders
from focusjax.training.monitor import Monitor
from tests.helpers import QUICK_CVAE, ROOT
from tests.training.runs import files_of, progress_of, steps_saved

pytestmark = pytest.mark.slow

OLD = ROOT / "tests/fixtures/format_1"


@pytest.fixture
def train(hearings):
    def until(steps, run, **options):
        settings = QUICK_CVAE | {"train.max_steps": steps, "train.checkpoint_every": 1}
        return focusjax.train("cvae_tiny", hearings, run, settings, **options)

    return until


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    return tmp_path / "disk"


@pytest.fixture
def linked(train, disk, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/checkpoints").symlink_to(disk)
    return train(2, tmp_path / "a")


def copy(run, name):
    """As `cp -a` does it."""
    return shutil.copytree(run, run.with_name(name), symlinks=True)


def test_a_copy_leaves_the_checkpoints_that_it_shares_even_if_the_original_has_moved(
    train, linked, disk
):
    before = files_of(disk)
    resumed, overwritten = copy(linked, "b"), copy(linked, "c")
    train(3, resumed)
    moved = linked.rename(linked.with_name("moved"))
    train(1, overwritten, overwrite=True)
    assert files_of(disk) == before
    assert [progress_of(run).step for run in (moved, resumed, overwritten)] == [2, 3, 1]
    train(5, moved)
    assert (moved / "checkpoints").is_symlink() and steps_saved(moved) == [4, 5]


def test_a_copy_never_loads_what_the_original_saves_later(train, linked):
    stale = copy(linked, "b")
    train(3, linked)
    assert Checkpoints(stale).best()[0].step == 2
    train(2, linked, overwrite=True)
    with pytest.raises(InputError, match="are another run's"):
        focusjax.load(stale)


def test_a_run_that_has_changed_disks_keeps_its_link(train, linked):
    moved = copy(linked, "b")
    shutil.rmtree(linked)
    train(3, moved)
    assert (moved / "checkpoints").is_symlink() and progress_of(moved).step == 3


def test_two_new_runs_cannot_save_into_one_folder(train, cvae_run, disk, tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/checkpoints").symlink_to(disk)
    theirs = cvae_run / "checkpoints/10"
    monkeypatch.setattr(Monitor, "advance", lambda _: shutil.copytree(theirs, disk / "1"))
    with pytest.raises(TrainingError, match="another run has begun"):
        train(1, tmp_path / "a")
    assert [*files_of(disk / "1").values()] and [path.name for path in disk.iterdir()] == ["1"]


@pytest.mark.parametrize("pattern", ["*", "checkpoints/*", "checkpoints/*/params"])
def test_links_into_another_run_are_replaced_and_not_followed(pattern, train, cvae_run, tmp_path):
    original = shutil.copytree(cvae_run, tmp_path / "a")
    (original / "predictions.jsonl").write_text("theirs")
    run = copy(original, "b")
    for path in list(run.glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        path.symlink_to(original / path.relative_to(run))
    before = files_of(original)
    if pattern == "*":
        focusjax.evaluate(run, floors=False)
    train(14, run)
    train(1, run, overwrite=True)
    assert files_of(original) == before and steps_saved(run) == [1]


def test_another_runs_checkpoint_is_neither_loaded_nor_deleted(train, cvae_run, tmp_path):
    run = train(1, tmp_path / "run")
    theirs = files_of(shutil.copytree(cvae_run / "checkpoints/10", run / "checkpoints/10"))
    assert progress_of(run).step == 1
    train(2, run, overwrite=True)
    assert files_of(run / "checkpoints/10") == theirs


def test_copies_of_an_older_format_delete_nothing_that_they_share(disk, tmp_path):
    first = shutil.copytree(OLD / "cvae", tmp_path / "a")
    (first / "checkpoints").rename(disk)
    (first / "checkpoints").symlink_to(disk)
    second, before = copy(first, "b"), files_of(disk)
    focusjax.train(first / "config.yaml", OLD / "data", first, {"train.stop_after": None})
    assert (first / "checkpoints").is_symlink()
    assert (progress_of(first).step, progress_of(second).step) == (4, 2)
    assert (first / "vocabulary.json").stat().st_mode & 0o077 == 0
    checkpoint_files.delete(first / "checkpoints", [2])
    leave_shared_folders(second, resuming=False)
    assert before.items() <= files_of(disk).items() and steps_saved(second) == []


def test_all_that_a_run_writes_is_private_but_a_users_folder_stays_as_it_is(
    hearings, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    records = [{"post": f"Was loan {n} repaid?", "responses": ["Yes."]} for n in range(9)]
    mask = os.umask(0o022)
    try:
        (mine := tmp_path / "mine").mkdir()
        focusjax.train("cvae_tiny", hearings, mine, QUICK_CVAE | {"train.max_steps": 1})
        focusjax.evaluate(mine, floors=False)
        monkeypatch.setattr("focusjax.training.launch._fit", lambda *_: None)
        new = focusjax.train("cvae_tiny", records, tmp_path / "new")
    finally:
        os.umask(mask)
    written = [*mine.rglob("*"), new, *new.rglob("*"), *tmp_path.glob("cache/focusjax/**/*")]
    assert [path for path in written if path.stat().st_mode & 0o077] == []
    assert mine.stat().st_mode & 0o777 == 0o755 and (mine / "predictions.jsonl").exists()
