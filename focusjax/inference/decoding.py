"""The pure functions that the engines compile: encoding, searching, scoring and tracing."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from focusjax.core.config import DecodeConfig
from focusjax.core.devices import matmul_precision
from focusjax.layers.kernels.products import precision
from focusjax.models.base import Given, Model, Start, Tree, Variables, example_keys
from focusjax.models.protocols import Reranks
from focusjax.search.beam import beam_search, best_of
from focusjax.search.constraints import Constraint, Decoder, Replies, Steering
from focusjax.search.loop import Loop
from focusjax.search.rules import Hypotheses, Rules, add_beams
from focusjax.search.sampling import likeliest, sample, sampler
from focusjax.tokens.vocabulary import PAD

Focus = Int[Array, ""] | Int[Array, "batch condition"] | int
Constraints = tuple[Constraint, ...]


class Encoded(NamedTuple):
    source: Int[Array, "batch source"]
    encoding: Tree


class Found(NamedTuple):
    hypotheses: Hypotheses  # They are [batch, condition, n_best].
    log_prior: Float[Array, "*batch condition"]
    word_focus: Float[Array, "*batch condition source"] | None


class Plan(NamedTuple):
    """The shape of one input's search."""

    conditions: int
    n_best: int

    @classmethod
    def of(cls, model: Model, wanted: int) -> Self:
        """Replies differ by their conditions if they can, and else as beams."""
        conditions = model.conditions(wanted)
        return cls(conditions, -(-wanted // conditions))


class Trace(NamedTuple):
    """What the model attended to at each step, and the pointer's share in each token."""

    attention: Float[Array, "*batch condition n step source"]
    copied: Float[Array, "*batch condition n step"]
    word_focus: Float[Array, "*batch condition source"] | None

    def of_reply(self, condition: int, rank: int) -> "Trace":
        """Takes one reply's trace from that of one input."""
        focus = None if self.word_focus is None else self.word_focus[condition]
        return Trace(self.attention[condition, rank], self.copied[condition, rank], focus)


class Level(NamedTuple):
    """Attention among the turns, or among the blocks."""

    ends: Int[Array, " segment"]  # A segment that the input lacks ends past the source.
    weights: Float[Array, "segment segment"]


def apply(model: Model, variables: Variables, method: str, *inputs: Any, **options: Any) -> Any:
    with precision(matmul_precision(model.config.precision)):
        return model.apply(variables, *inputs, method=method, **options)


@partial(jax.jit, static_argnames="model")
def encode(
    model: Model, variables: Variables, source: Int[Array, "batch source"]
) -> tuple[Encoded, Float[Array, "batch focus"]]:
    """Returns the encoded inputs, and the ranker's log-probabilities."""
    encoded = Encoded(source, apply(model, variables, "encode", source))
    return encoded, rank(model, variables, encoded)


@partial(jax.jit, static_argnames="model")
def rank(model: Model, variables: Variables, encoded: Encoded) -> Float[Array, "batch focus"]:
    """A model without focuses counts as having one."""
    if not model.traits.focuses:
        return jnp.zeros((len(encoded.source), 1))
    return apply(model, variables, "rank", encoded.encoding)


def _keys(key: Key[Array, ""], source: Array, focus: Focus, conditions: int) -> Array:
    """Focuses that are searched one at a time must not share their random numbers."""
    if not jnp.ndim(focus):
        return example_keys(key, source, conditions, focus * conditions)
    # Each condition is a focus, whose numbers are the same whichever others are searched with it.
    by_focus = jax.vmap(jax.random.fold_in, (None, 0))
    return jax.vmap(by_focus)(example_keys(key, source, 1)[:, 0], focus)


def given_of(
    encoded: Encoded, focus: Focus, key: Key[Array, ""], conditions: int, steps: int
) -> Given:
    keys = _keys(jax.random.split(key)[0], encoded.source, focus, conditions)
    return Given(*encoded, jnp.asarray(focus), keys, steps=steps)


def search_loop(
    decoder: Decoder,
    source: Int[Array, "batch source"],
    focus: Focus,
    key: Key[Array, ""],
    config: DecodeConfig,
    rules: Rules,
    count: int,
) -> Loop:
    """Returns the search that `config` names, for `count` replies under each condition."""
    if config.method == "beam":
        return beam_search(decoder, rules, max(config.beam_size, count), count)
    keys = _keys(jax.random.split(key)[1], source, focus, decoder.shape[1])
    if config.method == "greedy":
        return sample(decoder, rules, keys, likeliest, count=1, among=1)
    choose = sampler(config.temperature, config.top_k, config.top_p)
    return sample(decoder, rules, keys, choose, count, config.top_k, config.method == "drafts")


def _steered(given: Given, constraints: Constraints) -> Given:
    """A model that picks a word to focus on does so before its first step."""
    bonuses = (jnp.asarray(c.bonus[:, :, 0]) for c in constraints if isinstance(c, Steering))
    return given._replace(emphasis=sum(bonuses, 0.0))


def _start(
    model: Model, variables: Variables, given: Given, constraints: Constraints
) -> tuple[Start, Decoder]:
    start = apply(model, variables, "start", given)
    step = partial(apply, model, variables, "step", start.memory)
    return start, Decoder.of(step, start.state, given.keys.shape, constraints)


@partial(jax.jit, static_argnames=("model", "config", "rules", "plan"))
def search(
    model: Model,
    variables: Variables,
    encoded: Encoded,
    focus: Focus,
    key: Key[Array, ""],
    config: DecodeConfig,
    rules: Rules,
    plan: Plan,
    constraints: Constraints = (),
) -> Found:
    """Finds an n-best list under each condition. Greedy search finds one reply for each."""
    steps = rules.max_length + sum(constraint.prefix_room for constraint in constraints) + 1
    given = _steered(given_of(encoded, focus, key, plan.conditions, steps), constraints)
    start, decoder = _start(model, variables, given, constraints)
    count = max(plan.n_best, model.traits.shortlist)
    found = search_loop(decoder, encoded.source, focus, key, config, rules, count).run()

    if not (isinstance(model, Reranks) and model.traits.shortlist):
        return Found(found, start.log_prior, start.focus)
    found = found._replace(scores=apply(model, variables, "rescore", given, found))
    best = best_of(found, min(plan.n_best, found.scores.shape[-1]))
    return Found(best, jnp.zeros_like(start.log_prior), start.focus)  # The new scores alone rank.


@partial(jax.jit, static_argnames=("model", "conditions"))
def score_replies(
    model: Model,
    variables: Variables,
    encoded: Encoded,
    focus: Focus,
    key: Key[Array, ""],
    target: Int[Array, "batch target"],
    conditions: int,
    constraints: Constraints = (),
) -> tuple[Float[Array, "batch condition"], Float[Array, "batch condition"]]:
    """Returns the log-probability of each reply under each condition, and of each condition."""
    given = _steered(given_of(encoded, focus, key, conditions, target.shape[1]), constraints)
    start, decoder = _start(model, variables, given, constraints)
    target = target if model.traits.copies else model.sizes.known(target)
    tokens = jnp.broadcast_to(target[:, None, None], (*decoder.shape, 1, target.shape[1]))

    def read(position: Array, carry: tuple[Tree, Array]) -> tuple[Tree, Array]:
        state, total = carry
        state, proposal = decoder.step(state, Replies(tokens, position))
        token = tokens[..., position, None]
        return state, total + jnp.where(token != PAD, proposal.next_token.at(token), 0.0)[..., 0, 0]

    first = add_beams(decoder.state, 2, 1), jnp.zeros(decoder.shape)
    _, totals = jax.lax.fori_loop(0, (target != PAD).sum(-1).max(), read, first)
    return totals, start.log_prior


def trace(
    model: Model,
    variables: Variables,
    encoded: Encoded,
    focus: Focus,
    key: Key[Array, ""],
    replies: Int[Array, "batch condition n length"],
    constraints: Constraints = (),
) -> Trace:
    """Writes the replies again, under the same conditions, since the search keeps no attention."""
    replies = jnp.pad(replies, ((0, 0), (0, 0), (0, 0), (0, 1)))
    _, conditions, beams, steps = replies.shape
    constraints = tuple(each for each in constraints if each.changes_probabilities)
    given = _steered(given_of(encoded, focus, key, conditions, steps), constraints)
    start, decoder = _start(model, variables, given, constraints)

    def read(position: Array, carry: Tree) -> Tree:
        state, attention, copied = carry
        state, proposal = decoder.step(state, Replies(replies, position))
        token = replies[..., position, None]
        generated_log_share = proposal.next_token.generated(token) - proposal.next_token.at(token)
        if proposal.attention is not None:
            attention = attention.at[..., position, :].set(proposal.attention)
        copied = copied.at[..., position].set(-jnp.expm1(generated_log_share[..., 0]))
        return state, attention, copied

    zeros = jnp.zeros((*replies.shape, encoded.source.shape[1]))
    first = add_beams(decoder.state, 2, beams), zeros, zeros[..., 0]
    _, attention, copied = jax.lax.fori_loop(0, (replies != PAD).sum(-1).max() + 1, read, first)
    return Trace(attention, copied, start.focus)
