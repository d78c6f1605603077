"""A language model's search, whose loop Python turns.

Each turn calls the backbone's layers, and then one program that picks the next tokens. No program
holds the whole backbone, so a search for another number of requests is quick to compile.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from focusjax.inference.branches import Branches
from focusjax.inference.decoding import Constraints, Plan, Trace, search_loop
from focusjax.inference.engine import Settings, power_of_two
from focusjax.models.base import Beams, Emphasis, Tree
from focusjax.models.lm.llama import States
from focusjax.models.lm.token_layers import TokenLayers
from focusjax.models.lm.tuned import Forks, TunedLlama
from focusjax.search.constraints import Decoder
from focusjax.search.loop import Loop
from focusjax.search.rules import Hypotheses
from focusjax.tokens.vocabulary import PAD, START

NARROWEST_REPLY = 32  # Shorter replies are read in one compiled shape.


class _Inputs(NamedTuple):
    ends: TokenLayers
    source: Any
    focus: Any
    key: Key[Array, ""]
    constraints: Constraints


class _Turn(NamedTuple):
    search: Tree
    goes_on: Bool[Array, ""]
    replies: Int[Array, "batch reply length"]


def search(
    tuned: TunedLlama,
    forks: Forks,
    key: Key[Array, ""],
    constraints: Constraints,
    settings: Settings,
    plan: Plan,
    judged: bool,
) -> tuple[Hypotheses, Branches]:
    """Finds what `decoding.search` would. The forks have a branch for each condition."""
    inputs = jax.device_put(_Inputs(tuned.ends, forks.source, forks.focus, key, constraints))
    settings = settings._replace(traced=False)
    turn = _first_turn(settings, plan, inputs)
    *_, beams, longest = turn.search.replies.tokens.shape
    forks = forks._replace(focus=np.repeat(forks.focus, beams, axis=1))
    branches = Branches(tuned, forks, longest + 1, judged)
    for length in range(longest + 1):
        replies = np.asarray(turn.replies)[..., :length]
        if not turn.goes_on:
            branches.finish(replies)
            break
        turn = _next_turn(settings, plan, inputs, turn.search, branches.read(replies))
    return jax.device_get(_result(settings, plan, inputs, turn.search)), branches


def trace(tuned: TunedLlama, forks: Forks, reply: Int[np.ndarray, " length"]) -> Trace:
    """Reads one reply in a single pass, and returns its attention."""
    reply = reply[reply != PAD]
    tokens = np.full((1, 1, power_of_two(len(reply) + 1, NARROWEST_REPLY)), START, np.int32)
    tokens[0, 0, 1 : len(reply) + 1] = reply
    attention = np.asarray(tuned.decode(forks, tokens, traced=True).attention)[0, 0]
    return Trace._make((attention, np.zeros(len(attention)), None))


def _loop(settings: Settings, plan: Plan, inputs: _Inputs, states: States | None = None) -> Loop:
    """To this search, the model is the output layer alone, on the `states` of its latest tokens."""
    ends, source, focus, key, constraints = inputs

    def step(end_odds: Tree, tokens: Beams, emphasis: Emphasis) -> Any:
        assert states is not None
        return *ends.predict(source, states, end_odds, tokens, emphasis), None

    decoder = Decoder.of(step, ends.first_end_odds(*focus.shape), focus.shape, constraints)
    return search_loop(decoder, source, focus, key, settings.decode, settings.rules, plan.n_best)


def _turn_of(loop: Loop, search: Tree) -> _Turn:
    # A weak type in the first state would compile the second turn again.
    typed = jax.tree.map(lambda array: array.astype(array.dtype), search)
    return _Turn(typed, loop.goes_on(search), jax.lax.collapse(search.replies.tokens, 1, 3))


@jax.jit(static_argnames=("settings", "plan"))
def _first_turn(settings: Settings, plan: Plan, inputs: _Inputs) -> _Turn:
    loop = _loop(settings, plan, inputs)
    return _turn_of(loop, loop.first)


@jax.jit(static_argnames=("settings", "plan"))
def _next_turn(
    settings: Settings, plan: Plan, inputs: _Inputs, search: Tree, states: States
) -> _Turn:
    loop = _loop(settings, plan, inputs, states)
    return _turn_of(loop, loop.extend(search))


@jax.jit(static_argnames=("settings", "plan"))
def _result(settings: Settings, plan: Plan, inputs: _Inputs, search: Tree) -> Hypotheses:
    return _loop(settings, plan, inputs).result(search)
