"""Both papers' equations, as Flax Linen modules and pure functions for your own models.

The names in `__all__` are public. The files that hold them know nothing else of the package.
"""

from focusjax.layers.attention import (
    AdditiveAttention,
    CoverageAttention,
    FocusedSource,
    SelfAttention,
    focus_constraint,
    same_speaker,
)
from focusjax.layers.dropout import Dropout
from focusjax.layers.latent import Gaussian, GaussianNetwork, kl_divergence
from focusjax.layers.pointer import pointer_mixture
from focusjax.layers.rnn import GRU, LSTM, Bidirectional

__all__ = [
    "GRU",
    "LSTM",
    "AdditiveAttention",
    "Bidirectional",
    "CoverageAttention",
    "Dropout",
    "FocusedSource",
    "Gaussian",
    "GaussianNetwork",
    "SelfAttention",
    "focus_constraint",
    "kl_divergence",
    "pointer_mixture",
    "same_speaker",
]
