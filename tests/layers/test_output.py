import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from focusjax.layers.kernels.forms import form
from focusjax.layers.kernels.output import grouped_log_softmax_at
from tests.helpers import assert_close

GROUPS, ROWS, WIDTH, WORDS = 3, 70, 4, 9


def plain(kernels, biases, features, group, words):
    logits = jnp.einsum("ri,riw->rw", features, kernels[group]) + biases[group]
    return jnp.where(group < GROUPS, jax.nn.log_softmax(logits)[jnp.arange(ROWS), words], 0.0)


def with_gradients(function):
    def objective(*arguments):
        values = function(*arguments)
        return jnp.sin(values * jnp.arange(ROWS) / ROWS).sum(), values

    return jax.jit(jax.grad(objective, (0, 1, 2), has_aux=True))


GROUPED, PLAIN = with_gradients(grouped_log_softmax_at), with_gradients(plain)


@pytest.mark.parametrize("chosen", ["cpu", "batched"])
@given(st.lists(st.integers(0, ROWS), min_size=GROUPS, max_size=GROUPS))
@example([0, ROWS, ROWS])  # one group has every row
@example([0, 0, 0])  # no group has any
@example([16, 33, 69])
def test_grouping_equals_a_layer_for_each_row_whatever_the_mix(chosen, ends):
    random = np.random.default_rng(ends)
    group = random.permutation(np.searchsorted(np.sort(ends), np.arange(ROWS), side="right"))
    shapes = (GROUPS, WIDTH, WORDS), (GROUPS, WORDS), (ROWS, WIDTH)
    floats = [random.normal(size=shape).astype("float32") for shape in shapes]
    arguments = *floats, group, random.integers(WORDS, size=ROWS)
    with form(chosen):
        assert_close(GROUPED(*arguments), PLAIN(*arguments))
