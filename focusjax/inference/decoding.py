"""A model's methods put to work: searching for replies, scoring them, and tracing attention."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.core.config import DecodeConfig
from focusjax.inference import guides
from focusjax.inference.guides import Walker
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.kernels.products import precision
from focusjax.models.base import (
    Given,
    Model,
    Params,
    Start,
    Tree,
    example_keys,
    previous_tokens,
)
from focusjax.search.beam import beam_search, best_of
from focusjax.search.rules import Hypotheses, Opening, Rules, add_beams
from focusjax.search.sampling import likeliest, sample, sampler
from focusjax.search.trie import Trie
from focusjax.tokens.vocabulary import PAD


class Encoded(NamedTuple):
    source: Int[Array, "batch source"]
    encoding: Tree
    emphasis: Float[Array, "batch source"] | None = None
    focuses: Int[Array, "batch condition"] | None = None  # a causal model's
    onset: Float[Array, " batch"] | None = None  # of the emphasis, in tokens
    joined: Bool[Array, "batch source"] | None = None  # the later tokens of names and numbers
    opening: Opening | None = None
    approved: Bool[Array, "batch _ node"] | None = None  # the trie's open nodes


class Found(NamedTuple):
    hypotheses: Hypotheses  # of [batch, condition, n_best]
    log_prior: Float[Array, "*batch condition"]
    focus: Float[Array, "*batch condition source"] | None  # over the words


class Plan(NamedTuple):
    """One focus's search."""

    conditions: int
    n_best: int

    @classmethod
    def of(cls, model: Model, wanted: int) -> Self:
        """Replies differ by their conditions if they can, and else as beams."""
        conditions = model.conditions(wanted)
        return cls(conditions, -(-wanted // conditions))


def apply(model: Model, params: Params, method: str, *inputs: Any, **options: Any) -> Any:
    with precision(model.config.precision):
        return model.apply({"params": params}, *inputs, method=method, **options)


@partial(jax.jit, static_argnames="model")
def encode(
    model: Model, params: Params, source: Int[Array, "batch source"]
) -> tuple[Encoded, Float[Array, "batch focus"]]:
    """With the ranker's log-probabilities. A model without focuses counts as having one."""
    encoded = Encoded(source, apply(model, params, "encode", source))
    return encoded, rank(model, params, encoded)


@partial(jax.jit, static_argnames="model")
def rank(model: Model, params: Params, encoded: Encoded) -> Float[Array, "batch focus"]:
    if not model.traits.focuses:
        return jnp.zeros((len(encoded.source), 1))
    return apply(model, params, "rank", encoded.encoding)


@partial(jax.jit, static_argnames=("model", "count"), donate_argnames="encoding")
def read_on(
    model: Model, params: Params, encoding: Tree, source: Array, first: Array | int, count: int
) -> Tree:
    return apply(model, params, "read_on", encoding, source, first, count)


def given_of(
    encoded: Encoded, focus: Array | int, key: Key[Array, ""], conditions: int, steps: int
) -> Given:
    source, encoding, emphasis, focuses, *_ = encoded
    keys = example_keys(jax.random.split(key)[0], source, conditions, focus * conditions)
    steering = 0.0 if emphasis is None else emphasis[:, None]
    return Given(
        source, encoding, jnp.asarray(focus) if focuses is None else focuses, keys, steering, steps
    )


def _begin(model: Model, params: Params, given: Given, encoded: Encoded) -> tuple[Start, Walker]:
    """The model's start, and its step with the guides that the input asks for."""
    start, conditions = apply(model, params, "start", given), given.keys.shape[1]
    step = partial(apply, model, params, "step", start.memory)
    walker = Walker(start.state, lambda state, tokens: step(state, tokens, 0.0))
    if not isinstance(given.emphasis, float):
        emphasis = jnp.repeat(given.emphasis, conditions, axis=1)
        walker = guides.steering(start.state, step, given.source, emphasis, encoded.onset)
    if encoded.joined is not None:
        copyable = given.source >= model.sizes.first_piece
        walker = guides.copying_whole(walker, given.source, copyable, encoded.joined, conditions)
    return start, walker


@partial(jax.jit, static_argnames=("model", "config", "rules", "plan"))
def search(
    model: Model,
    params: Params,
    encoded: Encoded,
    focus: Array | int,
    key: Key[Array, ""],
    config: DecodeConfig,
    rules: Rules,
    plan: Plan,
    trie: Trie | None = None,
) -> Found:
    """An n-best list under each condition of one focus. Greedy search finds one reply for each."""
    conditions, n_best = plan
    opening = jax.tree.map(lambda own: own[:, None, None], encoded.opening)
    if opening is not None:
        rules = replace(rules, max_length=rules.max_length + opening.typed.shape[-1])
    given = given_of(encoded, focus, key, conditions, rules.max_length + 1)
    start, walker = _begin(model, params, given, encoded)
    if trie is not None and encoded.approved is not None:
        walker = guides.confined(walker, trie, encoded.approved, conditions)
    sample_keys = example_keys(
        jax.random.split(key)[1], given.source, conditions, focus * conditions
    )

    def advance(state: Tree, tokens: Array) -> tuple[NextToken, Tree]:
        return walker.step(state, tokens)[:2]

    count, first = max(n_best, model.traits.shortlist), walker.state
    if config.method == "beam":
        width = max(config.beam_size, count)
        found = beam_search(advance, first, sample_keys.shape, rules, width, count, opening)
    elif config.method == "greedy":
        found = sample(advance, first, sample_keys, rules, likeliest, 1, 1, opening)
    else:
        choose = sampler(config.temperature, config.top_k, config.top_p)
        found = sample(advance, first, sample_keys, rules, choose, count, config.top_k, opening)
    if model.traits.shortlist:
        found = found._replace(scores=apply(model, params, "rescore", given, found))
        found = best_of(found, min(n_best, found.scores.shape[-1]))
        start = start._replace(log_prior=jnp.zeros_like(start.log_prior))  # the scores alone rank
    return Found(found, start.log_prior, start.focus)


@partial(jax.jit, static_argnames=("model", "conditions"))
def score_replies(
    model: Model,
    params: Params,
    encoded: Encoded,
    focus: Array | int,
    key: Key[Array, ""],
    target: Int[Array, "batch target"],
    conditions: int,
) -> tuple[Float[Array, "batch condition"], Float[Array, "batch condition"]]:
    """The log-probability of each given reply under each condition, and of each condition."""
    given = given_of(encoded, focus, key, conditions, target.shape[1])
    start, (state, step) = _begin(model, params, given, encoded)
    if model.traits.causal:
        return apply(model, params, "score", given, target), start.log_prior
    target = target if model.traits.copies else model.sizes.known(target)
    previous, shape = previous_tokens(target), (len(target), conditions, 1)

    def read(at: Array, so_far: tuple[Tree, Array]) -> tuple[Tree, Array]:
        state, total = so_far
        next_token, state, _ = step(state, jnp.broadcast_to(previous[:, at, None, None], shape))
        scored = next_token.at(jnp.broadcast_to(target[:, at, None, None, None], (*shape, 1)))
        return state, total + jnp.where(target[:, at, None] != PAD, scored[..., 0, 0], 0.0)

    first = add_beams(state, 2, 1), jnp.zeros(shape[:2])
    _, totals = jax.lax.fori_loop(0, (target != PAD).sum(-1).max(), read, first)
    return totals, start.log_prior


class Trace(NamedTuple):
    attention: Float[Array, "*batch condition n step source"]
    copied: Float[Array, "*batch condition n step"]
    focus: Float[Array, "*batch condition source"] | None

    def of_reply(self, condition: int, rank: int) -> "Trace":
        """From one example's trace."""
        focus = None if self.focus is None else self.focus[condition]
        return Trace(self.attention[condition, rank], self.copied[condition, rank], focus)


class Level(NamedTuple):
    """Attention among the turns, or among the blocks."""

    ends: Int[Array, " segment"]  # past the source for those that it lacks
    weights: Float[Array, "segment segment"]


def trace(
    model: Model,
    params: Params,
    encoded: Encoded,
    focus: Array | int,
    key: Key[Array, ""],
    replies: Int[Array, "batch condition n length"],
) -> Trace:
    """Writes the replies again, under the same conditions, since the search keeps no attention."""
    replies = jnp.pad(replies, ((0, 0), (0, 0), (0, 0), (0, 1)))
    given = given_of(encoded, focus, key, replies.shape[1], replies.shape[3])
    start, (state, step) = _begin(model, params, given, encoded)

    def advance(at: Array, so_far: Tree) -> Tree:
        state, attention, copied = so_far
        next_token, state, weights = step(state, previous[..., at])
        word = replies[..., at, None]
        share = -jnp.expm1(next_token.generated(word) - next_token.at(word))[..., 0]
        if weights is not None:
            attention = attention.at[..., at, :].set(weights)
        return state, attention, copied.at[..., at].set(share)

    previous, blank = previous_tokens(replies), jnp.zeros((*replies.shape, encoded.source.shape[1]))
    first = add_beams(state, 2, replies.shape[2]), blank, blank[..., 0]
    _, attention, copied = jax.lax.fori_loop(0, (replies != PAD).sum(-1).max() + 1, advance, first)
    return Trace(attention, copied, start.focus)


@partial(jax.jit, static_argnames="model")
def levels(model: Model, params: Params, source: Int[Array, " source"]) -> dict[str, Level]:
    """What the model's encoder sows, by name."""
    _, sown = apply(model, params, "encode", source[None], mutable="intermediates")
    encoder = sown.get("intermediates", {}).get("encoder", {})
    return {name: Level(ends[0], weights[0]) for name, [(ends, weights)] in encoder.items()}
