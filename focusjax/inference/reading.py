"""What a backbone makes of a whole reply after a history. The judge of fit reads these states."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from focusjax.models.lm.tuned import KVCaches, Packed, TunedLlama

_BLOCK = 128  # One call reads this many tokens, of as many replies as fit.
_LONGEST = 48  # The end of a longer reply is not read.

ReplyStates = Float[np.ndarray, "reply feature"]


class Branch(NamedTuple):
    seen: int  # It follows so many tokens of the history.
    tokens: Sequence[int]  # The last is the end token.


def mean_state(states: Float[np.ndarray, "token hidden"]) -> Float[np.ndarray, " hidden"]:
    return states[:_LONGEST].mean(0)


def reply_states(tuned: TunedLlama, history: KVCaches, branches: Sequence[Branch]) -> ReplyStates:
    """Returns each reply's mean state."""
    pooled: list[np.ndarray] = []
    for block in _blocks([Branch(seen, tokens[:_LONGEST]) for seen, tokens in branches]):
        places = [(token, seen, n) for seen, tokens in block for n, token in enumerate(tokens)]
        columns = np.pad(np.array(places, np.int32), ((0, _BLOCK - len(places)), (0, 0))).T
        states = np.asarray(tuned.read(history, Packed(*columns)))
        replies = np.split(states, np.cumsum([len(tokens) for _, tokens in block]))[:-1]
        pooled += map(mean_state, replies)
    return np.reshape(pooled, (len(branches), tuned.architecture.hidden_size))


def _blocks(branches: Sequence[Branch]) -> Iterator[list[Branch]]:
    block: list[Branch] = []
    for branch in branches:
        if sum(len(tokens) for _, tokens in (*block, branch)) > _BLOCK:
            yield block
            block = []
        block.append(branch)
    if block:
        yield block
