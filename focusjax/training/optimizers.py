"""Adagrad and Adam, with their schedules. A schedule counts the updates of its own stage."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from focusjax.core.config import OptimizerConfig
from focusjax.layers.kernels.forms import for_cpu
from focusjax.models.base import COUNTED, Params

_COSINE_FLOOR = 0.02  # A run that is extended past its schedule must still learn.


def learning_rate(config: OptimizerConfig, step: Int[Array, ""]) -> Float[Array, ""]:
    """Returns the learning rate of an update. `step` counts from 0."""
    warmup = (step + 1) / max(config.warmup_steps, 1)
    factor = jnp.minimum(warmup, 1.0)
    if config.schedule == "inverse_sqrt":
        factor = jnp.minimum(warmup, warmup**-0.5)
    elif config.schedule == "cosine":
        factor *= optax.cosine_decay_schedule(1.0, config.decay_steps, _COSINE_FLOOR)(step)
    return config.learning_rate * factor


def global_norm(grads: Params) -> Float[Array, ""]:
    if not for_cpu():
        return optax.tree.norm(grads)
    # Without the barrier, XLA would store the squares to share with Adam, and sum them slowly.
    leaves = jax.lax.optimization_barrier([leaf.ravel() for leaf in jax.tree.leaves(grads)])
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf, precision="highest") for leaf in leaves))


def _clip_by_global_norm(max_norm: float) -> optax.GradientTransformation:
    """Clips by one factor. Optax's version divides each gradient, which costs XLA another pass."""

    def clip(grads: Params, params: Params | None) -> Params:
        return optax.tree.scale(max_norm / jnp.maximum(global_norm(grads), max_norm), grads)

    return optax.stateless(clip)


def make_optimizer(config: OptimizerConfig, scale: float = 1.0) -> optax.GradientTransformation:
    def decay_mask(params: Params) -> Params:
        exempt = "bias", COUNTED
        return jax.tree.map_with_path(lambda path, _: not path[-1].key.startswith(exempt), params)

    return optax.chain(
        _clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)
        if config.name == "adam"
        else optax.scale_by_rss(config.initial_accumulator, eps=0.0),
        optax.add_decayed_weights(config.weight_decay, decay_mask),
        optax.scale_by_learning_rate(lambda step: scale * learning_rate(config, step)),
    )
