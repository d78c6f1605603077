"""A language model's search, whose loop Python turns.

Each turn calls the backbone's layers, and then one program that picks the next tokens. No program
holds the whole backbone, so a search for another number of requests is quick to compile.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from focusjax.inference.decoding import Constraints, Plan, Trace, search_loop
from focusjax.inference.engine import Settings, power_of_two
from focusjax.models.base import Beams, Emphasis, Tree
from focusjax.models.lm.llama import KVCache, States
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
    tokens: Int[Array, "batch branch 1"]  # The layers read these next.
    parents: Int[Array, "batch branch"]  # Each beam continues this branch.


def search(
    tuned: TunedLlama,
    forks: Forks,
    key: Key[Array, ""],
    constraints: Constraints,
    settings: Settings,
    plan: Plan,
) -> Hypotheses:
    """Finds what `decoding.search` would. The forks have a branch for each condition."""
    inputs = jax.device_put(_Inputs(tuned.ends, forks.source, forks.focus, key, constraints))
    settings = settings._replace(traced=False)
    turn = _first_turn(settings, plan, inputs)
    *_, beams, longest = turn.search.replies.tokens.shape
    forks = forks._replace(focus=np.repeat(forks.focus, beams, axis=1))
    kv_cache = tuned.empty_kv_cache(*forks.focus.shape, length=longest + 1)
    for slot in range(longest + 1):
        states, kv_cache, _ = tuned.decode(forks, turn.tokens, kv_cache, slot)
        turn = _next_turn(settings, plan, inputs, turn.search, states)
        if not turn.goes_on:
            break
        if beams > 1:
            kv_cache = tuple(_reordered(kv, turn.parents) for kv in kv_cache)
    return jax.device_get(_result(settings, plan, inputs, turn.search))


def trace(tuned: TunedLlama, forks: Forks, reply: Int[np.ndarray, " length"]) -> Trace:
    """Reads one reply in a single pass, and returns its attention."""
    reply = reply[reply != PAD]
    tokens = np.full((1, 1, power_of_two(len(reply) + 1, NARROWEST_REPLY)), START, np.int32)
    tokens[0, 0, 1 : len(reply) + 1] = reply
    attention = np.asarray(tuned.decode(forks, tokens, traced=True)[2])[0, 0]
    return Trace._make((attention, np.zeros(len(attention)), None))


def _loop(settings: Settings, plan: Plan, inputs: _Inputs, states: States | None = None) -> Loop:
    """To this search, the model is the output layer alone, on the `states` of its latest tokens."""
    ends, source, focus, key, constraints = inputs

    def step(state: Tree, tokens: Beams, emphasis: Emphasis) -> Any:
        assert states is not None
        next_token, end_odds = ends.predict(source, states, state[0], tokens, emphasis)
        # The search reorders these numbers with its beams, which tells where each beam came from.
        branches = jnp.arange(tokens[0].size).reshape(tokens.shape[1:])
        return next_token, (end_odds, jnp.broadcast_to(branches, tokens.shape)), None

    first = ends.first_end_odds(*focus.shape), jnp.zeros(focus.shape, int)
    decoder = Decoder.of(step, first, focus.shape, constraints)
    return search_loop(decoder, source, focus, key, settings.decode, settings.rules, plan.n_best)


def _turn_of(loop: Loop, search: Tree) -> _Turn:
    (_, parents), _ = search.state
    rows = len(parents)
    tokens = search.replies.last.reshape(rows, -1, 1)
    # A weak type in the first state would compile the second turn again.
    typed = jax.tree.map(lambda array: array.astype(array.dtype), search)
    return _Turn(typed, loop.goes_on(search), tokens.astype(jnp.int32), parents.reshape(rows, -1))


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


@jax.jit
def _reordered(kv: KVCache, parents: Int[Array, "batch branch"]) -> KVCache:
    return jax.tree.map(lambda by_branch: jax.vmap(lambda x, p: x[p])(by_branch, parents), kv)
