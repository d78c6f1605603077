"""The papers' models and their parts, and the interface for a model of your own.

The names in `__all__` are public.
"""

from focusjax.core.config import ModelConfig
from focusjax.layers.kernels.next_token import NextToken
from focusjax.models.base import Given, Model, Stage, Start, Step, Terms, previous_tokens
from focusjax.models.cvae.model import FocusCVAE, FocusCVAEConfig
from focusjax.models.frg.config import FRGConfig
from focusjax.models.frg.decoder import FocalDecoder
from focusjax.models.frg.encoder import MultiLevelEncoder
from focusjax.models.frg.model import FRG
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD

__all__ = [
    "FRG",
    "PAD",
    "Batch",
    "FRGConfig",
    "FocalDecoder",
    "FocusCVAE",
    "FocusCVAEConfig",
    "Given",
    "Model",
    "ModelConfig",
    "MultiLevelEncoder",
    "NextToken",
    "Stage",
    "Start",
    "Step",
    "Terms",
    "previous_tokens",
]
