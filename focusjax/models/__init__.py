"""The interface for a model of your own. The names in `__all__` are public."""

from focusjax.core.config import ModelConfig
from focusjax.layers.kernels.next_token import NextToken
from focusjax.models.base import Given, Model, Stage, Start, Step, Terms, previous_tokens
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD

__all__ = [
    "PAD",
    "Batch",
    "Given",
    "Model",
    "ModelConfig",
    "NextToken",
    "Stage",
    "Start",
    "Step",
    "Terms",
    "previous_tokens",
]
