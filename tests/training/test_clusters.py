"""Pods and job schedulers, of which only their variables and a mock of JAX's joining are here."""

import ctypes
import sys
from unittest.mock import Mock

import jax
import pytest

import focusjax
from focusjax import InputError
from focusjax.apps.cli import process
from focusjax.core import hosts

POD = {"TPU_WORKER_HOSTNAMES": "first,second", "JAX_PLATFORMS": ""}


@pytest.fixture(autouse=True)
def initialize(monkeypatch):
    jax.devices()  # on the CPU, before any variable changes
    monkeypatch.setattr(jax.distributed, "initialize", mock := Mock())
    return mock


@pytest.mark.parametrize(
    ("variables", "coordinator", "joins"),
    [
        ({}, "", False),
        (POD, "", True),
        (POD | {"TPU_WORKER_HOSTNAMES": "localhost"}, "", False),
        (POD | {"TPU_WORKER_HOSTNAMES": "localhost,"}, "", False),
        (POD | {"TPU_WORKER_HOSTNAMES": "WARNING: found no names, so set them, please"}, "", False),
        (POD | {"TPU_WORKER_HOSTNAMES": "10.0.0.1:8471, [fd00::2]:8471,w-3.local"}, "", True),
        (POD | {"TPU_PROCESS_BOUNDS": "1,1,1"}, "", False),
        ({"SLURM_STEP_NUM_TASKS": "4"}, "", False),
        ({"SLURM_STEP_NUM_TASKS": "4"}, "auto", True),
    ],
)
def test_a_cluster_is_detected(variables, coordinator, joins, initialize, monkeypatch, capsys):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    hosts.join(coordinator, 1, 0)
    assert [call.kwargs for call in initialize.call_args_list] == [{}] * joins
    advised = "add --coordinator auto" in capsys.readouterr().err
    assert advised == ("SLURM_STEP_NUM_TASKS" in variables and not joins)


def test_no_cluster_to_join_is_explained(initialize):
    initialize.side_effect = ValueError("coordinator_address should be defined.")
    with pytest.raises(InputError, match="found no TPU pod, SLURM step or Open MPI job"):
        hosts.join("auto", 1, 0)


def test_a_pod_that_has_not_joined_is_refused_before_any_work(hearings, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(InputError, match="one of 4 hosts; add --coordinator auto"):
        focusjax.train("cvae_tiny", hearings, tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("joined", [False, True])
def test_several_hosts_keep_no_compilation_cache_of_their_own(joined, monkeypatch):
    unset = {"jax_compilation_cache_dir": None, "jax_enable_compilation_cache": True}
    mock = Mock(config=Mock(values=unset), distributed=Mock(is_initialized=lambda: joined))
    monkeypatch.setitem(sys.modules, "jax", mock)
    process.use_compilation_cache()
    assert mock.config.update.called != joined


@pytest.mark.parametrize(
    ("platforms", "plugin", "tuned"),
    [("", False, True), ("", True, False), ("cpu", True, True), ("cuda,cpu", False, False)],
)
def test_the_allocator_is_tuned_only_for_a_cpu(platforms, plugin, tuned, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setattr(process, "find_spec", lambda name: plugin)
    monkeypatch.setattr(process.platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(ctypes, "CDLL", libc := Mock())
    process.keep_freed_memory()
    assert libc.called == tuned
