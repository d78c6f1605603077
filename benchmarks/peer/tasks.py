"""The peer's side of a workload, on the device that JAX uses."""

from itertools import cycle
from typing import Any

import jax
import torch

from benchmarks.peer.layers import fuse
from benchmarks.peer.search import beam_search
from benchmarks.peer.training import Trainer, autocast, peer_of
from focusjax.layers.kernels.products import Precision
from focusjax.models.base import Stage
from focusjax.training.workload import REPLIES, Task, Workload


def device() -> str | None:
    on_gpu = "cuda" if torch.cuda.is_available() else None
    return {"cpu": "cpu", "gpu": on_gpu}.get(jax.default_backend())


def wait() -> None:
    if device() == "cuda":
        torch.cuda.synchronize()


def set_up(precision: Precision) -> dict[str, Any]:
    """Returns what a reader needs to judge the peer. Under autocast, cuDNN may run in float16."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    inputs = torch.zeros(1, 1, 8, device=device())
    try:
        with autocast(device(), precision):
            rnn = str(torch.nn.GRU(8, 8).to(device())(inputs)[0].dtype)
    except RuntimeError as error:  # The GPU has no bfloat16, and each row will say so too.
        rnn = str(error)
    return {"peer": {"cudnn": torch.backends.cudnn.is_acceptable(inputs), "rnn_precision": rnn}}


def training(workload: Workload, stage: Stage, name: str) -> Task:
    config = workload.config
    sparse = config.optimizer.name == "adagrad"
    peer = peer_of(stage.model, workload.params(stage), fuse(name), sparse).to(device())
    weights = {term: float(w) for term, w in stage.model.loss_weights(jax.numpy.int32(1)).items()}
    trainer = Trainer(peer, config.optimizer, weights)
    batches = cycle(workload.batches(config.train.batch_size))
    return lambda: trainer.update(next(batches), config.model.precision)


def decoding(workload: Workload, name: str) -> Task:
    stage, decode = workload.stages[-1], workload.config.decode
    peer = peer_of(stage.model, workload.params(stage), fuse(name)).to(device()).eval()
    source = torch.tensor(workload.batches(decode.batch_size)[0].source).long()
    settings = REPLIES, decode.beam_size, workload.rules

    def decode_batch() -> Any:
        with autocast(device(), workload.config.model.precision):
            return beam_search(peer, source, *settings, decode.block_ngrams)

    return decode_batch
