from functools import partial

import jax
import numpy as np
import pytest

from focusjax.layers.latent import Gaussian
from focusjax.models.base import previous_tokens
from focusjax.tokens.vocabulary import END
from focusjax.training.step import validate
from tests.helpers import (
    BATCH,
    SIZES,
    SOURCES,
    TARGETS,
    assert_close,
    pad,
    random_params,
    step_by_step,
    terms_of,
    tiny_cvae,
)
from tests.models.tiny import tiny
from tests.reference import focus_cvae as paper

VARIANTS = {
    "paper": {},
    "Foc": {"variant": "foc", "encoder_layers": 1, "label_smoothing": 0.0},
    "revived": {"focus_scoring": "dot", "focus_to_decoder": True, "encoder_layers": 1},
    "other forms": {
        "coverage": "positional",
        "latent_to_decoder": True,
        "output_layer": "tied",
        "bag_of_words": "softmax",
        "squared_focus_loss": True,
        "free_bits": 0.5,
    },
}
NOISE = np.array([0.3, -1.2, 0.8, 0.1], "float32")


def reference(model, row, noise, from_prior=False):
    pair = SOURCES[row], TARGETS[row]
    weights = random_params(model)
    return paper.forward(weights, *pair, noise, SIZES.first_piece, model.config, from_prior)


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_losses_equal_the_papers_equations(settings, monkeypatch):
    model = tiny_cvae(**settings)
    params = {"params": random_params(model)}
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, *_: np.resize(NOISE, shape))
    loss = jax.jit(partial(model.apply, rngs={"latent": jax.random.key(0)}, method="loss"))
    terms = loss(params, BATCH)
    for row in range(3):
        expected = reference(model, row, NOISE)
        for name, values in (terms.per_example | terms.per_token).items():
            assert_close(values[row], expected[name], 1e-4)


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_each_decoding_step_equals_the_papers_equations(settings):
    """With the test above, this also shows that training and decoding agree."""
    model = tiny_cvae(**settings)
    keys = jax.random.split(jax.random.key(0), (3, 2))
    noise = np.asarray(Gaussian(np.zeros((3, 4)), np.zeros((3, 4))).sample(keys))
    previous = previous_tokens(SIZES.known(BATCH.target))
    prior, distributions, attention = jax.device_get(
        step_by_step(model, random_params(model), BATCH.source, previous, keys)
    )
    assert_close(prior, 0.5)
    for row, sample in np.ndindex(3, 2):
        expected = reference(model, row, noise[row, sample], from_prior=True)
        steps, length = len(TARGETS[row]), len(SOURCES[row])
        assert_close(distributions[row, sample, :steps], np.array(expected["distributions"]))
        assert_close(attention[row, sample, :steps, :length], np.array(expected["attention"]))


def test_validation_measures_what_a_reply_loses_under_the_prior(monkeypatch):
    model = tiny_cvae(**VARIANTS["revived"])
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, *_: np.resize(NOISE, shape))
    whole = jax.tree.map(lambda rows: rows[None], BATCH)
    totals = jax.jit(partial(validate, model, None))(random_params(model), whole, jax.random.key(0))
    lost = [
        reference(model, row, NOISE, from_prior=True)["bound"]
        - reference(model, row, NOISE)["bound"]
        for row in range(3)
    ]
    assert_close(totals.means()["latent_gain"], np.mean(lost), 1e-3)


def test_equation_nine_has_the_authors_weights():
    gamma = (np.tanh(8 * 0.7 - 5) + 1) / 8
    expected = {"sequence": 0.8, "focus": 0.2, "kl_penalty": 0.2 * gamma, "bag_of_words": 0.2}
    assert_close(tiny_cvae().loss_weights(np.int32(7)), expected)


def test_the_three_variants_differ_with_the_same_weights():
    params, objectives = random_params(tiny("focus_cvae")), set()
    for variant in ("foc", "foc_coverage", "foc_constrain"):
        model = tiny("focus_cvae", variant=variant)
        terms = terms_of(model, params)
        weights = model.loss_weights(np.int32(0))
        objectives.add(float(sum(weight * terms[name].sum() for name, weight in weights.items())))
    assert len(objectives) == 3


def test_a_one_way_constraint_moves_attention_as_before_and_spares_the_focus():
    both, one_way = (
        tiny("focus_cvae", coverage="positional", one_way_constraint=c) for c in (False, True)
    )
    params = jax.tree.map(np.array, random_params(both))
    params["attention"]["scores"]["key"]["kernel"][-1] = 0  # so attention does not read the focus

    def gradients(model):
        return jax.jit(jax.grad(lambda p: terms_of(model, p)["focus"].sum()))(params)

    pulled, spared = gradients(both), gradients(one_way)
    assert_close(spared["attention"], pulled["attention"])
    assert all(leaf.any() for leaf in jax.tree.leaves(pulled["focus_scores"]))
    assert not any(leaf.any() for leaf in jax.tree.leaves(spared["focus_scores"]))


def test_a_one_token_post_has_no_focus_loss_and_finite_gradients():
    model = tiny("focus_cvae")
    batch = BATCH._replace(source=pad([[9]] * 3, 16), target=pad([[10, END]] * 3, 5))
    with_gradients = jax.jit(jax.value_and_grad(lambda p: terms_of(model, p, batch)["focus"].sum()))
    loss, gradients = with_gradients(random_params(model))
    assert loss == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_units_without_kl_are_not_active():
    figures = tiny_cvae().summarize({"kl_by_unit": np.array([0.5, 0.001, 0.25, 0.0])})
    assert figures == {"kl": pytest.approx(0.751), "active_units": 2}
