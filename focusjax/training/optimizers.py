"""Adagrad and Adam, with their schedules. A schedule counts the updates of its own stage."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from focusjax.core.config import OptimizerConfig
from focusjax.layers.kernels.forms import for_cpu
from focusjax.models.base import COUNTED, Params

_COSINE_FLOOR = 0.02  # so that a run extended past its schedule still learns


def learning_rate(config: OptimizerConfig, done: Int[Array, ""]) -> Float[Array, ""]:
    """The rate of the update that follows `done` earlier ones."""
    warmed = (done + 1) / max(config.warmup_steps, 1)
    factor = jnp.minimum(warmed, 1.0)
    if config.schedule == "inverse_sqrt":
        factor = jnp.minimum(warmed, warmed**-0.5)
    elif config.schedule == "cosine":
        factor *= optax.cosine_decay_schedule(1.0, config.decay_steps, _COSINE_FLOOR)(done)
    return config.learning_rate * factor


def global_norm(gradients: Params) -> Float[Array, ""]:
    if not for_cpu():
        return optax.tree.norm(gradients)
    # Behind a barrier, or XLA would store the squares to share with Adam, and sum them slowly.
    leaves = jax.lax.optimization_barrier([leaf.ravel() for leaf in jax.tree.leaves(gradients)])
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf, precision="highest") for leaf in leaves))


def _clip(most: float) -> optax.GradientTransformation:
    """As one factor. Optax divides each gradient, which XLA makes a pass of its own."""

    def clip(gradients: Params, params: Params | None) -> Params:
        return optax.tree.scale(most / jnp.maximum(global_norm(gradients), most), gradients)

    return optax.stateless(clip)


def make_optimizer(config: OptimizerConfig, scale: float = 1.0) -> optax.GradientTransformation:
    def matrices(params: Params) -> Params:
        exempt = "bias", COUNTED
        return jax.tree.map_with_path(lambda path, _: not path[-1].key.startswith(exempt), params)

    return optax.chain(
        _clip(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)
        if config.name == "adam"
        else optax.scale_by_rss(config.initial_accumulator, eps=0.0),
        optax.add_decayed_weights(config.weight_decay, matrices),
        optax.scale_by_learning_rate(lambda done: scale * learning_rate(config, done)),
    )
