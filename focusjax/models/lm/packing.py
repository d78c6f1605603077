"""A frozen backbone's matrices, stored in the type and the layout that multiply fastest.

On a CPU, XLA has fast kernels for bfloat16 and int8 only while neither operand is transposed. So a
matrix is stored once for each way in which it is used.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.core.devices import has_amx, has_fast_bfloat16
from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.products import matmul

_INT8_MAX = 127
_MOST_INT8_ROWS = 32  # Up to here, reading the weights takes longer than multiplying by them.
_INT8_ROWS_AT_ONCE = 4  # Without AMX, XLA's kernel for so few is faster than that for more.
_FEW_ROWS = 64
_VECTOR_ROWS = 8  # A multiple of this takes less time than a few rows fewer.


class BFloat16Kernel(NamedTuple):
    forward: Float[Array, "input output"]
    backward: Float[Array, "output input"] | None  # Only training needs it.


class Int8Kernel(NamedTuple):
    values: Int[Array, "output input"]
    scales: Float[Array, " output"]
    for_prefill: BFloat16Kernel | None


Kernel = Float[Array | np.ndarray, "output input"] | BFloat16Kernel | Int8Kernel


class Format(NamedTuple):
    """How a backbone's matrices are stored."""

    dtype: Any = jnp.float32
    transposed: bool = False
    with_gradient: bool = False
    int8: bool = False

    @classmethod
    def of(cls, precision: str, training: bool, frozen: bool) -> Self:
        is_chosen_here = precision in ("auto", "int8") and (frozen or not for_cpu())
        in_bfloat16 = precision == "bfloat16" or (is_chosen_here and has_fast_bfloat16())
        transposed = frozen and in_bfloat16 and for_cpu()
        wants_int8 = precision == "int8" or (precision == "auto" and transposed)
        dtype = jnp.bfloat16 if in_bfloat16 else jnp.float32
        return cls(dtype, transposed, training, int8=wants_int8 and frozen and not training)

    @property
    def is_packed(self) -> bool:
        return self.transposed or self.int8

    @property
    def bytes_per_weight(self) -> int:
        if not self.is_packed:
            return jnp.dtype(self.dtype).itemsize
        bfloat16_copies = (2 if self.with_gradient else 1) if self.transposed else 0
        return 2 * bfloat16_copies + int(self.int8)

    def pack(self, kernel: Float[np.ndarray, "output input"]) -> Kernel:
        if not self.is_packed:
            return kernel.astype(self.dtype)
        return _pack(kernel, self)

    def pack_output(self, kernel: Float[np.ndarray, "vocab input"]) -> Kernel:
        """A prefill makes no logits, so in int8 the output layer needs no second copy."""
        return (self._replace(transposed=False) if self.int8 else self).pack(kernel)


@jax.jit(static_argnames="form")
def _pack(kernel: Float[Array, "output input"], form: Format) -> Kernel:
    rounded = kernel.astype(jnp.bfloat16)
    in_bfloat16 = BFloat16Kernel(rounded.T, rounded if form.with_gradient else None)
    if not form.int8:
        return in_bfloat16
    values, scales = _quantize(kernel)
    return Int8Kernel(values, scales[:, 0], in_bfloat16 if form.transposed else None)


def _quantize(rows: Float[Array, "rows n"]) -> tuple[Int[Array, "rows n"], Float[Array, "rows 1"]]:
    scales = jnp.abs(rows).max(-1, keepdims=True).clip(1e-30) / _INT8_MAX
    return jnp.round(rows / scales).astype(jnp.int8), scales


def multiply(rows: Float[Array, "rows input"], kernel: Kernel) -> Float[Array, "rows output"]:
    """Returns `rows @ kernel.T`, computed in the type that the kernel has."""
    if isinstance(kernel, Int8Kernel):
        are_few = len(rows) <= _MOST_INT8_ROWS
        if are_few and for_cpu() and has_fast_bfloat16() and not has_amx():
            parts = (
                rows[n : n + _INT8_ROWS_AT_ONCE] for n in range(0, len(rows), _INT8_ROWS_AT_ONCE)
            )
            return jnp.concatenate([_multiply_int8(part, kernel) for part in parts])
        if are_few or kernel.for_prefill is None:
            return _multiply_int8(rows, kernel)
        kernel = kernel.for_prefill
    if isinstance(kernel, BFloat16Kernel):
        return _multiply_bfloat16(rows, kernel)
    kernel = jnp.asarray(kernel)
    if len(rows) > _FEW_ROWS or not for_cpu():
        return matmul(rows, kernel.T)
    # XLA repacks a product's second operand. For few rows, that would be half the work.
    return jax.lax.optimization_barrier(matmul(kernel, as_columns(rows))).T[: len(rows)]


def as_columns(rows: Float[Array, "... rows n"] | Int[Array, "... rows n"]) -> Array:
    """Transposes and pads. Without the barrier, XLA would fold that into the product."""
    count = rows.shape[-2]
    spare = -count % _VECTOR_ROWS if count > _VECTOR_ROWS // 2 else 0
    return jax.lax.optimization_barrier(jnp.pad(rows.mT, [(0, 0)] * (rows.ndim - 1) + [(0, spare)]))


def product(rows: Float[Array, "... rows n"], matrix: Float[Array, "... n m"]) -> Array:
    """Multiplies in the type that the matrix has, and returns float32."""
    if rows.dtype != matrix.dtype:
        rows = jax.lax.optimization_barrier(rows.astype(matrix.dtype))
    return jnp.matmul(rows, matrix, preferred_element_type=float)


def _multiply_int8(
    rows: Float[Array, "rows input"], kernel: Int8Kernel
) -> Float[Array, "rows output"]:
    """States have outliers, so what rounding takes from them is multiplied too, as more rows."""
    coarse, coarse_scales = _quantize(rows)
    fine, fine_scales = _quantize(rows - coarse * coarse_scales)
    columns = as_columns(jnp.concatenate([coarse, fine]))
    sums = jnp.matmul(kernel.values, columns, preferred_element_type=jnp.int32)
    sums = jax.lax.optimization_barrier(sums).T
    count = len(rows)
    return (sums[:count] * coarse_scales + sums[count : 2 * count] * fine_scales) * kernel.scales


@jax.custom_vjp
def _multiply_bfloat16(rows: Array, kernel: BFloat16Kernel) -> Array:
    return product(rows, kernel.forward)


def _forward(rows: Array, kernel: BFloat16Kernel) -> tuple[Array, Array | None]:
    return product(rows, kernel.forward), kernel.backward


def _backward(transposed: Array, cotangent: Array) -> tuple[Array, None]:
    return product(cotangent, transposed), None


_multiply_bfloat16.defvjp(_forward, _backward)
