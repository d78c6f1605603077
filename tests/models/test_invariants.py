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
)
from tests.models.tiny import tiny

pytestmark = pytest.mark.slow

MODELS = {
    "frg": tiny("frg"),
    "cvae": tiny("focus_cvae"),
    "joint": tiny("joint"),
    "word_cvae": tiny("word_cvae", draws=6),
    "guided_frg": tiny("guided_frg"),
    "tdlm": tiny("tdlm"),
    "tas2s": tiny("tas2s", focus_words=3),
    "mmi": tiny("mmi", candidates=3),
    "marm": tiny("marm", mechanisms=3),
    "cmham": tiny("cmham", heads=3),
    "dcvae": tiny("dcvae", clusters=3),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=list(MODELS))


@partial(jax.jit, static_argnums=0)
def gradients_and_terms(model, params, batch):
    def objective(params):
        terms = terms_of(model, params, batch)
        weights = model.loss_weights(5)
        return sum(weight * terms[name].sum() for name, weight in weights.items()), terms

    return jax.grad(objective, has_aux=True)(params)


def on_padded_rows(model, sources, targets, focuses):
    """Fills the rows up to one shape, so that two tests share a compiled program."""
    empty = 6 - len(sources)
    focus = np.int32(focuses + [-1] * empty)
    batch = Batch(pad(sources + [[]] * empty, 32), pad(targets + [[]] * empty, 9), focus)
    return jax.device_get(gradients_and_terms(model, random_params(model), batch))


@every_model
@given(rows=st.lists(st.integers(0, 2), min_size=1, max_size=6))
def test_padding_and_neighbours_change_no_loss(model, rows):
    columns = ([column[row] for row in rows] for column in (SOURCES, TARGETS, FOCUSES))
    _, padded = on_padded_rows(model, *columns)
    for name, plain in jax.device_get(terms_of(model)).items():
        assert_close(padded[name][: len(rows)], plain[rows])


@every_model
def test_every_weight_has_a_finite_gradient_even_beside_empty_rows(model):
    rows = [*SOURCES, [], SOURCES[1]], [*TARGETS, TARGETS[1], []], [*FOCUSES, 1, 1]
    gradients, _ = on_padded_rows(model, *rows)
    for path, gradient in jax.tree.leaves_with_path(gradients):
        name = jax.tree_util.keystr(path)
        assert np.isfinite(gradient).all() and gradient.any() == (COUNTED not in name), name


@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, "beam") for name in MODELS), ("frg", "sample"), ("cvae", "sample")],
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
    alone, together = jax.device_get((find(pad(SOURCES[1:2])), find(BATCH.source)))
    if together.word_focus is not None:
        together = together._replace(word_focus=together.word_focus[..., : len(SOURCES[1])])
    assert_close(jax.tree.map(lambda x: x[0], alone), jax.tree.map(lambda x: x[1], together))


def test_keys_follow_the_tokens_and_the_samples_number():
    def keys(rows, width, count):
        return np.asarray(
            jax.random.key_data(example_keys(jax.random.key(0), pad(rows, width), count))
        )

    several = keys([[8, 9], [9, 8], [8]], 2, 3)
    assert len(np.unique(several.reshape(9, -1), axis=0)) == 9
    assert (keys([[9, 8]], 40, 2)[0] == several[1, :2]).all()
