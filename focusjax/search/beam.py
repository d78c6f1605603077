"""Beam search of fixed shape, with live and finished hypotheses kept apart."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from focusjax.layers.kernels.next_token import top
from focusjax.search.constraints import Decoder, Replies, Tree
from focusjax.search.loop import Loop
from focusjax.search.rules import Hypotheses, Rules, add_beams
from focusjax.tokens.vocabulary import PAD


class _Search(NamedTuple):
    length: Int[Array, ""]
    state: Tree
    live: Hypotheses  # They are scored by log-probability.
    finished: Hypotheses  # They are scored with the length penalty, and come best first.

    @property
    def replies(self) -> Replies:
        return Replies(self.live.tokens, self.length)


def _reorder(tree: Tree, beams: Int[Array, "... beam"]) -> Tree:
    def take(leaf: Array) -> Array:
        index = beams.reshape(beams.shape + (1,) * (leaf.ndim - beams.ndim))
        return jnp.take_along_axis(leaf, index, axis=beams.ndim - 1, mode="clip")

    return jax.tree.map(take, tree)


def best_of(hypotheses: Hypotheses, count: int) -> Hypotheses:
    scores, beams = top(hypotheses.scores, count)
    return Hypotheses(_reorder(hypotheses.tokens, beams), scores)


def _keep_best(finished: Hypotheses, new: Hypotheses) -> Hypotheses:
    scores = jnp.concatenate([finished.scores, new.scores], axis=-1)
    tokens = jnp.concatenate([finished.tokens, new.tokens], axis=-2)
    return best_of(Hypotheses(tokens, scores), finished.scores.shape[-1])


def beam_search(decoder: Decoder, rules: Rules, width: int, n_best: int) -> Loop:
    """Finds the `n_best` best replies for each of the decoder's first states, best first."""
    shape = decoder.shape
    longest = rules.max_length + decoder.prefix_room

    def empty(count: int) -> Hypotheses:
        tokens = jnp.full((*shape, count, longest), PAD)
        return Hypotheses(tokens, jnp.full((*shape, count), -jnp.inf, float))

    def can_improve(search: _Search) -> Array:
        # The bound is exact, so a row's result does not depend on how long its neighbours take.
        best_possible = rules.score(search.live.scores[..., 0], longest + 1)
        return (best_possible > search.finished.scores[..., -1]).any()

    def extend(search: _Search) -> _Search:
        length, state, (tokens, scores), finished = search
        replies = search.replies
        state, proposal = decoder.step(state, replies)
        choices = rules.choices(replies, proposal, width)
        ended_scores = scores + choices.end_log_prob
        scores, chosen = top((scores[..., None] + choices.log_probs).reshape(*shape, -1), width)

        # An ending counts only if it would have earned a place in the beam.
        ended_scores = jnp.where(ended_scores >= scores[..., -1:], ended_scores, -jnp.inf)
        finished = _keep_best(finished, Hypotheses(tokens, rules.score(ended_scores, length + 1)))

        if width > 1:
            tokens, state = _reorder((tokens, state), chosen // choices.tokens.shape[-1])
        token = _reorder(choices.tokens.reshape(*shape, -1), chosen)
        live = Hypotheses(tokens.at[..., length].set(token, mode="drop"), scores)
        return _Search(length + 1, state, live, finished)

    live = empty(width)
    live = live._replace(scores=live.scores.at[..., 0].set(0.0))
    state = add_beams(decoder.state, len(shape), width)
    first = _Search(jnp.int32(0), state, live, empty(n_best))
    return Loop(first, can_improve, extend, lambda search: search.finished)
