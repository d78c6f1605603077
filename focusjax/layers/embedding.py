"""Token embeddings, which can double as the output layer, and dropout."""

import jax.numpy as jnp
from flax import linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float, Int


class Embedding(nn.Module):
    vocab_size: int
    size: int
    table_init: Initializer
    tied: bool = False

    def setup(self) -> None:
        # Tied rows have unit length, which suits logits; as inputs they are scaled back up.
        init = nn.initializers.normal(self.size**-0.5) if self.tied else self.table_init
        self.table = self.param("table", init, (self.vocab_size, self.size))
        if self.tied:
            self.bias = self.param("bias", nn.initializers.zeros, (self.vocab_size,))

    def __call__(self, tokens: Int[Array, "..."]) -> Float[Array, "... size"]:
        return self.table[tokens] * (jnp.sqrt(self.size) if self.tied else 1.0)

    def logits(self, features: Float[Array, "... size"]) -> Float[Array, "... vocab"]:
        return features @ self.table.T + self.bias


class Dropout(nn.Module):
    """Active exactly when the caller supplies a "dropout" key, as only training does."""

    rate: float

    @nn.compact
    def __call__(self, values: Float[Array, "..."]) -> Float[Array, "..."]:
        return nn.Dropout(self.rate, deterministic=not self.has_rng("dropout"))(values)
