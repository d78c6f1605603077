import jax
import numpy as np
import pytest

from focusjax.layers.latent import Gaussian, GaussianNetwork, annealing, kl_divergence
from tests.helpers import assert_close


def test_samples_have_the_mean_and_variance_asked_for():
    gaussian = Gaussian(np.array([[1.0, -2.0]]), np.log([[4.0, 0.25]]))
    samples = np.asarray(gaussian.sample(jax.random.split(jax.random.key(0), (1, 20_000))))[0]
    assert_close((samples.mean(0), samples.std(0)), (np.array([1, -2]), np.array([2, 0.5])), 0.03)


@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_log_variances_give_a_finite_kl_and_gradient(sign):
    def kl(summary):
        params = {"params": {"linear": {"kernel": np.ones((1, 2)), "bias": np.zeros(2)}}}
        posterior, prior = (GaussianNetwork(1).apply(params, x) for x in (summary, -summary))
        return kl_divergence(posterior, prior).sum()

    assert np.isfinite(np.hstack(jax.value_and_grad(kl)(np.array([sign * 100.0])))).all()


def test_annealing_rises_and_then_holds():
    progress = np.array([0, 0.625, 1, 3])
    assert_close(annealing(progress, "linear"), np.array([0, 0.625, 1, 1]))
    assert_close(annealing(progress, "tanh"), np.array([4.54e-5, 0.5, 0.997527, 0.997527]))
