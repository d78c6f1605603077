"""Softmax regression that corrects given scores, which scikit-learn's cannot."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import log_softmax

_MOST_ITERATIONS = 200


def fit_softmax(
    inputs: Any,
    labels: Int[np.ndarray, " row"],
    offsets: Float[np.ndarray, "row class"],
    penalty: float,
) -> Float[np.ndarray, "input class"]:
    """Minimizes the loss of `offsets + inputs @ weights`, plus `penalty / 2` times their squares.

    The inputs are [row, input], and may be sparse.
    """
    shape = inputs.shape[1], offsets.shape[1]
    if not inputs.shape[1]:
        return np.zeros(shape)
    wanted = np.eye(shape[1])[labels]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = log_softmax(offsets + inputs @ flat.reshape(shape), axis=1)
        gradient = (inputs.T @ (np.exp(log_probs) - wanted)).ravel() + penalty * flat
        return penalty / 2 * flat @ flat - (wanted * log_probs).sum(), gradient

    first, options = np.zeros(np.prod(shape)), {"maxiter": _MOST_ITERATIONS}
    found = minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(shape)


def fit_standardized(
    inputs: Float[np.ndarray, "row input"],
    labels: Int[np.ndarray, " row"],
    offsets: Float[np.ndarray, "row class"],
    penalty: float,
) -> Float[np.ndarray, "input+1 class"]:
    """Penalizes all inputs alike, whatever their scales. The last row of weights is the bias."""
    mean, std = inputs.mean(0), inputs.std(0)
    std = std.clip(0.1 * std.mean() + 1e-6)
    constant = np.sqrt(penalty)  # So large an input leaves the bias nearly free.
    standard = np.column_stack([(inputs - mean) / std, np.full(len(inputs), constant)])
    weights = fit_softmax(standard, labels, offsets, penalty)
    slopes = weights[:-1] / std[:, None]
    return np.vstack([slopes, constant * weights[-1] - mean @ slopes])
