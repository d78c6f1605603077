"""The train step and the validation step, as pure functions of one device's shard of a batch."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.core.devices import matmul_precision
from focusjax.layers.kernels.forms import reverse_mode_only
from focusjax.layers.kernels.products import precision
from focusjax.models.base import VALIDATION, Model, Params, Terms, Tree
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD
from focusjax.training.optimizers import global_norm


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState
    # This is the parameters' exponential moving average (EMA), if kept.
    average: Params | None = None

    @property
    def used(self) -> Params:
        """The parameters that are validated, and that write replies."""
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
    """The metrics of one update. It is not `applied` if its loss or gradient was not finite."""

    totals: Totals
    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    applied: Bool[Array, ""]


def _psum(tree: Tree, axis_name: str | None) -> Tree:
    return jax.lax.psum(tree, axis_name) if axis_name else tree


def _counts(micro_batches: Batch, axis_name: str | None) -> Counts:
    mask = micro_batches.target != PAD
    return _psum(Counts(mask.any(-1).sum(), mask.sum()), axis_name)


def _summed_terms(model: Model, variables: Tree, batch: Batch, keys: dict[str, Array]) -> Terms:
    mutable = [] if "dropout" in keys else [VALIDATION]
    terms, _ = model.apply(variables, batch, rngs=keys, method="loss", mutable=mutable)
    mask = (batch.target != PAD).any(-1)
    return jax.tree.map(lambda rows: jnp.where(mask, rows.T, 0.0).sum(-1), terms)


def _accumulate(function: Callable[[Array | int], Tree], count: int) -> Tree:
    if count == 1:
        return function(0)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, 0))
    return jax.lax.fori_loop(0, count, lambda n, total: optax.tree.add(total, function(n)), zeros)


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
    """Takes one optimizer step, with gradient accumulation over the first axis of `micro_batches`.

    `backbone` and `constants` are Flax collections that the model reads beside its parameters.
    """
    # The whole update is counted first, so that each micro-batch's gradient is simply added.
    counts = _counts(micro_batches, axis_name)
    weights = model.loss_weights(step)
    latent_key, dropout_key = jax.random.split(jax.random.fold_in(stage_key, step))
    if axis_name:
        dropout_key = jax.random.fold_in(dropout_key, jax.lax.axis_index(axis_name))

    def objective(params: Params, index: Array | int) -> tuple[Array, Terms]:
        batch = jax.tree.map(lambda stacked: stacked[index], micro_batches)
        keys = {"latent": latent_key, "dropout": jax.random.fold_in(dropout_key, index)}
        variables = {"params": params, **(backbone or {}), **(constants or {})}
        terms = _summed_terms(model, variables, batch, keys)
        means = Totals(terms, counts).means()
        return jnp.array([weight * means[name] for name, weight in weights.items()]).sum(), terms

    loss_and_grads = partial(jax.value_and_grad(objective, has_aux=True), state.params)
    with precision(matmul_precision(model.config.precision)), reverse_mode_only():
        summed = _accumulate(loss_and_grads, len(micro_batches.target))
    (loss, terms), grads = _psum(summed, axis_name)

    updates, optimizer_state = optimizer.update(grads, state.optimizer, state.params)
    updated = State(optax.apply_updates(state.params, updates), optimizer_state)
    norm = global_norm(grads)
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
    *args: Params,
) -> tuple[State, Outcome]:
    """Updates, and moves the EMA. Its decay warms up, so that it soon forgets the first weights."""
    plain = state._replace(average=None)
    new, outcome = update(axis_name, plain, micro_batches, stage_key, step, *args)
    step_size = 1 - jnp.minimum(decay, (1 + step) / (10 + step))
    return new._replace(
        average=optax.incremental_update(new.params, state.average, step_size)
    ), outcome


def validate(
    model: Model,
    axis_name: str | None,
    params: Params,
    micro_batches: Batch,
    key: Key[Array, ""],
    backbone: Params | None = None,
) -> Totals:
    """Sums the loss terms without dropout."""
    sum_terms = partial(
        _summed_terms, model, {"params": params, **(backbone or {})}, keys={"latent": key}
    )
    with precision(matmul_precision(model.config.precision)):
        stacked_terms = jax.lax.map(sum_terms, micro_batches)
    terms = jax.tree.map(lambda stacked: stacked.sum(0), stacked_terms)
    return Totals(_psum(terms, axis_name), _counts(micro_batches, axis_name))
