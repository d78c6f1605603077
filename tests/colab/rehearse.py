"""Runs the notebook, cuts its runtime off in mid-training, and runs it again on a new one.

`.ci/colab` starts this in an empty folder, with the Python that it has made like Colab's.
"""

import json
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from zipfile import is_zipfile

import psutil

CHECKOUT, WORK = Path(__file__).resolve().parents[2], Path.cwd()
STORE, RUNTIME = WORK / "store", WORK / "content"
PARAMETERS = {
    "SOURCE": sys.argv[1],
    "DRIVE": RUNTIME / "drive",
    "FOLDER": RUNTIME / "drive/MyDrive/focusjax_runs",
    "LOCAL": RUNTIME / "runs",
    "CORPUS": CHECKOUT / "examples/repairs.csv",
    "PRESET": "frg_tiny",
    "SETTINGS": "train.max_steps=20 train.log_every=1 decode.beam_size=1",
    "BENCH_SETTINGS": "--batch-sizes 8 model.ranker=false",
}


def start(backup_minutes):
    shutil.rmtree(RUNTIME, ignore_errors=True)
    RUNTIME.mkdir()
    given = PARAMETERS | {"BACKUP_MINUTES": backup_minutes}
    options = [str(word) for pair in given.items() for word in ("-p", *pair)]
    notebooks = CHECKOUT / "notebooks/colab.ipynb", "executed.ipynb"
    return psutil.Popen(
        [sys.executable, "-m", "papermill", *notebooks, "--log-output", *options],
        env=os.environ
        | {"PYTHONPATH": str(Path(__file__).with_name("stand_in")), "DRIVE_STORE": str(STORE)},
    )


def main():
    STORE.mkdir()
    runtime = start(backup_minutes=0.0001)
    while sum(map(is_zipfile, STORE.rglob("*.zip"))) < 2:
        assert runtime.poll() is None, "the notebook ended before its second backup"
        time.sleep(0.05)
    for process in (*runtime.children(recursive=True), runtime):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    older, newer = sorted(STORE.rglob("*.zip"), key=lambda path: path.stat().st_mtime)
    files = {path: path.stat().st_ino for path in (older, newer)}
    os.truncate(newer, newer.stat().st_size // 2)  # as an upload that was cut off

    assert start(backup_minutes=15).wait() == 0
    for process in psutil.process_iter(["cmdline"]):  # The notebook leaves its server running.
        if any(word.startswith(str(RUNTIME)) for word in process.info["cmdline"] or ()):
            process.kill()
    cells = json.loads(Path("executed.ipynb").read_bytes())["cells"]
    outputs = (output for cell in cells for output in cell.get("outputs", ()))
    shown = "".join("".join(output.get("text", "")) for output in outputs)
    resumed = f"{older.name}\nresuming at step"
    for expected in (
        "only a CPU",
        resumed,
        "8 x cpu",
        "finished at step 40",
        "rougeL: ",
        "suggestion: ",
        "ms per",
    ):
        assert expected in shown, expected
    assert "background: rgba(255, 170, 0, 1.00)" in json.dumps(cells[-1]["outputs"])
    assert {path: path.stat().st_ino for path in STORE.rglob("*") if path.is_file()} == files
    assert (WORK / "flushed").exists()
    print("the notebook survived a disconnect")


if __name__ == "__main__":
    main()
