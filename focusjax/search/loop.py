"""A search as the parts of a loop, so that either XLA or Python can turn it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool

from focusjax.search.rules import Hypotheses


class Loop(NamedTuple):
    first: Any  # Every search's state has `replies`, and the decoder's `state` for each beam.
    goes_on: Callable[[Any], Bool[Array, ""]]
    extend: Callable[[Any], Any]  # It adds one token to each reply.
    result: Callable[[Any], Hypotheses]

    def run(self) -> Hypotheses:
        return self.result(jax.lax.while_loop(self.goes_on, self.extend, self.first))
