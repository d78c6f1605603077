"""The backbone's many ways to end a line, as the one END token that the search knows.

A stem such as "." takes the probability of ".\\n" and ".\\n\\n" too. If it is chosen, their share
passes to END at the next step. So a reply's probability sums over all the ways to end it, and the
rules on where a reply may end hold for all of them. `tokens` is from `tokenizer.token_tables`.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Params

Logits = Float[Array, "*leading vocab"]
EndOdds = Float[Array, "*leading stem"]  # The log-odds that the line ends within each stem's token.


def _by_stem(tokens: Params, logits: Float[Array, "*leading ending"]) -> EndOdds:
    """Sums the endings of each stem, as logits."""
    groups, shape = tokens["groups"], (*logits.shape[:-1], len(tokens["stems"]))
    peaks = jnp.full(shape, LOG_ZERO, logits.dtype).at[..., groups].max(logits)
    sums = jnp.zeros_like(peaks).at[..., groups].add(jnp.exp(logits - peaks[..., groups]))
    return peaks + jnp.log(sums)


def fold(tokens: Params, logits: Logits) -> tuple[Logits, EndOdds]:
    """Moves each ending's probability to its stem, and leaves none to what a reply cannot hold."""
    stems, ended = tokens["stems"], _by_stem(tokens, logits[..., tokens["endings"]])
    logits = jnp.where(tokens["speakable"], logits, LOG_ZERO)
    going_on = logits[..., stems]
    return logits.at[..., stems].set(jnp.logaddexp(going_on, ended)), ended - going_on


def carry_over(
    tokens: Params, logits: Logits, end_odds: EndOdds, previous: Int[Array, "*leading"]
) -> Logits:
    """Adds to the line break the chance that the previous token has ended the line already."""
    odds = jnp.where(tokens["stems"] == previous[..., None], end_odds, LOG_ZERO).max(-1)
    log_probs = jax.nn.log_softmax(logits) + jax.nn.log_sigmoid(-odds)[..., None]
    end = jnp.logaddexp(log_probs[..., tokens["end"]], jax.nn.log_sigmoid(odds))
    return log_probs.at[..., tokens["end"]].set(end)


def gain_from_alternatives(
    tokens: Params, logits: Float[Array, "*leading ending"], target: Int[Array, "*leading"]
) -> Float[Array, "*leading"]:
    """The nats that a target gains if it is an ending, and all those of its stem count for it."""
    is_target = tokens["endings"] == target[..., None]
    alike = tokens["groups"] == tokens["groups"][is_target.argmax(-1), None]
    together = jax.nn.logsumexp(jnp.where(alike, logits, LOG_ZERO), axis=-1)
    return jnp.where(is_target.any(-1), together - jnp.where(is_target, logits, 0.0).sum(-1), 0.0)
