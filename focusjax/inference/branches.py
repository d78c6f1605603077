"""The KV caches of the replies that a search is writing.

Replies that begin alike share a branch until they part, and one that has ended gives its branch
up. A CPU's step takes less time for fewer branches.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from focusjax.inference.engine import Tokens, power_of_two
from focusjax.layers.kernels.forms import for_cpu
from focusjax.models.lm.llama import States, take_branches
from focusjax.models.lm.tuned import Forks, KVCaches, TunedLlama
from focusjax.tokens.vocabulary import END, PAD, START

_FEWEST = 4  # Up to here, reading the weights takes all of a step's time.


class _Beginning(NamedTuple):
    focus: int
    tokens: Tokens


class Branches:
    def __init__(self, tuned: TunedLlama, forks: Forks, slots: int, judged: bool) -> None:
        """The forks have a branch for each reply. If `judged`, its end token is read too."""
        self._tuned, self._forks, self._slots = tuned, forks, slots
        self._judged = judged and tuned.judges_while_decoding
        self._kv_cache: KVCaches = ()
        self._places: list[dict[_Beginning, int]] = []
        # For each input, these are the states that the judge reads after each beginning.
        self._judge_states = [dict[Tokens, np.ndarray]() for _ in forks.source]

    def read(self, replies: Int[np.ndarray, "batch reply _"]) -> States:
        """Reads the last token of each reply, all of whose others were read by the calls before."""
        wanted = self._beginnings(replies)
        distinct = [[each for each in dict.fromkeys(row) if each] for row in wanted]
        width = replies.shape[1]
        if for_cpu():
            width = min(width, power_of_two(max(map(len, distinct)), _FEWEST))

        if slot := replies.shape[2]:
            parents = [
                [places[_Beginning(focus, tokens[:-1])] for focus, tokens in row]
                for places, row in zip(self._places, distinct, strict=True)
            ]
            self._follow(parents, width)
        else:
            self._kv_cache = self._tuned.empty_kv_cache(len(replies), width, length=self._slots)
        focus = _table([[each.focus for each in row] for row in distinct], width)
        last = _table([[each.tokens[-1] for each in row] for row in distinct], width)
        forks = self._forks._replace(focus=focus)
        decoded = self._tuned.decode(forks, last[..., None], self._kv_cache, slot)
        self._kv_cache = decoded.kv_cache
        self._places = [{each: place for place, each in enumerate(row)} for row in distinct]
        if self._judged:
            by_input = zip(self._judge_states, distinct, np.asarray(decoded.for_judge), strict=True)
            for known, row, states in by_input:
                known |= {each.tokens[1:]: states[place, 0] for place, each in enumerate(row)}
        by_reply = zip(self._places, wanted, strict=True)
        origins = [[places[each] if each else 0 for each in row] for places, row in by_reply]
        return take_branches(decoded.states, np.array(origins, np.int32))

    def finish(self, replies: Int[np.ndarray, "batch reply _"]) -> None:
        """Reads the end of the replies that ended last, if the judge needs it."""
        if self._judged and (replies[..., -1] == PAD).all():
            self.read(replies)

    def judge_states(self, row: int, reply: Tokens) -> Float[np.ndarray, "token hidden"] | None:
        """Returns those of a reply that has been read up to its end token."""
        if reply not in (known := self._judge_states[row]):
            return None
        return np.array([known[reply[: length + 1]] for length in range(len(reply))])

    def _beginnings(
        self, replies: Int[np.ndarray, "batch reply _"]
    ) -> list[list[_Beginning | None]]:
        def of(focus: int, tokens: list[int]) -> _Beginning | None:
            if self._judged and tokens[-1:] == [PAD]:
                tokens[-1] = END
            return None if PAD in tokens else _Beginning(focus, (START, *tokens))

        by_input = zip(self._forks.focus.tolist(), replies.tolist(), strict=True)
        return [list(map(of, focuses, rows)) for focuses, rows in by_input]

    def _follow(self, parents: list[list[int]], width: int) -> None:
        stay = all(row == list(range(len(row))) for row in parents)
        if not (stay and width == self._kv_cache[0].keys.shape[1]):
            branches = _table(parents, width)
            self._kv_cache = tuple(kv.of_branches(branches) for kv in self._kv_cache)


def _table(rows: list[list[int]], width: int) -> Int[np.ndarray, "batch branch"]:
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int32)
