from dataclasses import replace

import jax
import numpy as np
import pytest

from focusjax.inference.decoding import Plan
from focusjax.layers.latent import Gaussian
from focusjax.models.base import example_keys, previous_tokens
from focusjax.models.frg.encoder import Encoding
from focusjax.models.joint import Latent, LatentDecoder
from tests.helpers import (
    BATCH,
    FOCUSES,
    TARGETS,
    assert_close,
    random_params,
    step_by_step,
    terms_of,
    tiny_frg,
    tiny_joint,
)

NEW = ("focus_key", "coverage_key", "latent_input")


def test_without_its_new_weights_it_is_frg():
    params = random_params(tiny_joint())
    zeros = {name: jax.tree.map(np.zeros_like, params["decoders"][name]) for name in NEW}
    plain = params | {"decoders": params["decoders"] | zeros}
    frg = terms_of(tiny_frg(), plain)
    assert_close(terms_of(tiny_joint(), plain)["generation"], frg["generation"])
    for name in NEW:
        one = plain | {"decoders": plain["decoders"] | {name: params["decoders"][name]}}
        assert not np.allclose(terms_of(tiny_joint(), one)["generation"], frg["generation"])


def test_attention_sees_the_focus_and_the_coverage_of_earlier_steps():
    random, decoder = np.random.default_rng(0), LatentDecoder(tiny_joint().config)
    weights = jax.tree.map(lambda stack: stack[0], random_params(tiny_joint())["decoders"])
    weights["attention"]["query"]["kernel"] = np.zeros((6, 7), "float32")
    states, focus = random.normal(size=(4, 8)), np.array([0.1, 0.2, 0.3, 0.4])
    encoding = Encoding(states, (states[0], states[0]), np.ones(4, bool))
    inputs = np.ones((3, 5), "float32"), np.ones(3, bool), Latent(np.ones(2), focus)
    found = jax.jit(decoder.apply)({"params": weights}, encoding, *inputs).scores

    attention, covered = weights["attention"], np.zeros(4)
    for scores in found:
        inside = states @ attention["key"]["kernel"] + attention["query"]["bias"]
        inside += np.outer(focus, weights["focus_key"]) + np.outer(covered, weights["coverage_key"])
        expected = np.tanh(inside) @ attention["vector"][:, 0]
        assert_close(scores, expected)
        covered += np.exp(expected) / np.exp(expected).sum()


@pytest.mark.parametrize("output_layer", ["focal", "tied"])
def test_decoding_agrees_with_training_under_the_same_latent(output_layer, monkeypatch):
    def fixed(gaussian, keys):
        return np.broadcast_to(np.float32([0.7, -1.2]), (*keys.shape, 2))

    monkeypatch.setattr(Gaussian, "sample", fixed)
    model = tiny_joint(output_layer=output_layer, free_bits=0.125)  # so that it is traced anew
    params, keys = random_params(model), example_keys(jax.random.key(0), BATCH.source, 2)
    priors, steps, _ = step_by_step(
        model, params, BATCH.source, previous_tokens(BATCH.target), keys
    )
    terms = terms_of(model, params)
    for row, (target, focus) in enumerate(zip(TARGETS, FOCUSES, strict=True)):
        for condition in (2 * focus, 2 * focus + 1):
            likelihoods = steps[row, condition, np.arange(len(target)), np.array(target)]
            assert_close(-np.log(likelihoods).mean(), terms["generation"][row], 1e-4)
            assert_close(-np.log(2 * priors[row, condition]), terms["rank"][row], 1e-4)


def test_without_a_ranker_the_labels_make_no_difference():
    model = replace(tiny_joint(), focal=False)
    assert_close(terms_of(model), terms_of(model, batch=BATCH._replace(focus=BATCH.focus * 0)), 0)


def test_each_reply_of_one_focus_has_its_own_latent_and_frgs_are_beams():
    assert Plan.of(tiny_joint(), 4) == (4, 1) and Plan.of(tiny_frg(), 4) == (1, 4)
