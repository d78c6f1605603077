import stat
import sys

import pytest

from tests.helpers import run_python, write_jsonl

pytestmark = pytest.mark.slow

GENERATE = """
import atexit, jax
from focusjax.apps.cli.app import main
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
atexit.register(lambda: print(events.count("/jax/compilation_cache/cache_hits")))
main()
"""
AS_A_LIBRARY = """
import logging, sys, jax, focusjax
def settings():
    levels = [logging.getLogger(name).level for name in (None, "absl")]
    return dict(jax.config.values), levels, logging.getLogger().handlers[:], sys.unraisablehook
import orbax.checkpoint  # whose import is its own affair
before = settings()
run = focusjax.train("cvae_tiny", sys.argv[1], sys.argv[2], {"train.max_steps": 1})
focusjax.load(run).suggest("Did Kamo sign it?")
assert settings() == before, (settings()[1:], before[1:])
"""


def test_the_library_leaves_its_hosts_settings_alone(hearings, tmp_path):
    run_python("-c", AS_A_LIBRARY, hearings, tmp_path / "run", JAX_COMPILATION_CACHE_DIR="")


@pytest.mark.skipif(sys.platform != "linux", reason="the folder is set through XDG_CACHE_HOME")
def test_a_second_process_reads_the_users_private_cache(cvae_run, tmp_path):
    settings = {"XDG_CACHE_HOME": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": ""}
    posts = write_jsonl(tmp_path / "posts.jsonl", [{"post": "Did Kamo sign it?"}])
    command = "-c", GENERATE, "generate", cvae_run, "--input", posts
    first, second = (run_python(*command, **settings) for _ in range(2))
    assert first.stdout.splitlines()[0] == second.stdout.splitlines()[0]
    assert first.stdout.split()[-1] == "0" != second.stdout.split()[-1]
    assert stat.S_IMODE((tmp_path / "focusjax/compiled").stat().st_mode) == 0o700
    assert not second.stderr
