"""Constraints on what a search may write, and the decoder that applies them at each step.

To add one, subclass `Constraint`, override `restrict`, and put an instance among those that
`FreeSelection.constraints` returns in `inference/selection.py`.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers import pointer
from focusjax.layers.kernels.next_token import NO_WORD, NextToken
from focusjax.search.trie import Trie
from focusjax.tokens.vocabulary import END, PAD, START

Tree = Any  # This is any nest of arrays.

_LEAST_TYPED_LOG_PROB = -30.0  # A typed token that the model cannot write must not swamp a score.
_COPIED_SHARE = 0.25  # A token begins a copy if the pointer gave more than this of its probability.


class Replies(NamedTuple):
    """Each beam's reply so far. Only the first `length` tokens count."""

    tokens: Int[Array, "batch condition beam length"]
    length: Int[Array, ""]

    @property
    def last(self) -> Int[Array, "batch condition beam"]:
        return jnp.where(self.length == 0, START, self.tokens[..., self.length - 1])


class Proposal(NamedTuple):
    """What may come next in each beam. The model makes it, and each constraint narrows it."""

    next_token: NextToken
    attention: Float[Array, "batch condition beam source"] | None = None
    # Only this forbids the end token. A reply that reaches its limit while it is False is dropped.
    may_end: Bool[Array, "..."] | bool = True
    forced_token: Int[Array, "..."] | None = None  # It is PAD where the choice is free.
    forced_log_prob: Float[Array, "..."] | float = 0.0  # The forced token adds this to the score.
    prefix_length: Int[Array, "..."] | int = 0  # These tokens do not count towards the limit.


class Constraint(struct.PyTreeNode):
    """A rule on the replies to one input under one focus.

    Make it with the arrays of that one search. The engine stacks many, so that its methods see
    each array with the leading axes [batch, condition, beam], of which the last two may have
    size 1. A field that is no array needs `struct.field(pytree_node=False)`.
    """

    # These arrays are the same for all inputs, and are not stacked.
    shared: Tree = struct.field(default=None, kw_only=True)

    # One that only rules tokens out is left out when a finished reply's attention is traced.
    changes_probabilities: ClassVar[bool] = False

    @property
    def prefix_room(self) -> int:
        """The number of places that it needs in a reply, beyond the limit on its length."""
        return 0

    def init_state(self, shape: tuple[int, ...]) -> Tree:
        """Returns the first state, as arrays that begin with `shape`: [batch, condition]."""
        return None

    def emphasis(self, replies: Replies) -> Float[Array, "batch condition beam source"] | float:
        """Returns what the model's next step adds to its attention scores."""
        return 0.0

    def restrict(self, state: Tree, replies: Replies, proposal: Proposal) -> tuple[Tree, Proposal]:
        """Returns the new state and the narrowed proposal. A state follows its beam."""
        return state, proposal


def stack(rows: Sequence[Sequence[tuple[Constraint, ...]]]) -> tuple[Constraint, ...]:
    """Joins the constraints of [batch][condition] searches, and leaves out their shared arrays."""
    searches = [tuple(c.replace(shared=None) for c in search) for row in rows for search in row]

    def joined(*arrays: np.ndarray) -> np.ndarray:
        return np.stack(arrays).reshape(len(rows), -1, 1, *np.shape(arrays[0]))

    return jax.tree.map(joined, *searches)


def with_shared(stacked: Sequence[Constraint], shared: Sequence[Tree]) -> tuple[Constraint, ...]:
    """Gives each constraint back what `stack` left out."""
    return tuple(c.replace(shared=arrays) for c, arrays in zip(stacked, shared, strict=True))


class Decoder(NamedTuple):
    """A model's step function under some constraints. It is all that a search sees of either."""

    shape: tuple[int, ...]  # This is [batch, condition].
    state: Tree  # This is the first state, without an axis for the beams.
    step: Callable[[Tree, Replies], tuple[Tree, Proposal]]
    prefix_room: int

    @classmethod
    def of(
        cls,
        model_step: Callable[[Tree, Array, Any], tuple[NextToken, Tree, Array | None]],
        model_state: Tree,
        shape: tuple[int, ...],
        constraints: Sequence[Constraint] = (),
    ) -> Self:
        """Makes a decoder that applies the constraints in their order."""

        def step(state: Tree, replies: Replies) -> tuple[Tree, Proposal]:
            model_state, constraint_states = state
            emphasis = sum((constraint.emphasis(replies) for constraint in constraints), 0.0)
            next_token, model_state, attention = model_step(model_state, replies.last, emphasis)
            proposal = Proposal(next_token, attention)
            new_states = []
            for constraint, old_state in zip(constraints, constraint_states, strict=True):
                new_state, proposal = constraint.restrict(old_state, replies, proposal)
                new_states.append(new_state)
            return (model_state, new_states), proposal

        first = model_state, [constraint.init_state(shape) for constraint in constraints]
        return cls(shape, first, step, sum(constraint.prefix_room for constraint in constraints))


class NGramBlocking(Constraint):
    """No n-gram comes twice in a reply, unless it holds an exempt token such as a digit."""

    n: int = struct.field(pytree_node=False)
    exempt: tuple[int, ...] = struct.field(pytree_node=False, default=())

    def restrict(self, state: Tree, replies: Replies, proposal: Proposal) -> tuple[Tree, Proposal]:
        tokens, length = replies
        table = np.ones(max(self.exempt, default=0) + 2, bool)
        table[list(self.exempt)] = False
        counts = jnp.take(table, tokens, mode="clip")
        positions = jnp.arange(tokens.shape[-1])
        repeats = (positions >= self.n - 1) & (positions < length) & counts
        for back in range(1, self.n):
            repeats &= jnp.roll(tokens, back, axis=-1) == tokens[..., length - back, None]
            repeats &= jnp.roll(counts, back, axis=-1)
        next_token = proposal.next_token.without(jnp.where(repeats, tokens, PAD))
        return state, proposal._replace(next_token=next_token)


class Prefix(Constraint):
    """A reply begins with what was typed, whatever the other rules say.

    It must come after `WholeCopies`, which it overrules, and before those that ban tokens.
    """

    tokens: Int[Array | np.ndarray, "... room"]  # They are padded.

    @property
    def prefix_room(self) -> int:
        return self.tokens.shape[-1]

    def restrict(self, state: Tree, replies: Replies, proposal: Proposal) -> tuple[Tree, Proposal]:
        length = (self.tokens != PAD).sum(-1)
        typed = jnp.take(self.tokens, replies.length, axis=-1, mode="clip")
        typed = jnp.broadcast_to(typed, replies.tokens.shape[:-1])
        log_prob = proposal.next_token.at(typed[..., None])[..., 0].clip(_LEAST_TYPED_LOG_PROB)
        copied = PAD if proposal.forced_token is None else proposal.forced_token
        is_typed = replies.length < length
        return state, proposal._replace(
            forced_token=jnp.select([is_typed, replies.length > length], [typed, copied], PAD),
            forced_log_prob=jnp.where(is_typed, log_prob, 0.0),
            prefix_length=length,
        )


class BannedOpenings(Constraint):
    """Each token is banned for a number of steps after the prefix, so that a new reply differs."""

    steps: Int[Array | np.ndarray, "... extended"]

    def restrict(self, state: Tree, replies: Replies, proposal: Proposal) -> tuple[Tree, Proposal]:
        allowed = jnp.asarray(self.steps) <= (replies.length - proposal.prefix_length)[..., None]
        return state, proposal._replace(
            next_token=proposal.next_token.within(allowed),
            may_end=proposal.may_end & allowed[..., END],
        )


class ApprovedRows(Constraint):
    """A reply is one of the open rows of a sheet. The sheet's `Trie` is `shared`."""

    is_open: Bool[Array | np.ndarray, "... node"]

    def init_state(self, shape: tuple[int, ...]) -> Int[Array, "batch condition"]:
        return jnp.zeros(shape, int)

    def restrict(self, state: Tree, replies: Replies, proposal: Proposal) -> tuple[Tree, Proposal]:
        trie: Trie = self.shared
        node = trie.follow(state, replies.last)
        next_token = trie.confine(proposal.next_token, node, jnp.asarray(self.is_open))
        return node, proposal._replace(next_token=next_token)


class Steering(Constraint):
    """Marked tokens of the input gain attention until the reply has written them."""

    source: Int[Array | np.ndarray, "... source"]
    bonus: Float[Array | np.ndarray, "... source"]
    # The bonus grows over this many tokens. Otherwise the word would open the reply, and be all.
    onset: int = struct.field(pytree_node=False, default=0)

    changes_probabilities = True

    def emphasis(self, replies: Replies) -> Float[Array, "batch condition beam source"]:
        so_far = jnp.arange(replies.tokens.shape[-1]) < replies.length
        written = jnp.where(so_far, replies.tokens, PAD)
        is_written = (self.source[..., None] == written[..., None, :]).any(-1)
        ramp = (replies.length / self.onset).clip(max=1) if self.onset else 1.0
        return jnp.where(is_written, 0.0, self.bonus) * ramp


class WholeCopies(Constraint):
    """A pointer may take a name or a number only from its first token, and then takes all of it.

    Attention that rests on a later token out of turn counts for the first, unless the reply has
    just written that word. The rest of a copy is free, since its first token paid for the choice.
    The state is each position's share in the probability of its token.
    """

    source: Int[Array | np.ndarray, "... source"]
    is_copyable: Bool[Array | np.ndarray, "... source"]
    continues_word: Bool[Array | np.ndarray, "... source"]

    changes_probabilities = True

    def init_state(self, shape: tuple[int, ...]) -> Float[Array, "batch condition source"]:
        return jnp.zeros((*shape, self.source.shape[-1]))

    def restrict(self, state: Tree, replies: Replies, proposal: Proposal) -> tuple[Tree, Proposal]:
        positions = jnp.arange(self.source.shape[-1])
        word_starts = jax.lax.cummax(jnp.where(self.continues_word, 0, positions), axis=3)
        following = jnp.roll(jnp.where(self.continues_word, self.source, PAD), -1, axis=-1)

        shares = jnp.where(self.source == replies.last[..., None], state, 0.0)
        position = shares.argmax(-1, keepdims=True)
        was_copied = shares.sum(-1, keepdims=True) > _COPIED_SHARE
        forced_token = jnp.where(was_copied, jnp.take_along_axis(following, position, -1), PAD)
        just_copied = was_copied & (word_starts == jnp.take_along_axis(word_starts, position, -1))

        next_token, shares = self._redirect(proposal, replies.last, word_starts, just_copied)
        shares = jnp.where(forced_token != PAD, positions == position + 1, shares)
        return shares, proposal._replace(next_token=next_token, forced_token=forced_token[..., 0])

    def _redirect(
        self, proposal: Proposal, last: Array, word_starts: Array, just_copied: Array
    ) -> tuple[NextToken, Float[Array, "batch condition beam source"]]:
        """Moves the pointer's stray probability to the first token of each word."""
        old = proposal.next_token
        first = pointer.first_positions(jnp.asarray(self.source[:, 0, 0]))
        generated = jnp.exp(old.generated(old.words))
        copy_prob = (jnp.exp(old.listed) - generated).clip(0).sum(-1, keepdims=True)
        attention = jnp.where(self.is_copyable, jnp.asarray(proposal.attention), 0.0)
        copied = copy_prob * attention / attention.sum(-1, keepdims=True).clip(1e-30)

        out_of_turn = self.continues_word & (jnp.roll(self.source, 1, -1) != last[..., None])
        stray = jnp.where(out_of_turn, copied, 0.0)
        moved = pointer.sum_by_word(jnp.where(just_copied, 0.0, stray), word_starts[:, 0, 0])
        moved -= stray
        padding = [(0, 0)] * 3 + [(0, old.words.shape[-1] - first.shape[-1])]
        change = jnp.pad(pointer.sum_by_word(moved, first), padding)
        probs = jnp.maximum(jnp.exp(old.listed) + change, generated).clip(1e-30)
        listed = jnp.where((change != 0) & (old.words != NO_WORD), jnp.log(probs), old.listed)
        shares = (copied + moved) / jnp.take_along_axis(probs, first[:, None, None], -1)
        return old._replace(listed=listed), shares
