import gc
import os
from importlib.metadata import version
from pathlib import Path
from unittest import mock

# These models are so small that optimising their code takes far longer than running it.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):  # later versions have dropped this quicker compiler
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import pytest
from hypothesis import settings

from focusjax.apps.cli.app import main
from focusjax.corpus.synthetic import write_hearings
from focusjax.training.programs import Programs
from tests.helpers import CLINIC, QUICK_CVAE, QUICK_FRG, train_whole, write_jsonl

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compile_each_program_once(tmp_path_factory):
    """And tokenize each corpus once, in a folder that the workers share and is not the user's."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = str(Path(os.environ.get("FOCUSJAX_TEST_CACHE", base), "xla"))
    os.environ["XDG_CACHE_HOME"] = f"{folder}-tokens"
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**31)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_compilation_cache_max_size", 2**31)  # which also locks it
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture(autouse=True)
def skip_fitting_confidence(request, monkeypatch):
    """It compiles a search for every run. `train_whole` has it, and tests that are so marked."""
    if not request.node.get_closest_marker("fits_confidence"):
        monkeypatch.setattr("focusjax.training.launch.fit_confidence", lambda *_: None)


_PROGRAMS = {}


def _shared_programs(config, stage, backbone):
    if backbone or config.train.micro_batch_size:  # Sizing micro-batches changes the programs.
        return Programs(config, stage, backbone=backbone)
    return _PROGRAMS.setdefault((config.optimizer, stage), Programs(config, stage))


@pytest.fixture(scope="session", autouse=True)
def trace_each_stage_once():
    """Runs with equal settings share their jitted steps, whose tracing is most of a tiny run."""
    with mock.patch("focusjax.training.loop.Programs", _shared_programs):
        yield


_MAPPINGS = Path("/proc/self/maps")
_MOST_MAPPINGS = 30_000


@pytest.fixture(autouse=True)
def unload_programs_in_time():
    """Each loaded program takes memory mappings, and XLA crashes when Linux has no more: 65,530."""
    yield
    if _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > _MOST_MAPPINGS:
        _PROGRAMS.clear()
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def hearings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hearings")
    write_hearings(folder, 40)
    return folder


@pytest.fixture(scope="session")
def frg_run(tmp_path_factory, hearings):
    """Five updates in each stage. Copy it before changing it."""
    return train_whole("frg_tiny", hearings, tmp_path_factory.mktemp("frg"), QUICK_FRG)


@pytest.fixture(scope="session")
def cvae_run(tmp_path_factory, hearings):
    return train_whole("cvae_tiny", hearings, tmp_path_factory.mktemp("cvae"), QUICK_CVAE)


@pytest.fixture(scope="session")
def clinic_run(tmp_path_factory):
    """In Chinese, with markup among its speakers, focuses and replies."""
    folder = tmp_path_factory.mktemp("clinic")
    data = write_jsonl(folder / "visits.jsonl", [{"turns": CLINIC}] * 20)
    settings = {"train.max_steps": 60, "train.buckets": 1, "optimizer.warmup_steps": 5}
    return train_whole("frg_tiny", data, folder / "run", settings)


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert ending.value.code == status, err
        return err if status else out

    return run
