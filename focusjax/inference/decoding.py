"""A model's methods put to work: searching for replies, scoring them, and tracing attention."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from focusjax.core.config import DecodeConfig
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.kernels.products import precision
from focusjax.models.base import Model, Params, Start, Step, Tree, example_keys, previous_tokens
from focusjax.search.beam import beam_search, best_of
from focusjax.search.rules import Hypotheses, Rules, add_beams
from focusjax.search.sampling import likeliest, sample, sampler
from focusjax.tokens.vocabulary import PAD


class Found(NamedTuple):
    hypotheses: Hypotheses  # of [batch, condition, n_best]
    log_prior: Float[Array, "batch condition"]


class Plan(NamedTuple):
    conditions: int
    n_best: int

    @classmethod
    def of(cls, model: Model, top: int, one_focus: bool = False) -> Self:
        """Replies differ by their focus if they can, else by their latent, else as beams."""
        each = top if one_focus or model.decoder_count == 1 else 1
        conditions = model.conditions(each)
        return cls(conditions, -(-each * model.decoder_count // conditions))


def start_keys(
    key: Key[Array, ""], source: Int[Array, "batch source"], conditions: int
) -> Key[Array, "batch condition"]:
    return example_keys(jax.random.split(key)[0], source, conditions)


def begin(
    model: Model,
    params: Params,
    source: Int[Array, "batch source"],
    keys: Key[Array, "batch condition"],
    emphasis: Float[Array, "batch source"] | None = None,
) -> tuple[Start, Callable[[Tree, Array], Step]]:
    """The model's start and its step. A word keeps its emphasis until the reply has written it."""

    def apply(*inputs: Any, method: str) -> Any:
        with precision(model.config.precision):
            return model.apply({"params": params}, *inputs, method=method)

    if emphasis is None:
        start = apply(source, keys, method="start")
        return start, partial(apply, start.memory, method="step")

    start = apply(source, keys, emphasis[:, None], method="start")

    def step(both: Tree, tokens: Array) -> Step:
        state, pending = both
        pending = jnp.where(source[:, None, None] == tokens[..., None], 0.0, pending)
        result = apply(start.memory, state, tokens, pending, method="step")
        return result._replace(state=(result.state, pending))

    return start._replace(state=(start.state, add_beams(emphasis, 1, keys.shape[1]))), step


@partial(jax.jit, static_argnames=("model", "config", "rules", "conditions", "n_best"))
def search(
    model: Model,
    params: Params,
    source: Int[Array, "batch source"],
    key: Key[Array, ""],
    config: DecodeConfig,
    rules: Rules,
    conditions: int,
    n_best: int,
    emphasis: Float[Array, "batch source"] | None = None,
) -> Found:
    """An n-best list under each condition. Greedy search finds one reply for each."""
    start, step = begin(model, params, source, start_keys(key, source, conditions), emphasis)
    sample_keys = example_keys(jax.random.split(key)[1], source, conditions)

    def advance(state: Tree, tokens: Array) -> tuple[NextToken, Tree]:
        return step(state, tokens)[:2]

    count = max(n_best, model.shortlist)
    if config.method == "beam":
        width = max(config.beam_size, count)
        found = beam_search(advance, start.state, sample_keys.shape, rules, width, count)
    elif config.method == "greedy":
        found = sample(advance, start.state, sample_keys, rules, likeliest, 1, among=1)
    else:
        choose = sampler(config.temperature, config.top_k, config.top_p)
        found = sample(advance, start.state, sample_keys, rules, choose, count, config.top_k)
    if model.shortlist:
        with precision(model.config.precision):
            scores = model.apply({"params": params}, source, *found, method="rescore")
        found = best_of(
            Hypotheses(found.tokens, jnp.asarray(scores)), min(n_best, found.scores.shape[-1])
        )
    return Found(found, start.log_prior)


@partial(jax.jit, static_argnames=("model", "conditions"))
def score_replies(
    model: Model,
    params: Params,
    source: Int[Array, "batch source"],
    target: Int[Array, "batch target"],
    key: Key[Array, ""],
    conditions: int,
) -> tuple[Float[Array, "batch condition"], Float[Array, "batch condition"]]:
    """The log-probability of each given reply under each condition, and of each condition."""
    keys = start_keys(key, source, conditions)
    start, step = begin(model, params, source, keys)
    previous = previous_tokens(target)

    def read(at: Array, so_far: tuple[Tree, Array]) -> tuple[Tree, Array]:
        state, total = so_far
        inputs = jnp.broadcast_to(previous[:, at, None, None], (*keys.shape, 1))
        next_token, state, _ = step(state, inputs)
        token = target[:, at, None]
        if not next_token.words.size:  # a model that cannot copy has no place for unknown words
            token = model.sizes.known(token)
        scored = next_token.at(jnp.broadcast_to(token[..., None, None], (*inputs.shape, 1)))[
            ..., 0, 0
        ]
        return state, total + jnp.where(token != PAD, scored, 0.0)

    first = add_beams(start.state, 2, 1), jnp.zeros(keys.shape)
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
    source: Int[Array, "batch source"],
    key: Key[Array, ""],
    replies: Int[Array, "batch condition n length"],
    emphasis: Float[Array, "batch source"] | None = None,
) -> Trace:
    """Writes the replies again, under the conditions that the search had."""
    start, step = begin(model, params, source, start_keys(key, source, replies.shape[1]), emphasis)
    replies = jnp.pad(replies, ((0, 0), (0, 0), (0, 0), (0, 1)))

    def advance(state: Tree, tokens: Tree) -> tuple[Tree, Tree]:
        previous, word = tokens
        next_token, state, attention = step(state, previous)
        generated = next_token.generated(word[..., None]) - next_token.at(word[..., None])
        return state, (attention, -jnp.expm1(generated[..., 0]))

    by_step = jnp.moveaxis(previous_tokens(replies), -1, 0), jnp.moveaxis(replies, -1, 0)
    first = add_beams(start.state, 2, replies.shape[2])
    _, (attention, copied) = jax.lax.scan(advance, first, by_step)
    return Trace(jnp.moveaxis(attention, 0, -2), jnp.moveaxis(copied, 0, -1), start.focus)


@partial(jax.jit, static_argnames="model")
def levels(
    model: Model, params: Params, source: Int[Array, " source"], key: Key[Array, ""]
) -> dict[str, Level]:
    """What the model's encoder sows, by name."""
    inputs = source[None], start_keys(key, source[None], model.conditions(1))
    with precision(model.config.precision):
        _, sown = model.apply({"params": params}, *inputs, method="start", mutable="intermediates")
    encoder = sown.get("intermediates", {}).get("encoder", {})
    return {name: Level(ends[0], weights[0]) for name, [(ends, weights)] in encoder.items()}
