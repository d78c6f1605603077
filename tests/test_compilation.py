import stat
import sys

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.slow

SUGGEST = """
import sys, jax, focusjax
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
print(focusjax.load(sys.argv[1]).suggest("Did Kamo sign it?"))
print(*(events.count(f"/jax/compilation_cache/cache_{kind}") for kind in ("hits", "misses")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the folder is set through XDG_CACHE_HOME")
def test_a_second_process_reads_the_users_private_cache(cvae_run, tmp_path):
    settings = {"XDG_CACHE_HOME": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": ""}
    first, second = (run_python("-c", SUGGEST, cvae_run, **settings) for _ in range(2))
    assert first.stdout.splitlines()[0] == second.stdout.splitlines()[0]
    assert first.stdout.split()[-2] == "0" != second.stdout.split()[-2]
    assert stat.S_IMODE((tmp_path / "focusjax/compiled").stat().st_mode) == 0o700
    assert not second.stderr
