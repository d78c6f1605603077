"""An output layer whose weights are packed once for all the steps of a search."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.products import is_rounding, matmul

_FEW_ROWS = 4
_BAND = 16  # A CPU can stream this many of the kernel's rows from memory side by side.


class PackedLayer(NamedTuple):
    """A kernel in two layouts. The compiler drops the one that a search does not use."""

    kernel: Float[Array, "input vocab"]
    bias: Float[Array, " vocab"]
    bands: list[Float[Array, "_ vocab"]]  # A search with few rows reads these twice as fast.

    @classmethod
    def of(cls, kernel: Float[Array, "input vocab"], bias: Float[Array, " vocab"]) -> Self:
        return cls(kernel, bias, _banded(kernel, 0))

    def logits(self, features: Float[Array, "... input"]) -> Float[Array, "... vocab"]:
        if is_rounding() or not for_cpu() or features[..., 0].size > _FEW_ROWS:
            return matmul(features, self.kernel) + self.bias
        return sum(map(matmul, _banded(features, -1), self.bands), self.bias)


def _banded(array: Array, axis: int) -> list[Array]:
    return jnp.split(array, [*range(_BAND, array.shape[axis], _BAND)], axis)
