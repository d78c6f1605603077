import jax
import numpy as np
import pytest

from focusjax.layers.kernels.forms import form
from focusjax.layers.kernels.packed import PackedLayer
from focusjax.layers.masking import LOG_ZERO
from tests.helpers import assert_close


@pytest.mark.parametrize("chosen", ["cpu", "batched"])
@pytest.mark.parametrize(("rows", "width"), [((1, 1, 4), 37), ((1,), 32), ((3,), 5), ((2, 3), 37)])
def test_every_layout_gives_the_plain_logits(chosen, rows, width):
    normal = np.random.default_rng(0).normal
    features, kernel, bias = (normal(size=shape) for shape in ((*rows, width), (width, 9), 9))
    bias[0] = LOG_ZERO
    with form(chosen):
        logits = jax.jit(lambda: PackedLayer.of(kernel, bias).logits(features))()
    assert_close(logits[..., 1:], (features @ kernel + bias)[..., 1:])
    assert (logits[..., 0] < LOG_ZERO / 2).all()
