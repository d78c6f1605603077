"""What must hold for every model."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from focusjax.core.config import DecodeConfig
from focusjax.models.base import COUNTED, example_keys
from focusjax.search.rules import Rules
from focusjax.tokens.batches import Batch
from tests.helpers import (
    BATCH,
    FOCUSES,
    SOURCES,
    TARGETS,
    assert_close,
    pad,
    random_params,
    search_all,
    terms_of,
    tiny_baseline,
    tiny_cvae,
    tiny_frg,
    tiny_joint,
)

pytestmark = pytest.mark.slow

MODELS = {
    "frg": tiny_frg(),
    "cvae": tiny_cvae(),
    "joint": tiny_joint(),
    "word_cvae": tiny_baseline("word_cvae", draws=6),
    "guided_frg": tiny_baseline("guided_frg"),
    "tdlm": tiny_baseline("tdlm"),
    "tas2s": tiny_baseline("tas2s", focus_words=3),
    "mmi": tiny_baseline("mmi", candidates=3),
    "marm": tiny_baseline("marm", mechanisms=3),
    "cmham": tiny_baseline("cmham", heads=3),
    "dcvae": tiny_baseline("dcvae", clusters=3),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=list(MODELS))


@every_model
@given(rows=st.lists(st.integers(0, 2), min_size=1, max_size=4))
def test_padding_and_neighbours_change_no_loss(model, rows):
    empty = 4 - len(rows)
    batch = Batch(
        pad([SOURCES[row] for row in rows] + [[]] * empty, 32),
        pad([TARGETS[row] for row in rows] + [[]] * empty, 9),
        np.array([FOCUSES[row] for row in rows] + [-1] * empty, np.int32),
    )
    padded, plain = jax.device_get((terms_of(model, batch=batch), terms_of(model)))
    for name in plain:
        assert_close(padded[name][: len(rows)], plain[name][rows])


@every_model
def test_every_weight_has_a_finite_gradient_even_beside_empty_rows(model):
    batch = Batch(
        pad([*SOURCES, [], [], SOURCES[1]]),
        pad([*TARGETS, [], TARGETS[1], []]),
        np.array([*FOCUSES, -1, 1, 1], np.int32),
    )

    def objective(params):
        terms = terms_of(model, params, batch)
        return sum(weight * terms[name].sum() for name, weight in model.loss_weights(5).items())

    gradients = jax.jit(jax.grad(objective))(random_params(model))
    for path, gradient in jax.tree.leaves_with_path(gradients):
        name = jax.tree_util.keystr(path)
        assert np.isfinite(gradient).all() and gradient.any() == (COUNTED not in name), name


@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, "beam") for name in MODELS), *((name, "sample") for name in list(MODELS)[:3])],
)
def test_replies_do_not_depend_on_the_batch(name, method):
    model = MODELS[name]
    find = partial(
        search_all,
        model,
        random_params(model),
        key=jax.random.key(0),
        config=DecodeConfig(method=method),
        rules=Rules(1, 6, length_penalty=1.0),
        plan=(model.conditions(3), 2),
    )
    alone, together = find(pad(SOURCES[1:2])), find(BATCH.source)
    if together.focus is not None:
        together = together._replace(focus=together.focus[..., : len(SOURCES[1])])
    assert_close(jax.tree.map(lambda x: x[0], alone), jax.tree.map(lambda x: x[1], together))


def test_keys_follow_the_tokens_and_the_samples_number():
    def keys(rows, width, count):
        return np.asarray(
            jax.random.key_data(example_keys(jax.random.key(0), pad(rows, width), count))
        )

    several = keys([[8, 9], [9, 8], [8]], 2, 3)
    assert len(np.unique(several.reshape(9, -1), axis=0)) == 9
    assert (keys([[9, 8]], 40, 2)[0] == several[1, :2]).all()
