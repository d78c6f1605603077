"""Two processes on the loopback address, each with two devices."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

import focusjax
from focusjax.runs.folder import locked
from tests.helpers import ROOT, assert_close, read_jsonl
from tests.training.runs import progress_of, state_of

pytestmark = pytest.mark.slow

# Adagrad, whose update does not magnify rounding as Adam's first steps do.
SETTINGS = {
    "optimizer.name": "adagrad",
    "model.annealing_steps": 1,
    "train.batch_size": 7,
    "train.max_steps": 12,
    "train.checkpoint_every": 2,
    "train.validate_every": 6,
    "train.log_every": 2,
}


@contextmanager
def two_hosts(data, run, settings=SETTINGS):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "train.py", "cvae_tiny", "--data", data, "--out", run]
    command += [f"{key}={value}" for key, value in settings.items()]
    with ExitStack() as stack:
        processes = []
        for host in "01":
            process = subprocess.Popen(
                [*command, "--coordinator", address, "--hosts", "2", "--host-index", host],
                cwd=ROOT,
                env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def outputs(processes):
    return [process.communicate(timeout=300)[1] for process in processes]


def test_two_hosts_train_as_one_does_and_resume_after_one_is_killed(cvae_run, hearings, tmp_path):
    run, settings = tmp_path / "two", SETTINGS | {"train.start_from": cvae_run}
    with two_hosts(hearings, run, settings) as (first, second):
        while not (run / "checkpoints" / "2").exists():
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.005)
        second.kill()
    assert progress_of(run).step < 12

    with two_hosts(hearings, run, settings) as processes:
        logged, silent = outputs(processes)
    assert [process.returncode for process in processes] == [0, 0], logged + silent
    assert "resuming at step" in logged and "4 x cpu on 2 hosts" in logged and "step" not in silent

    alone = focusjax.train("cvae_tiny", hearings, tmp_path / "one", settings)
    assert_close(state_of(run), state_of(alone), 1e-5)
    ours, theirs = (
        [line["bound"] for line in read_jsonl(f / "metrics.jsonl")] for f in (run, alone)
    )
    assert_close(ours, theirs, 1e-5)


def test_a_refusal_on_one_host_ends_both(hearings, tmp_path):
    with locked(tmp_path), two_hosts(hearings, tmp_path) as processes:
        first, second = outputs(processes)
    assert "another process is training" in first and "another host has stopped" in second
    assert [process.returncode for process in processes] == [2, 1]


def test_a_host_without_its_coordinator_is_refused(cli, hearings, tmp_path):
    command = "train", "cvae_tiny", "--data", hearings, "--out", tmp_path, "--hosts", 2
    assert "--coordinator ADDRESS:PORT" in cli(*command, status=2)
