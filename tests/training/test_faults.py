"""Whatever befalls a run, the same command ends it with the same bits."""

import os
import shutil
import signal
import subprocess
import sys
import time

import jax
import pytest

import focusjax
from focusjax import InputError, TrainingError
from focusjax.core.devices import DataParallel
from focusjax.runs.folder import locked
from focusjax.training.monitor import Monitor
from tests.helpers import QUICK_CVAE, QUICK_FRG, ROOT, assert_close
from tests.training.runs import files_of, progress_of, state_of, steps_saved

pytestmark = pytest.mark.slow

SETTINGS = [f"{key}={value}" for key, value in QUICK_CVAE.items()]


@pytest.fixture
def usual_handlers():
    """A shell starts a background job with Ctrl-C ignored, and the command sets SIGTERM's."""
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    terminate = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, terminate)


@pytest.mark.usefixtures("usual_handlers")
def test_ctrl_c_and_sigterm_save_the_update_in_hand(cli, cvae_run, hearings, tmp_path, monkeypatch):
    signals = iter([None, None, signal.SIGINT, None, signal.SIGTERM])

    def advance(monitor):
        if number := next(signals, None):
            os.kill(os.getpid(), number)

    monkeypatch.setattr(Monitor, "advance", advance)
    command = "train", "cvae_tiny", "--data", hearings, "--out", tmp_path, *SETTINGS
    assert "paused at step 3" in cli(*command, status=130)
    assert "paused at step 5" in cli(*command, status=143)
    cli(*command)
    assert_close(state_of(tmp_path), state_of(cvae_run), 0)


def kill_once_there(command, run, pattern):
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(run.glob(pattern)):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL


def test_kills_change_no_bit(frg_run, hearings, tmp_path):
    command = [sys.executable, "train.py", "frg_tiny", "--data", hearings, "--out", tmp_path]
    command += [f"{key}={value}" for key, value in QUICK_FRG.items()]
    token_cache, saving, changing_stage = "train.lock", "checkpoints/[0-9]*tmp*", "checkpoints/5"
    for sign in (token_cache, saving, changing_stage):
        kill_once_there(command, tmp_path, sign)
    focusjax.train("frg_tiny", hearings, tmp_path, QUICK_FRG)
    assert_close(state_of(tmp_path), state_of(frg_run), 0)


def largest_file(folder):
    return max(files_of(folder), key=lambda path: path.stat().st_size)


def flip_a_bit(folder):
    for item in ("params", "optimizer"):
        content = bytearray(largest_file(folder / item).read_bytes())
        content[len(content) // 2] ^= 1
        largest_file(folder / item).write_bytes(content)


DAMAGE = {
    "one bit": flip_a_bit,
    "a lost file": lambda folder: largest_file(folder / "params").unlink(),
    "empty files": lambda folder: [path.write_bytes(b"") for path in files_of(folder)],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_is_used(
    damage, cvae_run, hearings, tmp_path, capsys
):
    run = shutil.copytree(cvae_run, tmp_path / "run")
    *_, before, last = steps_saved(run)
    damage(run / "checkpoints" / str(last))
    damaged = files_of(run)
    focusjax.load(run)
    assert f"step {last} is damaged" in capsys.readouterr().err
    assert files_of(run) == damaged
    assert progress_of(run).step == before
    assert (run / f"checkpoints/{last}.damaged").is_dir()
    if damage is flip_a_bit:
        focusjax.train("cvae_tiny", hearings, run, QUICK_CVAE)
        assert_close(state_of(run), state_of(cvae_run), 0)


def test_a_run_without_a_sound_checkpoint_is_refused_and_kept(cvae_run, hearings, tmp_path):
    run = shutil.copytree(cvae_run, tmp_path / "run")
    DAMAGE["empty files"](run / "checkpoints")
    damaged = files_of(run)
    with pytest.raises(InputError, match=r"every checkpoint .* --overwrite"):
        focusjax.train("cvae_tiny", hearings, run, QUICK_CVAE)
    assert files_of(run) == damaged


def test_a_second_trainer_is_refused_even_with_overwrite(cvae_run, hearings):
    with locked(cvae_run), pytest.raises(InputError, match="another process is training"):
        focusjax.train("cvae_tiny", hearings, cvae_run, overwrite=True)
    assert progress_of(cvae_run).step == 10


def test_input_that_is_refused_late_leaves_no_folder(hearings, tmp_path):
    with pytest.raises(InputError, match=r"data\.vocab_size"):
        focusjax.train("frg_tiny", hearings, tmp_path / "new" / "run", {"data.vocab_size": 2})
    assert not any(tmp_path.iterdir())


def test_running_out_of_memory_names_the_key(hearings, tmp_path, monkeypatch):
    def too_large(*arguments):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr(DataParallel, "__call__", too_large)
    with pytest.raises(TrainingError, match=r"out of memory; lower train\.micro_batch_size"):
        focusjax.train("cvae_tiny", hearings, tmp_path, QUICK_CVAE)
