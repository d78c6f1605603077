"""Token embeddings, which can double as the output layer."""

import jax.numpy as jnp
from flax import linen as nn
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float, Int

from focusjax.layers.kernels.products import add_bias, matmul

# A sparse update passes only some rows of the table, and puts their ids in this collection.
ROWS = "rows"


class Embedding(nn.Module):
    vocab_size: int
    size: int
    table_init: Initializer
    tied: bool = False

    def setup(self) -> None:
        # Tied rows have unit length, which suits logits; as inputs they are scaled back up.
        init = nn.initializers.normal(self.size**-0.5) if self.tied else self.table_init
        shape = self.vocab_size, self.size
        # `self.param` would check the shape, and refuse a table that is cut down to some rows.
        self.table = self.variable(
            "params", "table", lambda: init(self.make_rng("params"), shape)
        ).value
        if self.tied:
            self.bias = self.param("bias", nn.initializers.zeros, (self.vocab_size,))

    def __call__(self, tokens: Int[Array, "..."]) -> Float[Array, "... size"]:
        if self.has_variable(ROWS, "ids"):
            tokens = jnp.searchsorted(self.get_variable(ROWS, "ids"), tokens)
        return self.table[tokens] * (jnp.sqrt(self.size) if self.tied else 1.0)

    def logits(self, features: Float[Array, "... size"]) -> Float[Array, "... vocab"]:
        return add_bias(matmul(features, self.table.T), self.bias)
