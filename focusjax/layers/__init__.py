"""Both papers' equations, as Flax Linen modules and pure functions for your own models.

The names in `__all__` are public. The docstrings cite the papers by these short names:

FRG: "Focus-aware Response Generation in Inquiry Conversation", Findings of ACL 2023.
CVAE: "Focus-Constrained Attention Mechanism for CVAE-based Response Generation", Findings of
EMNLP 2020.
"""

from focusjax.layers import reference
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
    "reference",
    "same_speaker",
]
