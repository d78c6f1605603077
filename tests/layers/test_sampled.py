import jax
import jax.numpy as jnp
import numpy as np
import pytest

from focusjax.layers.kernels.sampled import sampled_softmax
from tests.helpers import BATCH, assert_close, random_params, tiny_cvae


def test_the_estimates_are_right_on_average_over_every_draw():
    random = np.random.default_rng(0)
    kernel, bias, features = (random.normal(size=s).astype("f") for s in ((4, 23), 23, (2, 3, 4)))
    allowed, words = np.arange(23) > 1, np.array([[5, 22, 5], [9, 2, 0]])

    def estimate(key):
        arrays = map(jnp.asarray, (kernel, bias, allowed, features, words))
        return sampled_softmax(*arrays, 5, key)

    found = jax.jit(jax.vmap(estimate))(jax.random.split(jax.random.key(0), 40))
    _, draws = np.unique(found.normaliser[:, 0, 0], return_index=True)
    logits = features @ kernel + bias
    assert len(draws) == 5
    assert_close(found.of_word[0], np.take_along_axis(logits, words[..., None], -1)[..., 0])
    assert_close(np.log(np.exp(found.normaliser[draws]).mean(0)), np.log(np.exp(logits) @ allowed))
    assert_close(found.mean_logit[draws].mean(0), logits[..., allowed].mean(-1))


@pytest.mark.parametrize("layer", ["separate", "tied"])
def test_a_cvae_that_samples_every_word_has_the_exact_loss(layer):
    def loss(count):
        model = tiny_cvae(output_layer=layer, dropout=0.0, sampled_words=count)
        keys = dict.fromkeys(["latent", "dropout"], jax.random.key(0))
        run = jax.jit(
            lambda params: model.apply({"params": params}, BATCH, rngs=keys, method="loss")
        )
        return run(params).per_token

    params = random_params(tiny_cvae(output_layer=layer))
    exact = loss(0)
    assert_close(loss(10**6), exact)
    assert not np.allclose(loss(2)["bound"], exact["bound"])
