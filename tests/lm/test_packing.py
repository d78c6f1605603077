"""Packed matrices against the plain product, and the choice among them."""

import jax
import numpy as np
import pytest

from focusjax.layers.kernels.forms import form
from focusjax.models.lm import packing
from focusjax.models.lm.packing import BFloat16Kernel, Format, Int8Kernel, multiply

KERNEL = np.random.default_rng(0).normal(size=(24, 64)).astype("float32")


@pytest.fixture(autouse=True)
def fast_cpu(monkeypatch):
    monkeypatch.setattr(packing, "has_fast_bfloat16", lambda: True)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("count", [1, 3, 10, 40])
@pytest.mark.parametrize("training", [False, True])
def test_a_packed_product_is_close_and_no_row_depends_on_another(training, count):
    rows = normal(count, 64)
    kernel = Format.of("auto", training, frozen=True).pack(KERNEL)
    found = multiply(rows, kernel)
    assert 0 < error(found, rows @ KERNEL.T) < 0.01
    np.testing.assert_array_equal(multiply(np.r_[rows[:1], 9 * rows[1:]], kernel)[0], found[0])


def test_an_outlier_does_not_round_the_rest_of_its_row_away():
    kernel, rows = KERNEL.copy(), normal(2, 64)
    kernel[:, 0], rows[:, 0] = 0, 300
    packed = Format.of("int8", False, frozen=True).pack(kernel)
    assert error(multiply(rows, packed), rows @ kernel.T) < 0.02


def test_the_gradient_goes_through_the_second_layout():
    kernel, cotangent = Format.of("auto", True, frozen=True).pack(KERNEL), normal(5, 24)
    (gradient,) = jax.vjp(lambda rows: multiply(rows, kernel), normal(5, 64))[1](cotangent)
    assert error(gradient, cotangent @ KERNEL) < 0.01


@pytest.mark.parametrize(
    ("precision", "training", "frozen", "device", "is_fast", "expected"),
    [
        ("auto", False, True, "cpu", True, Int8Kernel),
        ("auto", True, True, "cpu", True, BFloat16Kernel),
        ("auto", False, True, "cpu", False, "float32"),
        ("auto", True, False, "cpu", True, "float32"),
        ("auto", False, True, "batched", True, "bfloat16"),
        ("auto", True, True, "batched", False, "float32"),
        ("int8", False, True, "cpu", False, Int8Kernel),
        ("int8", True, True, "cpu", False, "float32"),
        ("float32", False, True, "cpu", True, "float32"),
    ],
)
def test_the_format_suits_the_device(
    precision, training, frozen, device, is_fast, expected, monkeypatch
):
    monkeypatch.setattr(packing, "has_fast_bfloat16", lambda: is_fast)
    with form(device):
        chosen = Format.of(precision, training, frozen)
    kernel = chosen.pack(KERNEL)
    assert kernel.dtype == expected if isinstance(expected, str) else type(kernel) is expected
    stored = sum(leaf.nbytes for leaf in jax.tree.leaves(kernel) if leaf.ndim == 2)
    assert stored == chosen.bytes_per_weight * KERNEL.size
