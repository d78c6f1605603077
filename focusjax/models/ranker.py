"""Temperature scaling (Guo et al. 2017). Validation sums a loss for each temperature of a grid."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.layers.masking import pick

TEMPERATURES = np.geomspace(0.5, 8, 65)


def losses(
    logits: Float[Array, "batch classes"], labels: Int[Array, " batch"]
) -> Float[Array, "batch temperatures"]:
    scaled = jax.nn.log_softmax(logits[:, None] / TEMPERATURES[:, None])
    return -pick(scaled, jnp.broadcast_to(labels[:, None], scaled.shape[:2]))


def best_temperature(mean_losses: Float[np.ndarray, " temperatures"]) -> float:
    return float(TEMPERATURES[np.argmin(mean_losses)])
