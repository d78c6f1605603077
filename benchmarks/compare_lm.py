"""`frg_lm` against transformers with PEFT, on a CPU: an update, and three replies.

Usage: python -m benchmarks.compare_lm [KEY=VALUE ...]
"""

from focusjax.apps.cli.process import keep_freed_memory

keep_freed_memory()  # before any library starts its threads

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.peer.layers import fuse
from benchmarks.peer.lm import PeerLM, Talk
from benchmarks.race import PEERS, Row, in_turns
from focusjax.apps.cli.options import overrides_of
from focusjax.inference.decoding import Plan, search
from focusjax.inference.histories import Histories
from focusjax.runs.presets import load_config
from focusjax.tokens.vocabulary import PAD
from focusjax.training.workload import REPLIES, Task, Workload

_ROUNDS = 5

# From a history, and how many of its tokens the last call also had, to focuses and their replies.
Answer = Callable[[np.ndarray, int], tuple[Any, Any]]


def our_answer(workload: Workload, params: Any) -> Answer:
    """As `Responder` does, which finds out for itself what it has read."""
    model, key = workload.stages[-1].model, jax.random.key(0)
    histories = Histories(model, params, workload.source_length)

    def answer(source: np.ndarray, known: int) -> tuple[Any, Any]:
        padded = np.pad(source, (0, workload.source_length - len(source)), constant_values=PAD)
        encoded, log_ranks = histories.encode(padded[None])
        focuses: Any = np.argsort(-log_ranks)[:, :REPLIES]
        settings = workload.config.decode, workload.rules, Plan(REPLIES, 1)
        found = search(model, params, encoded._replace(focuses=focuses), 0, key, *settings)
        return focuses[0], np.asarray(found.hypotheses.tokens)[0, :, 0]

    return answer


def peers_answer(workload: Workload, params: Any, form: str) -> Answer:
    model: Any = workload.stages[-1].model
    room = workload.source_length + REPLIES * workload.target_length
    talk = Talk(PeerLM(model, params, fuse(form), merged=True), room)
    return partial(talk.answer, count=REPLIES, length=workload.rules.max_length)


def _peers_training(workload: Workload, params: Any, form: str) -> Task:
    model: Any = workload.stages[-1].model
    peer, batches = PeerLM(model, params, fuse(form), merged=False), cycle(workload.batches(1))
    learnt = [weights for weights in peer.parameters() if weights.requires_grad]
    optimizer = torch.optim.AdamW(learnt, 1e-4, fused=True)

    def update() -> None:
        optimizer.zero_grad()
        peer.loss(next(batches)).backward()
        torch.nn.utils.clip_grad_norm_(learnt, 1.0, foreach=True)
        optimizer.step()

    return update


def _asking(workload: Workload, make: Callable[[], Answer], new: int) -> Task:
    """Each call's history ends in `new` tokens that no earlier one had."""
    answer, random = make(), np.random.default_rng(0)
    source, known = np.array(workload.batches(1)[0].source[0]), workload.source_length - new
    words = known + np.flatnonzero(source[known:] >= workload.sizes.first_piece)
    answer(source, 0)

    def ask() -> Any:
        source[words] = random.permutation(source[words])
        return answer(source, known)

    return ask


def rows(workload: Workload) -> Iterator[tuple[str, Row]]:
    stage = workload.stages[-1]
    params = workload.params(stage) | workload.backbone
    peers: Any = {form: partial(_peers_training, workload, params, form) for form in PEERS}
    yield "an update", in_turns(workload.training(stage, 1), peers, 1, _ROUNDS, 1)
    exchange = 2 * workload.target_length
    works = {"a first answer": workload.source_length, "two more turns": exchange}
    for work, new in works.items():
        asking = partial(_asking, workload, new=new)
        peers = {f: partial(asking, partial(peers_answer, workload, params, f)) for f in PEERS}
        ours = asking(partial(our_answer, workload, params))
        yield work, in_turns(ours, peers, 1, _ROUNDS, 1)


def main(settings: list[str]) -> None:
    torch.set_flush_denormal(True)  # as XLA does
    print(f"| Work | focusjax, seconds | PyTorch, {' / '.join(PEERS)} | Ratio |\n|---|--:|--:|--:|")
    for work, row in rows(Workload.of(load_config("frg_lm", overrides_of(settings)))):
        times = [f"{1 / rate:.2f}" for rate in row["peer_examples_per_s"].values()]
        peers = " / ".join([*times, *row["peer_failures"].values()])
        own = 1 / row["examples_per_s"]
        print(f"| {work} | {own:.2f} | {peers} | {row['ratio']:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
