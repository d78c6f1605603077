"""Input past a stated limit is refused under a memory cap, which reading it all would break."""

import gzip
import json
import sys

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.slow

# One process takes all the files, since starting it costs as much as a refusal does.
CAPPED = """
import contextlib, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 1024**3,) * 2)
from focusjax.apps.cli.app import main
for path in sys.argv[1:]:
    try:
        with contextlib.redirect_stderr(sys.stdout):
            main(["train", "frg_tiny", "--data", path, "--out", f"{path}.run", "data.lead=a"])
    except SystemExit as ending:
        print(f"exit {ending.code}", end="\\0")
"""


def endless(start, filler, megabytes=99):
    """As gzip members. By default it is just within the limit on what a file unpacks to."""
    return gzip.compress(start) + gzip.compress(filler * 10**6) * megabytes


def talks(field):
    """Each of 1,200 names is in several conversations, since a rare speaker gets no token."""
    turn = {"speaker": "a", "text": "hi", "focus": "f"}
    names = (str(n % 1200) for n in range(8000))
    lines = (json.dumps({"turns": [turn, turn | {field: name}, turn]}) for name in names)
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
def test_input_past_a_limit_is_refused_within_two_gigabytes(tmp_path):
    for name, (content, _) in CASES.items():
        (tmp_path / name).write_bytes(content())
    printed = run_python("-c", CAPPED, *(tmp_path / name for name in CASES)).stdout
    for (_, message), refusal in zip(CASES.values(), printed.split("\0")[:-1], strict=True):
        assert message in refusal and refusal.endswith("exit 2")
    assert not list(tmp_path.glob("*.run"))
