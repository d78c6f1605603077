"""A paper's model trained on a real corpus for a fixed time, and scored in the time left."""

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
_TRAINING_S, _SCORED_BY_S = 270, 380
_EXAMPLES_AT_ONCE = 128


class _TimeIsUp(BaseException):
    pass


def _train_for(seconds: float, *arguments: Any) -> Progress:
    """Training holds a SIGTERM back until it has saved, and then passes it on."""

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


def _precision() -> str:
    if jax.default_backend() == "cpu" or is_older_gpu():
        return "float32"
    return "bfloat16"


def train_and_score(model: str, preset: str, data: Path, run: Path) -> Iterator[dict[str, Any]]:
    start, corpus = time.monotonic(), data / _CORPORA[model]
    if not corpus.is_dir():
        raise FileNotFoundError(f"run `focusjax data prepare {corpus.name} --out {corpus}` first")
    settings: dict[str, Any] = {"model.precision": _precision(), "train.micro_batch_size": "auto"}
    settings |= {"train.buckets": 2, "train.checkpoint_every": 10**6}
    settings |= _SHORTER if preset == "cvae_paper" else {}
    if model == "frg":  # half the time for each stage
        progress = _train_for(_TRAINING_S / 2, preset, corpus, run, settings)
        settings |= {"train.max_steps": progress.step} if progress.stage == 0 else {}
    progress = _train_for(start + _TRAINING_S - time.monotonic(), preset, corpus, run, settings)
    yield {
        "preset": preset,
        "corpus": corpus.name,
        "settings": settings,
        "updates": progress.step,
        "seconds": round(time.monotonic() - start),
        "last_logged": list(
            {(line["stage"], line["split"]): line for line in logged(run)}.values()
        ),
    }

    evaluation, candidates = Evaluation(run, None, "test", {}), list[list[Candidate]]()
    order = np.random.default_rng(0).permutation(
        len(evaluation.examples)
    )  # any part is a fair sample
    examples = [evaluation.examples[row] for row in order]
    for part in chunks(examples, _EXAMPLES_AT_ONCE):
        candidates += evaluation.responder.respond(map(Request, part))
        if time.monotonic() > start + _SCORED_BY_S:
            break
    evaluation.examples, evaluation.candidates = examples[: len(candidates)], candidates
    yield {"test_examples": len(examples), "scores": evaluation.report()}
    replies = focusjax.Suggester(evaluation.responder).suggest(_QUESTIONS[model])
    yield {"input": _QUESTIONS[model], "replies": [reply.text for reply in replies]}
