"""The log-probability of a target word under an output layer, or under one of several."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.products import matmul
from focusjax.layers.masking import pick

_SMALLEST_WINDOW = 16
_ROWS_AT_ONCE = 192


def log_softmax_at(
    logits: Float[Array, "... vocab"], words: Int[Array, "..."]
) -> Float[Array, "..."]:
    return pick(logits, words) - jax.nn.logsumexp(logits, axis=-1)


def sum_over_real_rows(
    loss: Callable[[Array, Array], Array],
    features: Float[Array, "rows input"],
    words: Int[Array, " rows"],
    count: Int[Array, ""],
) -> Float[Array, ""]:
    """Sums a frozen layer's `loss(features, words)`, which must be 0 after the first `count` rows.

    It goes block by block and stops there, so padding gets no logits. Each block's gradient is
    taken at once, so no logits are kept for the backward pass either.
    """
    size = min(_ROWS_AT_ONCE, len(words))
    spare = -len(words) % size
    word_blocks = jnp.pad(words, (0, spare)).reshape(-1, size)
    blocks_used = -(-count // size)

    def block_loss(block: Array, number: Array) -> Array:
        return loss(block, word_blocks[number]).sum()

    @jax.custom_jvp
    def total(blocks: Array) -> Array:
        return lax.fori_loop(0, blocks_used, lambda n, sum: sum + block_loss(blocks[n], n), 0.0)

    @total.defjvp
    def total_and_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        (blocks,) = primals

        def add_block(number: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
            value, grad = jax.value_and_grad(block_loss)(blocks[number], number)
            return so_far[0] + value, so_far[1].at[number].set(grad)

        value, grads = lax.fori_loop(0, blocks_used, add_block, (0.0, jnp.zeros_like(blocks)))
        return value, (grads * tangents[0]).sum()

    return total(jnp.pad(features, ((0, spare), (0, 0))).reshape(*word_blocks.shape, -1))


def grouped_log_softmax_at(
    kernels: Float[Array, "groups input vocab"],
    biases: Float[Array, "groups vocab"],
    features: Float[Array, "rows input"],
    group: Int[Array, " rows"],
    words: Int[Array, " rows"],
) -> Float[Array, " rows"]:
    """Scores each row with its group's layer. A row whose group is past the last gets 0."""
    if for_cpu():
        return _windowed_log_softmax_at(kernels, biases, features, group, words)
    # One matmul covers all layers, since a row is zero outside its own layer's inputs.
    in_group = jax.nn.one_hot(group, len(kernels))
    spread = lax.collapse(in_group[:, :, None] * features[:, None], 1)
    logits = matmul(spread, lax.collapse(kernels, 0, 2))
    logits += jnp.matmul(in_group, biases, precision="highest")
    return jnp.where(group < len(kernels), log_softmax_at(logits, words), 0.0)


class _Groups(NamedTuple):
    """Rows sorted by group. Shapes are static, so a group is read through a window that fits it."""

    order: Int[Array, " rows"]
    starts: Int[Array, " groups"]
    counts: Int[Array, " groups"]

    def scan(self, visit: Callable[..., Any], carry: Any, stacked: Any = None) -> Any:
        """Calls `visit(carry, layer, window, start, in_group)` with each group's `stacked` layer.

        `window` slices an array's rows from `start` on, and `in_group` marks the group's rows.
        """
        rows = len(self.order)
        widths = [_SMALLEST_WINDOW]
        while widths[-1] < rows:
            widths.append(widths[-1] + _SMALLEST_WINDOW * max(1, widths[-1] // 32))
        widths[-1] = rows

        def visit_window(width: int, carry: Any, layer: Any, first: Array, count: Array) -> Any:
            start = jnp.minimum(first, rows - width)
            offsets = start + jnp.arange(width) - first
            window = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=width)
            return visit(carry, layer, window, start, (offsets >= 0) & (offsets < count))

        def step(carry: Any, group: Any) -> Any:
            branches = [partial(visit_window, width) for width in widths]
            return lax.switch((group[-1] > jnp.array(widths)).sum(), branches, carry, *group)

        return lax.scan(step, carry, (stacked, self.starts, self.counts))


@jax.custom_vjp
def _windowed_log_softmax_at(
    kernels: Array, biases: Array, features: Array, group: Array, words: Array
) -> Array:
    """Each layer reads its own rows and no others."""
    return _forward(kernels, biases, features, group, words)[0]


def _forward(kernels: Array, biases: Array, features: Array, group: Array, words: Array) -> Any:
    counts = (group == jnp.arange(len(kernels))[:, None]).sum(-1)
    groups = _Groups(jnp.argsort(group), counts.cumsum() - counts, counts)
    features, words = features[groups.order], words[groups.order]

    def visit(buffers: Any, layer: Any, window: Any, start: Array, in_group: Array) -> Any:
        kernel, bias = layer
        logits = matmul(window(features), kernel) + bias
        values, vjp = jax.vjp(partial(log_softmax_at, words=window(words)), logits)
        (grads,) = vjp(jnp.ones_like(values))

        def write(buffer: Array, new: Array) -> Array:
            kept = jnp.where(in_group, new.T, window(buffer).T).T
            return lax.dynamic_update_slice_in_dim(buffer, kept, start, 0)

        # The features' gradients are taken now, so that the backward pass reads no kernel.
        return jax.tree.map(write, buffers, (values, grads, matmul(grads, kernel.T))), None

    rows, vocab = len(words), biases.shape[1]
    zeros = jnp.zeros(rows), jnp.zeros((rows, vocab)), jnp.zeros_like(features)
    (values, grads, feature_grads), _ = groups.scan(visit, zeros, (kernels, biases))
    unsort = jnp.argsort(groups.order)
    return values[unsort], (groups, features, grads, feature_grads[unsort])


def _backward(saved: Any, cotangent: Array) -> Any:
    groups, features, grads, feature_grads = saved
    scales = cotangent[groups.order]

    def visit(carry: None, layer: None, window: Any, start: Array, in_group: Array) -> Any:
        scale = jnp.where(in_group, window(scales), 0.0)
        return None, (matmul(window(features).T * scale, window(grads)), scale @ window(grads))

    _, layer_grads = groups.scan(visit, None)
    return *layer_grads, cotangent[:, None] * feature_grads, None, None


_windowed_log_softmax_at.defvjp(_forward, _backward)
