"""The weights that are trained on top of a backbone. All of them start as no change.

LoRA (Hu et al. 2022) adds a low-rank matrix to each projection of the top layers. Each focus has
low-rank weights of its own too. A change counts in units of the scale of what it changes, since
backbones' weights differ tenfold in scale, and one learning rate then suits them all.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key

from focusjax.layers.kernels.products import matmul
from focusjax.models.base import Params
from focusjax.models.lm.llama import Architecture, States, rms

_LORA_GAIN = 10.0
# Checkpoints keep a projection's trained weights under these names.
_STORED_NAMES = {
    "qkv_proj": "qkv",
    "o_proj": "mix",
    "gate_up_proj": "expand",
    "down_proj": "contract",
}
_NAMES = {stored: name for name, stored in _STORED_NAMES.items()}


def _renamed(layers: Params, names: dict[str, str]) -> Params:
    return {
        number: {names.get(name, name): weights for name, weights in layer.items()}
        for number, layer in layers.items()
    }


def _low_rank(key: Array, inputs: int, rank: int, outputs: int, *leading: int) -> Params:
    down = jax.random.normal(key, (*leading, inputs, rank)) * inputs**-0.5
    return {"down": down, "up": jnp.zeros((*leading, rank, outputs))}


def init_lora(key: Key[Array, ""], architecture: Architecture, layers: range, rank: int) -> Params:
    """Makes the LoRA weights, `down` (A) and `up` (B), for each projection of those layers."""
    keys = iter(jax.random.split(key, len(layers) * len(architecture.projections)))
    return {
        str(number): {
            _STORED_NAMES[name]: _low_rank(next(keys), inputs, rank, outputs)
            for name, (inputs, outputs) in architecture.projections.items()
        }
        for number in layers
    }


def attach_lora(weights: Params, scales: Params, lora: Params) -> Params:
    """Puts the LoRA weights beside the kernels that they adapt, where `llama.linear` uses them."""
    layers = dict(weights["layers"])
    for number, projections in _renamed(lora, _NAMES).items():
        for name, low_rank in projections.items():
            up = _LORA_GAIN * scales["layers"][number][name]["kernel"] * low_rank["up"]
            adapted = {**layers[number][name], "down": low_rank["down"], "up": up}
            layers[number] = {**layers[number], name: adapted}
    return {**weights, "layers": layers}


def init_deltas(key: Key[Array, ""], architecture: Architecture) -> Params:
    """Makes a change for every weight, for full fine-tuning."""
    deltas = jax.tree.map(jnp.zeros_like, architecture.shapes())
    return deltas | {"layers": _renamed(deltas["layers"], _STORED_NAMES)}


def add_deltas(weights: Params, scales: Params, deltas: Params) -> Params:
    deltas = deltas | {"layers": _renamed(deltas["layers"], _NAMES)}
    if "output" in weights:  # A checkpoint may have one though its config ties it.
        deltas = {"output": deltas["embedding"]} | deltas
    return jax.tree.map(lambda old, scale, delta: old + scale * delta, weights, scales, deltas)


def init_focal(
    key: Key[Array, ""], architecture: Architecture, layers: range, rank: int, focuses: int
) -> Params:
    """Makes each focus's weights before each of those layers: a vector and a low-rank map."""
    hidden = architecture.hidden_size
    keys = jax.random.split(key, len(layers))
    return {
        str(number): _low_rank(layer_key, hidden, rank, hidden, focuses)
        | {"bias": jnp.zeros((focuses, hidden))}
        for number, layer_key in zip(layers, keys, strict=True)
    }


def under_focus(layer: Params, states: States, focus: Int[Array, "_ _ _"]) -> States:
    """Changes each token's state by its focus's weights. A negative focus changes nothing."""
    if not (weights := layer.get("focal")):
        return states
    focuses, rank, hidden = weights["up"].shape
    chosen = jax.nn.one_hot(focus, focuses)
    scale = rms(states, 1e-6)
    low = matmul(states / scale, jnp.moveaxis(weights["down"], 0, 1).reshape(hidden, -1))
    change = matmul(low * jnp.repeat(chosen, rank, axis=-1), weights["up"].reshape(-1, hidden))
    return states + scale * (change + matmul(chosen, weights["bias"]))
