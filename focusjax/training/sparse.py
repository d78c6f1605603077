"""A sparse update for the CPU, which touches only the embedding rows that its batch uses.

Adagrad leaves a row alone when its gradient is zero. So the state is cut down to the rows in use,
takes the ordinary update, and is written back, with the very result of the dense update.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from focusjax.core.config import OptimizerConfig
from focusjax.layers.embedding import ROWS
from focusjax.models.base import Model
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD, START, UNK
from focusjax.training.step import Outcome, State


def is_exact(model: Model, optimizer: OptimizerConfig) -> bool:
    """Whether the sparse update equals the dense one for this model and optimizer."""
    ignores_zero_grads = optimizer.name == "adagrad" and not optimizer.weight_decay
    return ignores_zero_grads and model.traits.sparse


def _is_table(path: jax.tree_util.KeyPath) -> bool:
    return jax.tree_util.keystr(path, simple=True, separator="/").endswith("embed/table")


def _used_rows(batch: Batch, count: int, axis_name: str | None) -> Int[Array, " rows"]:
    """Returns the batch's sorted ids, padded with ids past the table. All devices agree on them."""
    tokens = jnp.concatenate([batch.source.ravel(), batch.target.ravel()])
    if axis_name:
        tokens = jax.lax.all_gather(tokens, axis_name, tiled=True)
    tokens = jnp.append(tokens, jnp.array([PAD, UNK, START]))
    return jnp.unique(tokens, size=min(len(tokens), count), fill_value=count)


def update_used_rows(
    update: Callable[..., tuple[State, Outcome]],
    axis_name: str | None,
    state: State,
    micro_batches: Batch,
    *args: Any,
) -> tuple[State, Outcome]:
    rows = _used_rows(micro_batches, len(state.params["embed"]["table"]), axis_name)

    def gather(path: jax.tree_util.KeyPath, whole: Array) -> Array:
        return whole.at[rows].get(mode="clip") if _is_table(path) else whole

    def scatter(path: jax.tree_util.KeyPath, whole: Array, part: Array) -> Array:
        return whole.at[rows].set(part, mode="drop") if _is_table(path) else part

    constants = {ROWS: {"embed": {"ids": rows}}}
    part = jax.tree.map_with_path(gather, state)
    part, outcome = update(axis_name, part, micro_batches, *args, constants=constants)
    return jax.tree.map_with_path(scatter, state, part), outcome
