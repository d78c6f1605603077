"""The focus ranker of FRG's section 4.3, for any model that has focuses."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import pick
from focusjax.models.base import Params

# Validation measures the loss at each of these, for temperature scaling (Guo et al. 2017).
TEMPERATURES = np.geomspace(0.5, 8, 65)


class Ranker(Dense):
    def log_scores(self, history: Float[Array, "batch hidden"]) -> Float[Array, "batch focus"]:
        """Returns the log of the ranking scores rs = softmax(FC(mean(h)))."""
        return jax.nn.log_softmax(self(history))


def terms(
    log_scores: Float[Array, "batch focus"], labels: Int[Array, " batch"]
) -> dict[str, Float[Array, "batch ..."]]:
    """Returns the ranking loss of Eq. 11, the accuracy, and the loss at each temperature."""
    scaled = jax.nn.log_softmax(log_scores[:, None] / TEMPERATURES[:, None])
    return {
        "rank": -pick(log_scores, labels),  # Eq. 11
        "focus_accuracy": (log_scores.argmax(-1) == labels).astype(float),
        "rank_by_temperature": -pick(scaled, jnp.broadcast_to(labels[:, None], scaled.shape[:2])),
    }


def figures(means: dict[str, np.ndarray]) -> dict[str, float]:
    """Returns the temperature with the lowest loss, given the means of `terms`."""
    return {"temperature": float(TEMPERATURES[np.argmin(means["rank_by_temperature"])])}


def mixed(params: Params, shares: Float[np.ndarray, "new old"]) -> Params:
    """Returns a ranker for other focuses, each a mix of the old ones."""
    return jax.tree.map(lambda weights: weights @ shares.T, params)


def scale_by_temperature(
    log_scores: Float[np.ndarray, " focus"], temperature: float
) -> Float[np.ndarray, " focus"]:
    """Returns the log-probabilities after temperature scaling."""
    scaled = log_scores.astype(float) / temperature
    return scaled - np.logaddexp.reduce(scaled)


def choose(log_scores: Float[np.ndarray, " focus"], requested: int | None) -> dict[int, float]:
    """Returns the probability of the requested focus, or else of each, the likeliest first."""
    chosen = np.argsort(-log_scores, kind="stable").tolist() if requested is None else [requested]
    return {focus: min(1.0, float(np.exp(log_scores[focus]))) for focus in chosen}
