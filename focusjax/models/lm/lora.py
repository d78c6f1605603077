"""What is learnt on top of a backbone. All of it starts as no change.

A change counts in units of the size of what it changes. Backbones' weights differ tenfold in
size, and one learning rate then suits them all.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key

from focusjax.layers.kernels.products import matmul
from focusjax.models.base import Params
from focusjax.models.lm.llama import Architecture, States, rms

_ADAPTER_GAIN = 10.0


def _low_rank(key: Array, inputs: int, rank: int, outputs: int, *leading: int) -> Params:
    down = jax.random.normal(key, (*leading, inputs, rank)) * inputs**-0.5
    return {"down": down, "up": jnp.zeros((*leading, rank, outputs))}


def shared(key: Key[Array, ""], architecture: Architecture, layers: range, rank: int) -> Params:
    """A low-rank adapter for each matrix of those layers."""
    keys = iter(jax.random.split(key, len(layers) * len(architecture.matrices)))
    return {
        str(number): {
            name: _low_rank(next(keys), inputs, rank, outputs)
            for name, (inputs, outputs) in architecture.matrices.items()
        }
        for number in layers
    }


def with_shared(weights: Params, sizes: Params, adapters: Params) -> Params:
    layers = dict(weights["layers"])
    for number, matrices in adapters.items():
        for name, own in matrices.items():
            up = _ADAPTER_GAIN * sizes["layers"][number][name]["kernel"] * own["up"]
            adapted = {**layers[number][name], "down": own["down"], "up": up}
            layers[number] = {**layers[number], name: adapted}
    return {**weights, "layers": layers}


def changes(key: Key[Array, ""], architecture: Architecture) -> Params:
    """One for every weight."""
    return jax.tree.map(jnp.zeros_like, architecture.shapes())


def with_changes(weights: Params, sizes: Params, changes: Params) -> Params:
    if "output" in weights:  # A checkpoint may have one though its config ties it.
        changes = {"output": changes["embedding"]} | changes
    return jax.tree.map(lambda old, size, change: old + size * change, weights, sizes, changes)


def focal(
    key: Key[Array, ""], architecture: Architecture, layers: range, rank: int, focuses: int
) -> Params:
    """Each focus's own weights, before each of those layers: a vector and a low-rank map."""
    hidden = architecture.hidden
    return {
        str(number): _low_rank(own, hidden, rank, hidden, focuses)
        | {"bias": jnp.zeros((focuses, hidden))}
        for number, own in zip(layers, jax.random.split(key, len(layers)), strict=True)
    }


def focused(weights: Params, states: States, focus: Int[Array, "_ _ _"]) -> States:
    """Each token under its own focus, or unchanged if that is negative."""
    focuses, rank, hidden = weights["up"].shape
    chosen, size = jax.nn.one_hot(focus, focuses), rms(states, 1e-6)
    low = matmul(states / size, jnp.moveaxis(weights["down"], 0, 1).reshape(hidden, -1))
    change = matmul(low * jnp.repeat(chosen, rank, axis=-1), weights["up"].reshape(-1, hidden))
    return states + size * (change + matmul(chosen, weights["bias"]))
