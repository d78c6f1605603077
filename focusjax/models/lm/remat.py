"""Rematerializes a backbone's layers, so that a backward pass holds the work of one at a time."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from focusjax.layers.kernels.forms import for_cpu
from focusjax.models.base import Tree
from focusjax.models.lm.llama import PRODUCT

Function = Callable[..., Tree]


def rematerialized(layer: Function, is_frozen: bool) -> Function:
    """With few layers to learn, a CPU keeps the products with their frozen kernels."""
    if not for_cpu():
        return jax.checkpoint(layer)
    policy = jax.checkpoint_policies.save_only_these_names(PRODUCT) if is_frozen else None
    return partial(_in_turn, jax.checkpoint(layer, policy=policy))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_turn(layer: Function, *inputs: Tree) -> Tree:
    return layer(*inputs)


def _backward(_: Function, pullback: Function, cotangent: Tree) -> Tree:
    """Only a branch keeps XLA from mixing the work of all layers, and so from holding all of it."""

    def never_taken(cotangent: Tree) -> Tree:
        return jax.tree.map(jnp.zeros_like, pullback(cotangent))

    return jax.lax.cond(jax.lax.optimization_barrier(True), pullback, never_taken, cotangent)


_in_turn.defvjp(jax.vjp, _backward)
