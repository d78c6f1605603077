"""The probability of each next token after any beginning of a reply to one input.

The model takes one step a call, and its states are kept. So a key that is typed costs one step, and
whatever decides among the tokens can be plain Python.
"""

import threading
from collections import OrderedDict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.inference.engine import LONGEST_PREFIX, Stepper, Tokens
from focusjax.inference.phrases import Mixer
from focusjax.models.base import Tree
from focusjax.tokens.vocabulary import START

_STATES_KEPT = 12
_PREDICTIONS_KEPT = 2 * LONGEST_PREFIX
_LEAST_LOG_PROB = -50  # A token that no condition can write says nothing of the conditions.


class _State(NamedTuple):
    decoder: Tree
    log_posterior: Float[Array, "focus condition"]  # It is given the tokens so far.
    log_probs: Float[Array, "focus condition extended"] | None  # They are the next token's.


class Prediction(NamedTuple):
    next_token: Float[np.ndarray, " extended"]  # The conditions are summed out of these.
    log_focuses: Float[np.ndarray, " focus"]  # They are given the tokens so far.


class Continuations:
    def __init__(
        self, stepper: Stepper, log_ranks: Float[np.ndarray, " focus"], mix: Mixer | None
    ) -> None:
        self._step = stepper.step
        self._mix = mix
        self._lock = threading.Lock()  # A typist's next key may come before the last is answered.
        self._states = OrderedDict[Tokens, _State]()
        self._predictions = dict[Tokens, Prediction]()
        log_prior = stepper.log_prior + log_ranks[:, None].astype(np.float32)
        self._first = self._advance((), _State(stepper.state, log_prior, None), START)

    def after(self, tokens: Tokens) -> Prediction:
        with self._lock:
            return self._after(tokens)

    def _after(self, tokens: Tokens) -> Prediction:
        if tokens not in self._predictions:
            if len(self._predictions) > _PREDICTIONS_KEPT:
                self._predictions = {(): self._predictions[()]}
            lengths = range(len(tokens) - 1, 0, -1)
            known = next((length for length in lengths if tokens[:length] in self._states), 0)
            state = self._states[tokens[:known]] if known else self._first
            for length in range(known + 1, len(tokens) + 1):
                state = self._advance(tokens[:length], state, tokens[length - 1])
        return self._predictions[tokens]

    def _advance(self, tokens: Tokens, before: _State, token: int) -> _State:
        decoder, log_probs = self._step(before.decoder, np.int32(token))
        inputs = before.log_posterior, before.log_probs, np.int32(token), log_probs
        log_posterior, prediction = _marginalize(*inputs)
        next_token, log_focuses = map(np.asarray, prediction)
        if self._mix:
            next_token = self._mix(tokens, next_token)
        self._predictions[tokens] = Prediction(next_token, log_focuses)
        self._states[tokens] = state = _State(decoder, log_posterior, log_probs)
        if len(self._states) > _STATES_KEPT:
            self._states.popitem(last=False)
        return state


@jax.jit
def _marginalize(
    log_posterior: Float[Array, "focus condition"],
    log_probs_before: Float[Array, "focus condition extended"] | None,
    token: Int[Array, ""],
    log_probs: Float[Array, "focus condition extended"],
) -> tuple[Array, tuple[Array, Array]]:
    """Updates the conditions' posterior by Bayes' rule, and mixes their predictions by it."""
    if log_probs_before is not None:
        log_posterior += log_probs_before[..., token].clip(_LEAST_LOG_PROB)
    log_posterior -= jax.nn.logsumexp(log_posterior)
    probs = jnp.einsum("fc,fcv->v", jnp.exp(log_posterior), jnp.exp(log_probs), precision="highest")
    return log_posterior, (probs, jax.nn.logsumexp(log_posterior, axis=1))
