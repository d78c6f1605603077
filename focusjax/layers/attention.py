"""Masked self-attention, additive attention and coverage attention."""

from typing import Literal, NamedTuple, get_args

import jax.numpy as jnp
from flax import linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.checks import SizedLayer, check_setting, checked
from focusjax.layers.kernels.batched_scan import turns_at_once
from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_softmax

Coverage = Literal["none", "pooled", "positional"]


@checked
def same_speaker(speakers: Int[Array, "... n"]) -> Bool[Array, "... n n"]:
    """Returns the mask of FRG's Eq. 1: M[i, j] is true if utterances i and j have one speaker.

    >>> same_speaker(jnp.array([7, 9, 7])).astype(int).tolist()
    [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
    """
    return speakers[..., :, None] == speakers[..., None, :]


class SelfAttention(SizedLayer):
    """Scaled dot-product attention, as in FRG's Eq. 2 and 3: softmax(Q K' / sqrt(size)) V.

    Q, K and V are linear in the states. It returns the attended values and the weights. Position i
    attends to j where `visible[i, j]`, and a row with nothing visible gives zeros. With
    `same_speaker` as that mask, this is speaker attention. Eq. 2 as printed multiplies the scores
    by M instead; for that, pass M as `score_factor`.

    >>> mask, states = same_speaker(jnp.array([7, 9, 7])), jnp.ones((3, 4))
    >>> (_, weights), _ = SelfAttention(2).init_with_output(jax.random.key(0), states, mask)
    >>> weights.tolist()
    [[0.5, 0.0, 0.5], [0.0, 1.0, 0.0], [0.5, 0.0, 0.5]]
    """

    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()

    @nn.compact
    @checked
    def __call__(
        self,
        states: Float[Array, "... n input"],
        visible: Bool[Array, "... #n n"],
        score_factor: Bool[Array, "... n n"] | float = 1.0,
    ) -> tuple[Float[Array, "... n size"], Float[Array, "... n n"]]:
        query, key, value = (
            Dense(self.size, use_bias=False, kernel_init=self.kernel_init, name=name)(states)
            for name in ("query", "key", "value")
        )
        scores = query @ key.mT * score_factor / jnp.sqrt(self.size)
        weights = masked_softmax(scores, visible)
        return weights @ value, weights


class AdditiveAttention(SizedLayer):
    """The scores v' tanh(W h + U s + b) of Bahdanau et al. (2015), before any softmax.

    They are FRG's Eq. 5, and the CVAE's Eq. 3 and 5. A decoder can compute `keys` once, and then
    call `queries` and `score` at each step.

    >>> one = nn.initializers.ones
    >>> states, queries = jnp.array([[0.5], [-1.0]]), jnp.array([[1.0]])
    >>> scores, _ = AdditiveAttention(1, one).init_with_output(jax.random.key(0), states, queries)
    >>> bool(jnp.allclose(scores, jnp.tanh(jnp.array([[1.5, 0.0]]))))
    True
    """

    size: int
    kernel_init: Initializer = nn.initializers.glorot_uniform()
    use_bias: bool = True

    def setup(self) -> None:
        self.key = Dense(self.size, use_bias=False, kernel_init=self.kernel_init)
        self.query = Dense(self.size, use_bias=self.use_bias, kernel_init=self.kernel_init)
        self.vector = self.param("vector", self.kernel_init, (self.size, 1))

    @checked
    def __call__(
        self, states: Float[Array, "... source input"], queries: Float[Array, "... query hidden"]
    ) -> Float[Array, "... query source"]:
        return self.score(self.keys(states), self.queries(queries))

    def keys(self, states: Float[Array, "... source input"]) -> Float[Array, "... source size"]:
        """Returns W h, which stays the same through a whole reply."""
        return self.key(states)

    def queries(self, states: Float[Array, "... query input"]) -> Float[Array, "... query size"]:
        """Returns U s + b."""
        return self.query(states)

    @checked
    def score(
        self,
        keys: Float[Array, "... source size"],
        queries: Float[Array, "... query size"],
        extra: Float[Array, "... query #source size"] | float = 0.0,
    ) -> Float[Array, "... query source"]:
        """Returns v' tanh(keys + queries + extra). Coverage is one such extra term."""
        return jnp.tanh(keys[..., None, :, :] + queries[..., None, :] + extra) @ self.vector[:, 0]


class FocusedSource(NamedTuple):
    """The encoder's states with their focus, which coverage attention reads at every step."""

    states: Float[Array, "... source hidden+1"]  # This is h' = [h; focus].
    keys: Float[Array, "... source size"]
    mask: Bool[Array, "... source"]


class CoverageAttention(SizedLayer):
    """The attention of the CVAE's Eq. 4 to 6: softmax(v' tanh(W h' + U s + V a)).

    h' is [h; focus], and the coverage D is the sum of the earlier steps' weights. With "pooled"
    coverage, a is the sum of all h' weighted by D, as printed. With "positional", a is each
    position's own D, as in the authors' code. With "none" there is no a.

    >>> def attend(layer):
    ...     mask = jnp.array([True, True, False])
    ...     source = layer.prepare(jnp.ones((3, 4)), jnp.array([0.5, 0.5, 0.0]), mask)
    ...     return layer.unroll(source, jnp.ones((2, 4)))
    >>> layer = CoverageAttention(6, "positional")
    >>> layer.init_with_output(jax.random.key(0), method=attend)[0].round(3).tolist()
    [[0.5, 0.5, 0.0], [0.5, 0.5, 0.0]]
    """

    size: int
    coverage: Coverage

    def __post_init__(self) -> None:
        kinds = get_args(Coverage)
        check_setting(self, "coverage", self.coverage in kinds, f"one of {kinds}")
        super().__post_init__()

    def setup(self) -> None:
        self.scores = AdditiveAttention(self.size, use_bias=False)
        self.history = Dense(self.size, use_bias=False)

    @checked
    def prepare(
        self,
        states: Float[Array, "... source hidden"],
        focus: Float[Array, "... source"],
        mask: Bool[Array, "... source"],
    ) -> FocusedSource:
        """Joins the focus to the states, and computes the keys once for a whole reply."""
        shape = jnp.broadcast_shapes(states.shape[:-1], focus.shape)
        states = jnp.broadcast_to(states, (*shape, states.shape[-1]))
        focus = jnp.broadcast_to(focus, shape)
        focused = jnp.concatenate([states, focus[..., None]], axis=-1)
        return FocusedSource(focused, self.scores.keys(focused), mask)

    @checked
    def __call__(
        self,
        source: FocusedSource,
        queries: Float[Array, "... query hidden"],
        covered: Float[Array, "... query source"],
        emphasis: Float[Array, "... #query source"] | float = 0.0,
    ) -> Float[Array, "... query source"]:
        """Returns the weights of one step. `covered` is the sum of the earlier steps' weights."""
        return self._attend(source, self.scores.queries(queries), covered, emphasis)

    def _attend(
        self,
        source: FocusedSource,
        queries: Array,
        covered: Array,
        emphasis: Array | float = 0.0,
        projected_states: Array | None = None,
    ) -> Array:
        """Computes Eq. 4 to 6 from queries that are already projected."""
        history: Array | float = 0.0
        if projected_states is not None:
            history = (covered @ projected_states)[..., None, :]
        elif self.coverage == "pooled":
            history = self.history(covered @ source.states)[..., None, :]  # Eq. 6
        elif self.coverage == "positional":
            history = self.history(covered[..., None])
        scores = self.scores.score(source.keys, queries, history) + emphasis  # Eq. 5
        return masked_softmax(scores, source.mask[..., None, :])  # Eq. 4

    @checked
    def unroll(
        self, source: FocusedSource, queries: Float[Array, "... time hidden"]
    ) -> Float[Array, "... time source"]:
        """Returns the weights of every step under teacher forcing."""
        # V is linear, so it is applied to the states once, and not to their sum at each step.
        projected = self.history(source.states) if self.coverage == "pooled" else None

        def step(layer: CoverageAttention, covered: Array, query: Array) -> tuple[Array, Array]:
            one_query = query[..., None, :], covered[..., None, :]
            weights = layer._attend(source, *one_query, projected_states=projected)[..., 0, :]
            return covered + weights, weights

        # Storing each step's [batch, source, size] would cost more than recomputing it.
        scan = nn.scan(
            nn.remat(step, prevent_cse=False),
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=queries.ndim - 2,
            out_axes=queries.ndim - 2,
            unroll=1 if for_cpu() else turns_at_once(queries.shape[-2]),
        )
        shape = jnp.broadcast_shapes(source.keys.shape[:-1], (*queries.shape[:-2], 1))
        return scan(self, jnp.zeros(shape), self.scores.queries(queries))[1]


@checked
def focus_constraint(
    attention: Float[Array, "... time source"],
    steps: Bool[Array, "... time"],
    focus: Float[Array, "... source"],
    squared: bool = False,
) -> Float[Array, "..."]:
    """Returns the CVAE's Eq. 8: the Euclidean norm of D / T - focus, or its square.

    D is the attention summed over the T steps at which `steps` is true.

    >>> attention, steps = jnp.array([[1.0, 0.0], [0.0, 1.0]]), jnp.array([True, False])
    >>> float(focus_constraint(attention, steps, jnp.array([0.5, 0.5]), squared=True))
    0.5
    """
    covered = jnp.where(steps[..., None], attention, 0.0).sum(-2)
    gap = covered / jnp.maximum(steps.sum(-1, keepdims=True), 1) - focus
    square = (gap**2).sum(-1)
    if squared:
        return square
    # The root has no finite gradient at 0, which is where every one-token post lands.
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1.0)), 0.0)
