"""The CVAE's latent variable: its distributions, its KL term, and remedies for KL collapse."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.layers.checks import SizedLayer, checked
from focusjax.layers.kernels.products import Dense

# Within this range neither a variance nor a ratio of two can overflow float32.
MAX_LOG_VARIANCE = 10.0
ACTIVE_UNIT_KL = 0.01  # A unit with fewer nats than this tells the decoder next to nothing.


class Gaussian(NamedTuple):
    """A normal distribution with a diagonal covariance, as in the CVAE's section 3.2.

    >>> keys = jax.random.split(jax.random.key(0), (1, 3))
    >>> Gaussian(jnp.array([[5.0]]), jnp.array([[-10.0]])).sample(keys).round(1).tolist()
    [[[5.0], [5.0], [5.0]]]
    """

    mean: Float[Array, "*batch latent"]
    log_variance: Float[Array, "*batch latent"]

    def sample(self, keys: Key[Array, "*batch sample"]) -> Float[Array, "*batch sample latent"]:
        """Returns mean + deviation * noise. Each sample has a key, so its row does not matter."""
        return _sample(self, keys)


@checked
def _sample(gaussian: Gaussian, keys: Key[Array, "*batch sample"]) -> Array:
    mean, log_variance = (part[..., None, :] for part in gaussian)
    noise = jax.vmap(lambda key: jax.random.normal(key, mean.shape[-1:]))(keys.ravel())
    return mean + jnp.exp(log_variance / 2) * noise.reshape(*keys.shape, -1)


class GaussianNetwork(SizedLayer):
    """A recognition or prior network, as in the CVAE's Eq. 1: [mean; log variance] = W x + b.

    The log variance is clipped to 10 on either side of 0.

    >>> gaussian, _ = GaussianNetwork(2).init_with_output(jax.random.key(0), jnp.zeros((1, 4)))
    >>> gaussian.mean.tolist(), gaussian.log_variance.tolist()
    ([[0.0, 0.0]], [[0.0, 0.0]])
    """

    size: int

    @nn.compact
    @checked
    def __call__(self, summary: Float[Array, "*batch input"]) -> Gaussian:
        linear = Dense(2 * self.size, name="linear")
        mean, log_variance = jnp.split(linear(summary), 2, axis=-1)
        return Gaussian(mean, jnp.clip(log_variance, -MAX_LOG_VARIANCE, MAX_LOG_VARIANCE))


@checked
def kl_divergence(posterior: Gaussian, prior: Gaussian) -> Float[Array, "*batch latent"]:
    """Returns the CVAE's Eq. 2, KL(posterior || prior), for each unit.

    That is (r + (mean - prior mean)^2 / prior variance - 1 - log r) / 2, where r is the
    posterior's variance over the prior's.

    >>> zero = jnp.zeros(2)
    >>> kl_divergence(Gaussian(jnp.array([0.0, 2.0]), zero), Gaussian(zero, zero)).tolist()
    [0.0, 2.0]
    """
    log_ratio = posterior.log_variance - prior.log_variance
    distance = (posterior.mean - prior.mean) ** 2 * jnp.exp(-prior.log_variance)
    return (jnp.exp(log_ratio) + distance - 1 - log_ratio) / 2


def kl_summary(kl: Float[np.ndarray, " latent"]) -> dict[str, float]:
    return {"kl": float(kl.sum()), "active_units": int((kl > ACTIVE_UNIT_KL).sum())}


def annealing(progress: Float[Array, ""], shape: Literal["tanh", "linear"]) -> Float[Array, ""]:
    """Returns Eq. 9's gamma as a share of its maximum. It is constant once `progress` passes 1."""
    progress = jnp.minimum(progress, 1.0)
    return (jnp.tanh(8 * progress - 5) + 1) / 2 if shape == "tanh" else progress


def softmax_bag_of_words(
    logits: Float[Array, "batch vocab"],
    words: Int[Array, "batch time"],
    mask: Bool[Array, "batch time"],
) -> Float[Array, " batch"]:
    """Returns the loss of Zhao et al. (2017): the NLL of the reply's words under one softmax."""
    log_probs = jnp.take_along_axis(jax.nn.log_softmax(logits), words, axis=-1)
    return -jnp.where(mask, log_probs, 0.0).sum(-1)


def sigmoid_bag_of_words(
    logits: Float[Array, "batch vocab"],
    words: Int[Array, "batch time"],
    mask: Bool[Array, "batch time"],
) -> Float[Array, " batch"]:
    """Returns the authors' loss: a binary cross-entropy that balances present and absent words."""
    rows = jnp.arange(len(words))[:, None]
    present = jnp.zeros(logits.shape, bool).at[rows, words].max(mask)
    share = present.mean(-1, keepdims=True)
    weights = jnp.where(present, 1 - share, share)
    return (weights * jax.nn.softplus(jnp.where(present, -logits, logits))).sum(-1)
