"""Input past a stated limit is refused under a memory cap, which reading it all would break."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2 * 1024**3,) * 2)
from focusjax.apps.cli.app import main
main()
"""


def endless(start, filler, megabytes=99):
    """As gzip members. By default it is just within the limit on what a file unpacks to."""
    return gzip.compress(start) + gzip.compress(filler * 10**6) * megabytes


def talks(field):
    turn = {"speaker": "a", "text": "hi", "focus": "f"}
    lines = (json.dumps({"turns": [turn, turn | {field: str(n)}, turn]}) for n in range(5000))
    return gzip.compress("\n".join(lines).encode())


CASES = {
    "blank.jsonl.gz": (lambda: endless(b"", b"\n", 3000), "unpacks to over"),
    "line.jsonl.gz": (lambda: endless(b'{"post": "', b"a"), "over 4,000,000 characters"),
    "cell.csv.gz": (lambda: endless(b'post,response\n"', b"\n"), "line 2"),
    "nesting.json.gz": (lambda: endless(b"[", b"["), "recursion"),
    "speakers.jsonl.gz": (lambda: talks("speaker"), "the limit is 1,000"),
    "focuses.jsonl.gz": (lambda: talks("focus"), "the limit is 100;"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused_within_two_gigabytes(name, tmp_path):
    content, message = CASES[name]
    (tmp_path / name).write_bytes(content())
    command = (
        "train",
        "frg_tiny",
        "--data",
        tmp_path / name,
        "--out",
        tmp_path / "run",
        "data.lead=a",
    )
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *command], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 2 and message in done.stderr, done.stderr
    assert not (tmp_path / "run").exists()
