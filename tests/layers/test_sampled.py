import jax
import jax.numpy as jnp
import numpy as np
import pytest

from focusjax.layers.kernels.sampled import sampled_softmax
from tests.helpers import BATCH, assert_close, random_params
from tests.models.tiny import tiny

ALLOWED, WORDS = np.arange(23) > 1, np.array([[5, 22, 5], [9, 2, 0]])
NORMAL = np.random.default_rng(0).normal
KERNEL, BIAS, FEATURES = (NORMAL(size=shape).astype("f") for shape in ((4, 23), 23, (2, 3, 4)))


def estimate(kernel, features, key):
    return sampled_softmax(*map(jnp.asarray, (kernel, BIAS, ALLOWED, features, WORDS)), 5, key)


def test_each_draw_gives_the_ratio_estimate():
    logits = FEATURES @ KERNEL + BIAS
    means, targets = logits[WORDS > 0].mean(0), [2, 5, 9, 22]
    others = np.setdiff1d(np.arange(2, 23), targets)
    for key in jax.random.split(jax.random.key(0), 6):
        found = jax.jit(estimate)(KERNEL, FEATURES, key)
        drawn = others[others % 5 == int(jax.random.randint(key, (), 0, 5))]
        scale = np.exp(means[others]).sum() / np.exp(means[drawn]).sum()
        total = np.exp(logits[..., targets]).sum(-1) + scale * np.exp(logits[..., drawn]).sum(-1)
        rest = means[others].sum() + len(others) * (logits - means)[..., drawn].mean(-1)
        assert_close(found.target_logit, np.take_along_axis(logits, WORDS[..., None], -1)[..., 0])
        assert_close(found.log_normaliser, np.log(total))
        assert_close(found.mean_logit, (logits[..., targets].sum(-1) + rest) / ALLOWED.sum())


def test_like_rows_give_every_word_its_exact_gradient():
    features = np.broadcast_to(FEATURES[0, 0], FEATURES.shape)

    def estimated(kernel):
        return estimate(kernel, features, jax.random.key(0)).log_normaliser.mean()

    weights = np.exp(features[0, 0] @ KERNEL + BIAS) * ALLOWED
    assert_close(
        jax.jit(jax.grad(estimated))(KERNEL), np.outer(features[0, 0], weights / weights.sum())
    )


@pytest.mark.parametrize("layer", ["separate", "tied"])
def test_a_cvae_that_samples_every_word_has_the_exact_loss(layer):
    def loss(count):
        model = tiny("focus_cvae", output_layer=layer, dropout=0.0, sampled_words=count)
        keys = dict.fromkeys(["latent", "dropout"], jax.random.key(0))
        run = jax.jit(
            lambda params: model.apply({"params": params}, BATCH, rngs=keys, method="loss")
        )
        return run(params).per_token

    params = random_params(tiny("focus_cvae", output_layer=layer))
    exact = loss(0)
    assert_close(loss(10**6), exact)
    assert not np.allclose(loss(2)["bound"], exact["bound"])
