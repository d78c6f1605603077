"""A focal decoder of the joint model. "Eq." numbers here are the CVAE paper's."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_softmax
from focusjax.layers.rnn import Carry
from focusjax.models.base import Emphasis
from focusjax.models.frg.decoder import FocalDecoder, Keys, Reading
from focusjax.models.frg.encoder import Encoding


class Variation(NamedTuple):
    z: Float[Array, "... latent"]
    focus: Float[Array, "... source"]  # over the words


class State(NamedTuple):
    carry: Carry
    z: Float[Array, "... latent"]
    covered: Float[Array, "... source"]  # D


class VaryingDecoder(FocalDecoder):
    """Its new weights start at 0, so that it begins as the decoder of stage 1."""

    def setup(self) -> None:
        super().setup()
        config, zeros = self.config, nn.initializers.zeros
        self.focus_key = self.param("focus_key", zeros, (config.attention_size,))
        self.coverage_key = self.param("coverage_key", zeros, (config.attention_size,))
        self.latent_input = Dense(config.embedding_size, zeros, use_bias=False)

    def __call__(  # type: ignore[override]
        self,
        encoding: Encoding,
        inputs: Float[Array, "... target embedding"],
        mask: Bool[Array, "... target"],
        variation: Variation,
    ) -> Reading:
        keys, first = self.start_varied(encoding, variation)
        inputs += self.latent_input(variation.z)[..., None, :]
        states, _ = self.lstm(inputs, mask, first.carry)

        @partial(jax.checkpoint, prevent_cse=False)
        def attend(covered: Array, query: Array) -> tuple[Array, Array]:
            scores = self._scores(keys, query[..., None, :], covered[..., None, :])[..., 0, :]
            return covered + masked_softmax(scores, encoding.mask), scores

        queries = jnp.moveaxis(self.attention.queries(states), -2, 0)
        _, scores = jax.lax.scan(attend, first.covered, queries)
        return self.read(encoding, jnp.moveaxis(scores, 0, -2), states, inputs)

    def _scores(self, keys: Keys, queries: Array, covered: Array) -> Array:
        """Eq. 5, with each position's own coverage."""
        return self.attention.score(keys, queries, covered[..., None] * self.coverage_key)

    def start_varied(self, encoding: Encoding, variation: Variation) -> tuple[Keys, State]:
        """Eq. 4: the keys are those of h with the focus beside it."""
        keys, carry = self.start(encoding)
        carry = tuple(jnp.broadcast_to(x, (*variation.z.shape[:-1], x.shape[-1])) for x in carry)
        state = State(carry, variation.z, jnp.zeros_like(variation.focus))
        return keys + variation.focus[..., None] * self.focus_key, state

    def step_varied(
        self, encoding: Encoding, keys: Keys, inputs: Array, state: State, emphasis: Emphasis
    ) -> tuple[Reading, State]:
        inputs += self.latent_input(state.z)
        carry = self.lstm.step(inputs, state.carry)
        scores = self._scores(keys, self.attention.queries(carry[0]), state.covered) + emphasis
        covered = state.covered + masked_softmax(scores, encoding.mask[..., None, :])
        return self.read(encoding, scores, carry[0], inputs), State(carry, state.z, covered)
