"""Trains a paper's model on a real corpus for a fixed time, and scores it in the time left."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

import focusjax
from focusjax.core.candidates import Candidate
from focusjax.core.devices import is_older_gpu
from focusjax.core.streams import chunks
from focusjax.evaluation.evaluate import Evaluation
from focusjax.inference.responder import Request
from focusjax.runs.checkpoints import Checkpoints, Progress
from focusjax.runs.folder import logged

_CORPORA = {"frg": "multiwoz", "cvae": "dailydialog_pp"}
# The CVAE's own schedule is for 4 million pairs, and would still be warming up when time ends.
_SHORTER = {"train.batch_size": 128, "optimizer.warmup_steps": 400, "model.annealing_steps": 3000}
_QUESTIONS: dict[str, Any] = {
    "frg": [
        {"speaker": "customer", "text": "I need a cheap hotel near the museum for three nights ."}
    ],
    "cvae": "My sister lost her passport at the airport this morning.",
}
_TRAINING_S = 270
_SCORED_BY_S = 380
_EXAMPLES_AT_ONCE = 128


class _TimeIsUp(BaseException):
    pass


def _train_for(seconds: float, *arguments: Any) -> Progress:
    """Stops training by a SIGTERM, which it holds back until it has saved a checkpoint."""

    def stop(*_: object) -> None:
        raise _TimeIsUp

    before = signal.signal(signal.SIGTERM, stop)
    timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGTERM])
    timer.start()
    try:
        with suppress(_TimeIsUp):
            focusjax.train(*arguments)
    finally:
        timer.cancel()
        signal.signal(signal.SIGTERM, before)
    return Checkpoints(arguments[2]).recover()


def train_and_score(model: str, preset: str, data: Path, run: Path) -> Iterator[dict[str, Any]]:
    start = time.monotonic()
    corpus = data / _CORPORA[model]
    if not corpus.is_dir():
        raise FileNotFoundError(f"run `focusjax data prepare {corpus.name} --out {corpus}` first")
    precision = "float32" if jax.default_backend() == "cpu" or is_older_gpu() else "bfloat16"
    settings: dict[str, Any] = {"model.precision": precision, "train.micro_batch_size": "auto"}
    settings |= {"train.buckets": 2, "train.checkpoint_every": 10**6}
    settings |= _SHORTER if preset == "cvae_paper" else {}
    if model == "frg":  # Each stage gets half the time.
        progress = _train_for(_TRAINING_S / 2, preset, corpus, run, settings)
        settings |= {"train.max_steps": progress.step} if progress.stage == 0 else {}
    progress = _train_for(start + _TRAINING_S - time.monotonic(), preset, corpus, run, settings)
    last_logged = {(line["stage"], line["split"]): line for line in logged(run)}
    yield {
        "preset": preset,
        "corpus": corpus.name,
        "settings": settings,
        "updates": progress.step,
        "seconds": round(time.monotonic() - start),
        "last_logged": list(last_logged.values()),
    }

    evaluation = Evaluation(run, None, "test", {})
    # In random order, however many are scored in time are a fair sample.
    order = np.random.default_rng(0).permutation(len(evaluation.examples))
    examples = [evaluation.examples[row] for row in order]
    candidates: list[list[Candidate]] = []
    for part in chunks(examples, _EXAMPLES_AT_ONCE):
        candidates += evaluation.responder.respond(map(Request, part))
        if time.monotonic() > start + _SCORED_BY_S:
            break
    evaluation.examples, evaluation.candidates = examples[: len(candidates)], candidates
    yield {"test_examples": len(examples), "scores": evaluation.report()}
    replies = focusjax.Suggester(evaluation.responder).suggest(_QUESTIONS[model])
    yield {"input": _QUESTIONS[model], "replies": [reply.text for reply in replies]}
