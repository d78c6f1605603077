"""How long a task takes, with its compilation apart."""

import math
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import jax

from focusjax.training.workload import Task

_ROUND_S = 0.5  # a round queues this much work before it waits, as the training loop does
_ROUNDS = 7
_LIMIT_S = 30.0  # a slow task gets fewer rounds
_TRACED_CALLS = 3


class Timing(NamedTuple):
    seconds: float  # of one call: the median round's
    compile_s: float  # what the first call took beyond that


def seconds_a_call(task: Task, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = task()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls


def calls_a_round(seconds: float) -> int:
    return math.ceil(_ROUND_S / seconds)


def measure(task: Task) -> Timing:
    first = seconds_a_call(task)
    deadline = time.perf_counter() + _LIMIT_S
    rounds = [seconds_a_call(task)]
    while len(rounds) < _ROUNDS and time.perf_counter() < deadline:
        rounds.append(seconds_a_call(task, calls_a_round(rounds[-1])))
    seconds = statistics.median(rounds)
    return Timing(seconds, max(first - seconds, 0.0))


def trace(task: Task, folder: Path) -> None:
    with jax.profiler.trace(folder):
        seconds_a_call(task, _TRACED_CALLS)
