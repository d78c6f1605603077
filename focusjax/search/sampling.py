"""Decoding one token at a time: greedy, or sampled with a temperature, top-k and top-p."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.masking import pick
from focusjax.search.constraints import Decoder, Replies, Tree
from focusjax.search.loop import Loop
from focusjax.search.rules import Hypotheses, Rules, add_beams
from focusjax.tokens.vocabulary import END, PAD

Logits = Float[Array, " vocab"]
Choose = Callable[[Key[Array, ""], Logits], Int[Array, ""]]


class _Sampling(NamedTuple):
    replies: Replies
    state: Tree
    log_prob: Float[Array, "... beam"]
    has_ended: Bool[Array, "... beam"]


def likeliest(key: Key[Array, ""], logits: Logits) -> Int[Array, ""]:
    return logits.argmax()


def sampler(temperature: float, top_k: int | None, top_p: float) -> Choose:
    def choose(key: Key[Array, ""], logits: Logits) -> Int[Array, ""]:
        logits, ids = logits / temperature, jnp.arange(len(logits))
        if top_k or top_p < 1:
            logits, ids = jax.lax.top_k(logits, min(top_k or len(ids), len(ids)))
        if top_p < 1:  # The fewest tokens whose probabilities reach top_p are kept.
            probabilities = jax.nn.softmax(logits)
            logits = jnp.where(probabilities.cumsum() - probabilities < top_p, logits, -jnp.inf)
        # A token takes one uniform number, so the vocabulary's padding does not change the draw.
        reached = jax.nn.softmax(logits).cumsum()
        drawn = reached[-1] * (1 - jax.random.uniform(key))
        return ids[jnp.searchsorted(reached, drawn, method="scan" if for_cpu() else "compare_all")]

    return choose


def sample(
    decoder: Decoder,
    rules: Rules,
    keys: Key[Array, "batch condition"],
    choose: Choose,
    count: int,
    among: int | None = None,
    with_greedy: bool = False,
) -> Loop:
    """Draws `count` independent replies for each first state and key, best first.

    If `choose` takes one of the `among` likeliest tokens, the rest need not be looked at.
    `with_greedy` makes one of the replies take the likeliest token at every step.
    """
    shape = (*decoder.shape, count)
    longest = rules.max_length + decoder.prefix_room
    reply_keys = jax.vmap(lambda key: jax.random.split(key, count))(keys.ravel()).ravel()

    def is_unfinished(sampling: _Sampling) -> Array:
        return (sampling.replies.length <= longest) & ~sampling.has_ended.all()

    def extend(sampling: _Sampling) -> _Sampling:
        replies, state, log_prob, has_ended = sampling
        state, proposal = decoder.step(state, replies)
        choices = rules.choices(replies, proposal, among)
        options = jnp.concatenate([jnp.full((*shape, 1), END), choices.tokens], axis=-1)
        log_probs = jnp.concatenate([choices.end_log_prob[..., None], choices.log_probs], axis=-1)

        step_keys = jax.vmap(jax.random.fold_in, (0, None))(reply_keys, replies.length)
        chosen = jax.vmap(choose)(step_keys, log_probs.reshape(len(step_keys), -1)).reshape(shape)
        if with_greedy:
            chosen = chosen.at[..., 0].set(log_probs[..., 0, :].argmax(-1))
        log_prob += jnp.where(has_ended, 0.0, pick(log_probs, chosen))
        token = pick(options, chosen)
        has_ended |= token == END
        token = jnp.where(has_ended, PAD, token)
        tokens = replies.tokens.at[..., replies.length].set(token, mode="drop")
        return _Sampling(Replies(tokens, replies.length + 1), state, log_prob, has_ended)

    def best_first(sampling: _Sampling) -> Hypotheses:
        tokens = sampling.replies.tokens
        scores = rules.score(sampling.log_prob, (tokens != PAD).sum(-1) + 1)
        order = jnp.argsort(-scores, axis=-1)
        return Hypotheses(
            jnp.take_along_axis(tokens, order[..., None], axis=-2),
            jnp.take_along_axis(scores, order, axis=-1),
        )

    nothing = Replies(jnp.full((*shape, longest), PAD), jnp.int32(0))
    state = add_beams(decoder.state, len(decoder.shape), count)
    first = _Sampling(nothing, state, jnp.zeros(shape), jnp.zeros(shape, bool))
    return Loop(first, is_unfinished, extend, best_first)
