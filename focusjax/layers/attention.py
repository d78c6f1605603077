"""Masked self-attention, additive attention and coverage attention."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.masking import masked_softmax
from focusjax.layers.products import Dense

Coverage = Literal["none", "pooled", "positional"]


def same_speaker(speakers: Int[Array, "... n"]) -> Bool[Array, "... n n"]:
    """FRG Eq. 1: the mask M."""
    return speakers[..., :, None] == speakers[..., None, :]


class SelfAttention(nn.Module):
    """FRG Eq. 2 and 3: scaled dot-product attention among utterances, or among blocks."""

    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()

    @nn.compact
    def __call__(
        self,
        states: Float[Array, "... n input"],
        visible: Bool[Array, "... n n"],
        score_factor: Bool[Array, "... n n"] | float = 1.0,
    ) -> tuple[Float[Array, "... n size"], Float[Array, "... n n"]]:
        query, key, value = (
            Dense(self.size, use_bias=False, kernel_init=self.kernel_init, name=name)(states)
            for name in ("query", "key", "value")
        )
        scores = query @ key.mT * score_factor / jnp.sqrt(self.size)
        weights = masked_softmax(scores, visible)
        return weights @ value, weights


class AdditiveAttention(nn.Module):
    """v' tanh(W h + U s + b): the scores of FRG Eq. 5, and of the CVAE's Eq. 3 and 5."""

    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()
    use_bias: bool = True

    def setup(self) -> None:
        self.key = Dense(self.size, use_bias=False, kernel_init=self.kernel_init)
        self.query = Dense(self.size, use_bias=self.use_bias, kernel_init=self.kernel_init)
        self.vector = self.param("vector", self.kernel_init, (self.size, 1))

    def keys(self, states: Float[Array, "... source input"]) -> Float[Array, "... source size"]:
        """W h, which stays the same through a whole reply."""
        return self.key(states)

    def queries(self, states: Float[Array, "... query input"]) -> Float[Array, "... query size"]:
        """U s + b."""
        return self.query(states)

    def __call__(
        self,
        keys: Float[Array, "... source size"],
        queries: Float[Array, "... query size"],
        extra: Float[Array, "... query #source size"] | float = 0.0,
    ) -> Float[Array, "... query source"]:
        return jnp.tanh(keys[..., None, :, :] + queries[..., None, :] + extra) @ self.vector[:, 0]


class FocusedSource(NamedTuple):
    """What coverage attention reads at every step."""

    states: Float[Array, "... source hidden+1"]  # h' = [h; focus]
    keys: Float[Array, "... source size"]
    mask: Bool[Array, "... source"]


class CoverageAttention(nn.Module):
    """CVAE Eq. 4-6: attention that knows the focus, and where it has looked so far."""

    size: int
    coverage: Coverage

    def setup(self) -> None:
        self.scores = AdditiveAttention(self.size, use_bias=False)
        self.history = Dense(self.size, use_bias=False)

    def prepare(
        self,
        states: Float[Array, "... source hidden"],
        focus: Float[Array, "... source"],
        mask: Bool[Array, "... source"],
    ) -> FocusedSource:
        focused = jnp.concatenate([states, focus[..., None]], axis=-1)
        return FocusedSource(focused, self.scores.keys(focused), mask)

    def __call__(
        self,
        source: FocusedSource,
        queries: Float[Array, "... query hidden"],
        covered: Float[Array, "... query source"],
        emphasis: Float[Array, "... query source"] | float = 0.0,
    ) -> Float[Array, "... query source"]:
        """The weights of one step. `covered` is the sum of the earlier steps' weights."""
        return self._attend(source, self.scores.queries(queries), covered, emphasis)

    def _attend(
        self, source: FocusedSource, queries: Array, covered: Array, emphasis: Array | float = 0.0
    ) -> Array:
        history: Array | float = 0.0
        if self.coverage == "pooled":
            history = self.history(covered @ source.states)[..., None, :]  # Eq. 6
        elif self.coverage == "positional":
            history = self.history(covered[..., None])
        scores = self.scores(source.keys, queries, history) + emphasis
        return masked_softmax(scores, source.mask[..., None, :])

    def unroll(
        self, source: FocusedSource, queries: Float[Array, "batch time hidden"]
    ) -> Float[Array, "batch time source"]:
        """The weights of every step of a known reply."""

        def step(layer: CoverageAttention, covered: Array, query: Array) -> tuple[Array, Array]:
            weights = layer._attend(source, query[:, None], covered[:, None])[:, 0]
            return covered + weights, weights

        # Keeping each step's [batch, source, size] would cost more than working it out again.
        scan = nn.scan(
            nn.remat(step, prevent_cse=False),
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
        )
        return scan(self, jnp.zeros(source.mask.shape), self.scores.queries(queries))[1]


def focus_constraint(
    attention: Float[Array, "... time source"],
    steps: Bool[Array, "... time"],
    focus: Float[Array, "... source"],
    squared: bool = False,
) -> Float[Array, "..."]:
    """CVAE Eq. 8: the distance between the focus and the mean attention of the real steps."""
    covered = jnp.where(steps[..., None], attention, 0.0).sum(-2)
    gap = covered / jnp.maximum(steps.sum(-1, keepdims=True), 1) - focus
    square = (gap**2).sum(-1)
    if squared:
        return square
    # The root has no finite slope at 0, which is where every one-token post lands.
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1.0)), 0.0)
