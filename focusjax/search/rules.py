"""What beam search and sampling share: their result, and the rules on where a reply ends."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.masking import LOG_ZERO
from focusjax.search.constraints import Proposal, Replies, Tree
from focusjax.tokens.vocabulary import END, PAD, UNK


class Hypotheses(NamedTuple):
    tokens: Int[Array, "... beam length"]  # They are padded, and lack the end token.
    scores: Float[Array, "... beam"]  # A place without a hypothesis has minus infinity.


class Choices(NamedTuple):
    """The ways in which each beam may go on. What is not allowed has minus infinity."""

    tokens: Int[Array, "... beam choice"]
    log_probs: Float[Array, "... beam choice"]
    end_log_prob: Float[Array, "... beam"]


@dataclass(frozen=True)
class Rules:
    """The limits that hold for every reply. Lengths count its tokens, without the end token.

    A reply that reaches the longest length must end there and pays for its end token like any
    other, so that running into the limit is no advantage.
    """

    min_length: int
    max_length: int
    length_penalty: float = 0.0
    ban_unknown: bool = True
    space: int | None = None  # This piece is only a space, so a word must follow it.
    end_above: float = 1.0  # A reply ends once its end is likelier than this.
    end_after: int = 0  # A shorter reply ends only if that is likelier than not.

    def score(
        self, log_prob: Float[Array, "..."], scored_tokens: Int[Array, "..."] | int
    ) -> Float[Array, "..."]:
        return log_prob / jnp.asarray(scored_tokens, float) ** self.length_penalty

    def choices(self, replies: Replies, proposal: Proposal, count: int | None) -> Choices:
        """Returns a list that holds each beam's `count` best tokens, or else all of them."""
        next_token = proposal.next_token
        if count is None:
            log_probs = next_token.dense()
            tokens = jnp.broadcast_to(jnp.arange(log_probs.shape[-1]), log_probs.shape)
        else:
            spare = 1 + self.ban_unknown + bool(self.space)  # These may be banned below.
            log_probs, tokens = next_token.shortlist(count + spare)
        end_log_prob = next_token.at(jnp.full((*tokens.shape[:-1], 1), END))[..., 0]
        end_log_prob = jnp.where(end_log_prob < LOG_ZERO / 2, -jnp.inf, end_log_prob)

        is_full = replies.length - proposal.prefix_length >= self.max_length
        may_end = proposal.may_end & self._may_end(replies, jnp.exp(end_log_prob))
        banned = (tokens == END) | ((tokens == UNK) & self.ban_unknown) | is_full[..., None]
        if self.space is not None:
            banned |= (replies.last == self.space)[..., None] & (tokens == self.space)
        if self.end_above < 1:
            banned |= (may_end & (jnp.exp(end_log_prob) > self.end_above))[..., None]
        log_probs = jnp.where(banned | (log_probs < LOG_ZERO / 2), -jnp.inf, log_probs)
        # A reply with nowhere to go ends, even if it is short, unless a constraint forbids it.
        may_end |= jnp.isneginf(log_probs.max(-1)) & proposal.may_end

        if proposal.forced_token is not None:
            # A forced token takes the first place, and the other places are emptied.
            forced = jnp.where(is_full, PAD, proposal.forced_token)[..., None]
            is_first = jnp.arange(log_probs.shape[-1]) == 0
            alone = jnp.where(is_first, jnp.asarray(proposal.forced_log_prob)[..., None], -jnp.inf)
            tokens = jnp.where(forced != PAD, forced, tokens)
            log_probs = jnp.where(forced != PAD, alone, log_probs)
            may_end &= forced[..., 0] == PAD
        return Choices(tokens, log_probs, jnp.where(may_end, end_log_prob, -jnp.inf))

    def _may_end(self, replies: Replies, end_prob: Float[Array, "..."]) -> Bool[Array, "..."]:
        may_end = replies.length >= self.min_length
        if self.space is not None:
            may_end &= replies.last != self.space
        if self.end_after:
            may_end &= (replies.length >= self.end_after) | (end_prob > 0.5)
        return may_end


def add_beams(state: Tree, batch_axes: int, width: int) -> Tree:
    """Repeats each array along a new axis for the beams, which follows the batch axes."""
    return jax.tree.map(
        lambda leaf: jnp.repeat(jnp.expand_dims(leaf, batch_axes), width, batch_axes), state
    )
