"""Each attention in plain NumPy and float64, for your own tests.

Each function follows its paper's formula for one example, without a batch. `params` are the layer's
own, as in `layer.init(...)["params"]`. Nothing here shares code with the layers.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

Params = Mapping[str, Any]


def _linear(params: Params, inputs: Any) -> Float[np.ndarray, "... size"]:
    kernel, bias = np.asarray(params["kernel"], float), np.asarray(params.get("bias", 0), float)
    return np.asarray(inputs, float) @ kernel + bias


def masked_softmax(
    scores: Float[np.ndarray, "... n"], visible: Bool[np.ndarray, "... n"]
) -> Float[np.ndarray, "... n"]:
    """Returns the softmax over what is visible, or zeros if nothing is."""
    scores = np.where(visible, np.asarray(scores, float), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(float).min))
    return weights / weights.sum(-1, keepdims=True).clip(1)  # The largest weight is 1.


def same_speaker(speakers: Int[np.ndarray, " n"]) -> Bool[np.ndarray, "n n"]:
    """Returns the mask of FRG's Eq. 1."""
    return np.array([[one == other for other in speakers] for one in speakers])


def self_attention(
    params: Params,
    states: Float[np.ndarray, "n input"],
    visible: Bool[np.ndarray, "#n n"],
    score_factor: Bool[np.ndarray, "n n"] | float = 1.0,
) -> tuple[Float[np.ndarray, "n size"], Float[np.ndarray, "n n"]]:
    """Returns the values and the weights of `SelfAttention`, which is FRG's Eq. 2 and 3."""
    query, key, value = (_linear(params[name], states) for name in ("query", "key", "value"))
    scores = query @ key.T * np.asarray(score_factor) / np.sqrt(key.shape[1])
    weights = masked_softmax(scores, visible)
    return weights @ value, weights


def additive_attention(
    params: Params,
    states: Float[np.ndarray, "source input"],
    queries: Float[np.ndarray, "query hidden"],
    extra: Float[np.ndarray, "#source size"] | float = 0.0,
) -> Float[np.ndarray, "query source"]:
    """Returns the scores of `AdditiveAttention`, which is FRG's Eq. 5 and the CVAE's Eq. 3."""
    keys, vector = _linear(params["key"], states), np.asarray(params["vector"], float)[:, 0]
    projected = _linear(params["query"], queries)
    return np.array([np.tanh(keys + query + extra) @ vector for query in projected])


def coverage_attention(
    params: Params,
    coverage: str,
    states: Float[np.ndarray, "source hidden"],
    focus: Float[np.ndarray, " source"],
    mask: Bool[np.ndarray, " source"],
    queries: Float[np.ndarray, "time hidden"],
) -> Float[np.ndarray, "time source"]:
    """Returns the weights of `CoverageAttention` at each step, which is the CVAE's Eq. 4 to 6."""
    focused = np.column_stack([states, focus]).astype(float)
    covered, steps = np.zeros(len(focused)), []
    for query in np.asarray(queries):
        history = {"none": None, "pooled": covered[None] @ focused, "positional": covered[:, None]}
        read = history[coverage]  # Eq. 6
        extra = 0.0 if read is None else _linear(params["history"], read)
        (scores,) = additive_attention(params["scores"], focused, query[None], extra)  # Eq. 5
        steps.append(masked_softmax(scores, mask))  # Eq. 4
        covered = covered + steps[-1]
    return np.array(steps)


def focus_constraint(
    attention: Float[np.ndarray, "time source"],
    steps: Bool[np.ndarray, " time"],
    focus: Float[np.ndarray, " source"],
) -> float:
    """Returns the CVAE's Eq. 8."""
    real = np.asarray(attention, float)[np.asarray(steps)]
    return float(np.linalg.norm(real.sum(0) / max(1, len(real)) - focus))


def pointer_mixture(
    logits: Float[np.ndarray, "query vocab"],
    gate_logit: Float[np.ndarray, " query"],
    attention_scores: Float[np.ndarray, "query source"],
    source: Int[np.ndarray, " source"],
    copyable: Bool[np.ndarray, " source"],
) -> Float[np.ndarray, "query extended"]:
    """Returns FRG's Eq. 8 as probabilities, of which `layers.pointer_mixture` gives the logs."""
    gate = 1 / (1 + np.exp(-np.asarray(gate_logit, float))) if np.any(copyable) else np.ones(1)
    generated = gate[:, None] * masked_softmax(logits, np.ones(np.shape(logits), bool))
    probs = np.pad(generated, ((0, 0), (0, len(source))))
    attention = masked_softmax(attention_scores, copyable)
    for position, word in enumerate(np.asarray(source)):
        probs[:, word] += (1 - gate) * attention[:, position]
    return probs
