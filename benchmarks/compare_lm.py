"""Times an update and three replies of `frg_lm` against transformers with PEFT, on a CPU.

Usage: python -m benchmarks.compare_lm [KEY=VALUE ...]
"""

from focusjax.apps.cli.process import keep_freed_memory

keep_freed_memory()  # This must come before any library starts its threads.

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch

from benchmarks.peer import flush_denormals
from benchmarks.peer.layers import fuse
from benchmarks.peer.lm import CachedConversation, PeerLM
from benchmarks.race import PEERS, Row, in_turns
from focusjax.apps.cli.options import overrides_of
from focusjax.inference.engine import Job, Settings
from focusjax.inference.language_model import LanguageModelEngine
from focusjax.runs.presets import load_config
from focusjax.tokens.batches import Ragged
from focusjax.training.workload import REPLIES, Task, Workload

_ROUNDS = 5

# It takes a history and the length of its cached prefix, and returns focuses and their replies.
Answer = Callable[[np.ndarray, int], tuple[Any, Any]]


def our_answer(workload: Workload, variables: Any) -> Answer:
    """Answers as `Responder` does. The engine finds the cached prefix for itself."""
    engine = LanguageModelEngine(workload.stages[-1].model, variables, workload.config, True)
    settings = Settings(workload.config.decode, workload.rules, traced=False)

    def answer(source: np.ndarray, cached: int) -> tuple[Any, Any]:
        (prefilled,) = engine.prefill(Ragged.of([source.tolist()]))
        focuses = np.argsort(-prefilled.log_ranks[0])[:REPLIES]
        job = Job(0, dict.fromkeys(focuses.tolist(), workload.constraints), 1, REPLIES)
        (results,) = engine.search(prefilled, [job], settings)
        return focuses, np.array([own.found.hypotheses.tokens[0, 0] for own in results.values()])

    return answer


def peers_answer(workload: Workload, variables: Any, form: str) -> Answer:
    model: Any = workload.stages[-1].model
    room = workload.source_length + REPLIES * workload.target_length
    peer = PeerLM(model, variables, fuse(form), merged=True)
    conversation = CachedConversation(peer, room)
    answer = partial(conversation.answer, count=REPLIES, length=workload.rules.max_length)
    return peer.autocast()(answer)


def _peers_training(workload: Workload, variables: Any, form: str) -> Task:
    model: Any = workload.stages[-1].model
    peer = PeerLM(model, variables, fuse(form), merged=False)
    batches = cycle(workload.batches(1))
    trainable = [weights for weights in peer.parameters() if weights.requires_grad]
    optimizer = torch.optim.AdamW(trainable, 1e-4, fused=True)

    def update() -> None:
        optimizer.zero_grad()
        with peer.autocast():
            loss = peer.loss(next(batches))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trainable, 1.0, foreach=True)
        optimizer.step()

    return update


def _requests(workload: Workload, make_answer: Callable[[], Answer], new_tokens: int) -> Task:
    """Returns a task whose history ends, at each call, in tokens that no KV cache holds."""
    answer = make_answer()
    rng = np.random.default_rng(0)
    source = np.array(workload.batches(1)[0].source[0])
    cached = workload.source_length - new_tokens
    words = cached + np.flatnonzero(source[cached:] >= workload.sizes.first_piece)
    answer(source, 0)

    def request() -> Any:
        source[words] = rng.permutation(source[words])
        return answer(source, cached)

    return request


def rows(workload: Workload) -> Iterator[tuple[str, Row]]:
    stage = workload.stages[-1]
    variables = workload.variables()
    peers: Any = {form: partial(_peers_training, workload, variables, form) for form in PEERS}
    yield "an update", in_turns(workload.training(stage, 1), peers, 1, _ROUNDS, 1)
    works = {"a first answer": workload.source_length, "two more turns": 2 * workload.target_length}
    for work, new_tokens in works.items():
        task = partial(_requests, workload, new_tokens=new_tokens)
        peers = {f: partial(task, partial(peers_answer, workload, variables, f)) for f in PEERS}
        ours = task(partial(our_answer, workload, variables))
        yield work, in_turns(ours, peers, 1, _ROUNDS, 1)


def main(settings: list[str]) -> None:
    flush_denormals()
    print(f"| Work | focusjax, seconds | PyTorch, {' / '.join(PEERS)} | Ratio |\n|---|--:|--:|--:|")
    for work, row in rows(Workload.of(load_config("frg_lm", overrides_of(settings)))):
        times = [f"{1 / rate:.2f}" for rate in row["peer_examples_per_s"].values()]
        peers = " / ".join([*times, *row["peer_failures"].values()])
        seconds = 1 / row["examples_per_s"]
        print(f"| {work} | {seconds:.2f} | {peers} | {row['ratio']:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
