"""One update and one validation step, as pure functions of one device's share of a batch."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.layers.kernels.products import precision
from focusjax.models.base import VALIDATION, Model, Params, Terms, Tree
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD
from focusjax.training.optimizers import global_norm


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState
    average: Params | None = None  # of the parameters so far, if one is kept

    @property
    def used(self) -> Params:
        """What is validated, and what writes replies."""
        return self.average or self.params


class Counts(NamedTuple):
    examples: Int[Array, ""]
    tokens: Int[Array, ""]


class Totals(NamedTuple):
    """Sums with their counts, so that micro-batches, devices and steps add up exactly."""

    terms: Terms
    counts: Counts

    def means(self) -> dict[str, Float[Array, "..."]]:
        examples, tokens = self.counts
        by_example = {name: total / examples for name, total in self.terms.per_example.items()}
        return by_example | {name: total / tokens for name, total in self.terms.per_token.items()}


class Outcome(NamedTuple):
    totals: Totals
    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    applied: Bool[Array, ""]


def _over_devices(tree: Tree, axis_name: str | None) -> Tree:
    return jax.lax.psum(tree, axis_name) if axis_name else tree


def _counts(micro_batches: Batch, axis_name: str | None) -> Counts:
    real = micro_batches.target != PAD
    return _over_devices(Counts(real.any(-1).sum(), real.sum()), axis_name)


def _summed_terms(model: Model, variables: Tree, batch: Batch, keys: dict[str, Array]) -> Terms:
    mutable = [] if "dropout" in keys else [VALIDATION]
    terms, _ = model.apply(variables, batch, rngs=keys, method="loss", mutable=mutable)
    real = (batch.target != PAD).any(-1)
    return jax.tree.map(lambda rows: jnp.where(real, rows.T, 0.0).sum(-1), terms)


def _sum_over(part: Callable[[Array | int], Tree], count: int) -> Tree:
    if count == 1:
        return part(0)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, 0))
    return jax.lax.fori_loop(0, count, lambda n, so_far: optax.tree.add(so_far, part(n)), zeros)


def update(
    model: Model,
    optimizer: optax.GradientTransformation,
    axis_name: str | None,
    state: State,
    micro_batches: Batch,
    stage_key: Key[Array, ""],
    step: Int[Array, ""],
    backbone: Params | None = None,
    constants: Tree = None,
) -> tuple[State, Outcome]:
    """`micro_batches` has a leading axis, over which the gradients are accumulated.

    `backbone` and `constants` are Flax collections that the model reads beside its parameters.
    """
    # Counted over the whole update first, so that each part's gradient is simply added.
    counts = _counts(micro_batches, axis_name)
    weights = model.loss_weights(step)
    latent_key, dropout_key = jax.random.split(jax.random.fold_in(stage_key, step))
    if axis_name:
        dropout_key = jax.random.fold_in(dropout_key, jax.lax.axis_index(axis_name))

    def objective(params: Params, number: Array | int) -> tuple[Array, Terms]:
        batch = jax.tree.map(lambda stacked: stacked[number], micro_batches)
        keys = {"latent": latent_key, "dropout": jax.random.fold_in(dropout_key, number)}
        variables = {"params": params, **(backbone or {}), **(constants or {})}
        terms = _summed_terms(model, variables, batch, keys)
        means = Totals(terms, counts).means()
        return jnp.array([weight * means[name] for name, weight in weights.items()]).sum(), terms

    part = partial(jax.value_and_grad(objective, has_aux=True), state.params)
    with precision(model.config.precision):
        summed = _sum_over(part, len(micro_batches.target))
    (loss, terms), gradients = _over_devices(summed, axis_name)

    changes, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
    updated = State(optax.apply_updates(state.params, changes), optimizer_state)
    norm = global_norm(gradients)
    finite = jnp.isfinite(loss) & jnp.isfinite(norm)
    state = jax.tree.map(partial(jnp.where, finite), updated, state)
    return state, Outcome(Totals(terms, counts), loss, norm, finite)


def update_and_average(
    update: Callable[..., tuple[State, Outcome]],
    decay: float,
    axis_name: str | None,
    state: State,
    micro_batches: Batch,
    stage_key: Key[Array, ""],
    step: Int[Array, ""],
    *rest: Params,
) -> tuple[State, Outcome]:
    """The average is short at first, so that it soon forgets the untrained weights."""
    plain = state._replace(average=None)
    new, outcome = update(axis_name, plain, micro_batches, stage_key, step, *rest)
    share = 1 - jnp.minimum(decay, (1 + step) / (10 + step))
    return new._replace(average=optax.incremental_update(new.params, state.average, share)), outcome


def validate(
    model: Model,
    axis_name: str | None,
    params: Params,
    micro_batches: Batch,
    key: Key[Array, ""],
    backbone: Params | None = None,
) -> Totals:
    """The terms without dropout."""
    part = partial(
        _summed_terms, model, {"params": params, **(backbone or {})}, keys={"latent": key}
    )
    with precision(model.config.precision):
        parts = jax.lax.map(part, micro_batches)
    terms = jax.tree.map(lambda stacked: stacked.sum(0), parts)
    return Totals(_over_devices(terms, axis_name), _counts(micro_batches, axis_name))
