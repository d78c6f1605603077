"""A decoder of the Llama family, as pure functions of its weights.

States have the axes [batch, branch, token, hidden]. A conversation is one branch, and the replies
that continue it side by side are several.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.products import matmul
from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Params

States = Float[Array, "batch _ _ hidden"]
Heads = Float[Array, "batch _ group _ _ head"]  # [batch, branch, group, member, token, head]

MATRICES = "qkv", "mix", "expand", "contract"

_FEW_ROWS = 64
_VECTOR = 8  # rows: a whole number of these takes less time than a few fewer


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    hidden: int
    inner: int
    layers: int
    heads: int
    groups: int  # of heads that share their keys and values
    head: int
    epsilon: float
    frequencies: tuple[float, ...]  # of the rotary positions
    biased: tuple[str, ...]  # among MATRICES
    normed_heads: bool
    tied: bool

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """Those of a layer. Matrices that read the same input are joined."""
        sizes = (
            (self.hidden, (self.heads + 2 * self.groups) * self.head),
            (self.heads * self.head, self.hidden),
            (self.hidden, 2 * self.inner),
            (self.inner, self.hidden),
        )
        return dict(zip(MATRICES, sizes, strict=True))

    def shapes(self) -> Params:
        def array(*shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, jnp.float32)

        layer: Params = {"attention_norm": array(self.hidden), "mlp_norm": array(self.hidden)}
        for name, shape in self.matrices.items():
            bias = {"bias": array(shape[1])} if name in self.biased else {}
            layer[name] = {"kernel": array(*shape[::-1]), **bias}
        if self.normed_heads:
            layer |= {"query_norm": array(self.head), "key_norm": array(self.head)}
        tables = ["embedding"] if self.tied else ["embedding", "output"]
        return {
            **dict.fromkeys(tables, array(self.vocabulary, self.hidden)),
            "layers": {str(number): layer for number in range(self.layers)},
            "norm": array(self.hidden),
        }


class Keys(NamedTuple):
    """What one layer keeps of the tokens that it has read."""

    keys: Float[Array, "*leading group token head"]
    values: Float[Array, "*leading group token head"]

    def written(self, new: "Keys", at: Array | int) -> "Keys":
        def write(old: Array, part: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(old, part, at, axis=-2)

        return jax.tree.map(write, self, new)

    def first(self, count: int) -> "Keys":
        return jax.tree.map(lambda whole: whole[..., :count, :], self)


class Sight(NamedTuple):
    """Keys, and which of them each token may attend to. One branch's can be seen by all."""

    keys: Keys
    visible: Bool[Array, "_ _ _ _"]  # [batch, branch, token, key], or what broadcasts to that


def rms(states: Float[Array, "... n"], epsilon: float) -> Float[Array, "... 1"]:
    return jnp.sqrt(jnp.square(states).mean(-1, keepdims=True) + epsilon)


def _times(
    inputs: Float[Array, "... input"], matrix: Float[Array, "output input"]
) -> Float[Array, "... output"]:
    """On a CPU, XLA repacks a product's second operand. For few rows, that is half the work."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    if len(rows) > _FEW_ROWS or not for_cpu():
        return matmul(inputs, matrix.T)
    spare = -len(rows) % _VECTOR if len(rows) > _VECTOR // 2 else 0
    columns = matmul(matrix, jax.lax.optimization_barrier(jnp.pad(rows.T, ((0, 0), (0, spare)))))
    return jax.lax.optimization_barrier(columns).T[: len(rows)].reshape(*inputs.shape[:-1], -1)


def project(inputs: Float[Array, "... input"], weights: Params) -> Float[Array, "... output"]:
    """With its low-rank adapter, if it has one (Hu et al. 2022)."""
    outputs = _times(inputs, weights["kernel"]) + weights.get("bias", 0.0)
    if "down" in weights:
        outputs += matmul(matmul(inputs, weights["down"]), weights["up"])
    return outputs


def attend(queries: Heads, *sights: Sight) -> tuple[Heads, Float[Array, "batch _ _ _"]]:
    """One softmax over all the sights. It also gives the heads' mean weights on the first."""

    def scored(keys: Array) -> Array:
        if keys.shape[1] == 1:  # as one product, and not one for each branch
            return jnp.einsum("bngmtd,bgsd->bngmts", queries, keys[:, 0])
        return jnp.einsum("bngmtd,bngsd->bngmts", queries, keys)

    def weighted(odds: Array, values: Array) -> Array:
        """As an einsum, XLA would transpose the values."""
        by_group = odds.swapaxes(1, 2)
        rows = by_group.reshape(*by_group.shape[:2], values.shape[1], -1, odds.shape[-1])
        return (rows @ values.swapaxes(1, 2)).reshape(*by_group.shape[:-1], -1).swapaxes(1, 2)

    queries *= queries.shape[-1] ** -0.5
    scores = [
        jnp.where(visible[:, :, None, None], scored(keys), LOG_ZERO)
        for (keys, _), visible in sights
    ]
    peak = jnp.stack([own.max(-1, keepdims=True) for own in scores]).max(0)
    odds = [jnp.exp(own - jax.lax.stop_gradient(peak)) for own in scores]
    total = jnp.stack([own.sum(-1, keepdims=True) for own in odds]).sum(0)
    parts = zip(odds, (sight.keys.values for sight in sights), strict=True)
    mixed = jnp.stack([weighted(*part) for part in parts]).sum(0)
    return mixed / total, (odds[0] / total).mean((2, 3))


def _rotated(heads: Heads, angles: Float[Array, "_ _ _ half"]) -> Heads:
    """Rotary positions (Su et al. 2021). A head's two halves are the pairs' coordinates."""
    first, second = jnp.split(heads, 2, axis=-1)
    cos, sin = jnp.cos(angles)[:, :, None, None], jnp.sin(angles)[:, :, None, None]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def layer(
    architecture: Architecture,
    weights: Params,
    states: States,
    positions: Int[Array, "_ _ _"],
    attention: Callable[[Heads, Keys], tuple[Heads, Any]],
) -> tuple[States, Any]:
    """`attention` decides what the tokens see. Its second result is handed on."""
    groups, head = architecture.groups, architecture.head

    def normed(values: Array, name: str) -> Array:
        return values / rms(values, architecture.epsilon) * weights[name]

    widths: Sequence[int] = [architecture.heads * head, groups * head]
    queries, keys, values = (
        jnp.moveaxis(part.reshape(*part.shape[:3], groups, -1, head), 2, 4)
        for part in jnp.split(
            project(normed(states, "attention_norm"), weights["qkv"]), [*accumulate(widths)], -1
        )
    )
    if architecture.normed_heads:
        queries, keys = normed(queries, "query_norm"), normed(keys, "key_norm")
    angles = positions[..., None] * jnp.array(architecture.frequencies)
    new = Keys(_rotated(keys, angles)[:, :, :, 0], values[:, :, :, 0])
    mixed, kept = attention(_rotated(queries, angles), new)
    states += project(jnp.moveaxis(mixed, 4, 2).reshape(*states.shape[:3], -1), weights["mix"])
    gate, up = jnp.split(project(normed(states, "mlp_norm"), weights["expand"]), 2, axis=-1)
    return states + project(jax.nn.silu(gate) * up, weights["contract"]), kept


def logits(
    architecture: Architecture,
    weights: Params,
    states: Float[Array, "... hidden"],
    only: Int[Array, " _"] | slice = slice(None),
) -> Float[Array, "... _"]:
    """Of the whole vocabulary, or `only` of some tokens."""
    table = weights["output" if "output" in weights else "embedding"][only]
    return _times(states / rms(states, architecture.epsilon) * weights["norm"], table)
