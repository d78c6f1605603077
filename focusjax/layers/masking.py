"""Softmax and mean over real positions only. A row with none gives zeros, never NaN."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

# This stands for log(0). It is finite so that sums and gradients through it stay finite.
LOG_ZERO = -1e9


def masked_log_softmax(
    scores: Float[Array, "... n"], mask: Bool[Array, "... n"]
) -> Float[Array, "... n"]:
    return jnp.where(mask, jax.nn.log_softmax(jnp.where(mask, scores, LOG_ZERO)), LOG_ZERO)


def masked_softmax(
    scores: Float[Array, "... n"], mask: Bool[Array, "... n"]
) -> Float[Array, "... n"]:
    return jnp.where(mask, jax.nn.softmax(jnp.where(mask, scores, LOG_ZERO)), 0.0)


def masked_mean(
    states: Float[Array, "... time hidden"], mask: Bool[Array, "... time"]
) -> Float[Array, "... hidden"]:
    total = jnp.where(mask[..., None], states, 0.0).sum(-2)
    return total / jnp.maximum(mask.sum(-1, keepdims=True), 1)


@jax.custom_jvp
def pick(values: Real[Array, "... n"], index: Int[Array, "..."]) -> Real[Array, "..."]:
    """Gathers one entry of the last axis for each leading position."""
    return jnp.take_along_axis(values, index[..., None], -1, mode="clip")[..., 0]


@pick.defjvp
def _pick_tangent(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """A comparison fuses with its neighbours; a gather's gradient would be a scatter into zeros."""
    values, index = primals
    chosen = jnp.arange(values.shape[-1]) == index[..., None]
    return pick(values, index), jnp.where(chosen, tangents[0], 0.0).sum(-1)
