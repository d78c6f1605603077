"""The settings of FRG, and those that its baselines share. The defaults are the paper's."""

from typing import Literal

from flax import linen as nn
from jax.nn.initializers import Initializer
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from focusjax.core.config import ModelConfig, Rate


class PointerConfig(ModelConfig):
    marks_turns = True
    learns_focuses = True

    embedding_size: PositiveInt = 300
    encoder_size: PositiveInt = 128
    decoder_size: PositiveInt = 128
    attention_size: PositiveInt = 256
    output_layer: Literal["focal", "shared", "tied"] = "focal"
    init: Literal["paper", "glorot"] = "paper"
    dropout: Rate = 0.5
    output_dropout: Rate = 0.0
    hide_words: Rate = 0.0

    copying: bool = True
    ranker: bool = True
    rank_weight: NonNegativeFloat = 0.1
    focal_learning_rate_scale: PositiveFloat = 1.0

    @property
    def copies_values(self) -> bool:
        return self.copying

    @property
    def lstm_init(self) -> Initializer:
        if self.init == "glorot":
            return nn.initializers.glorot_uniform()
        centred = nn.initializers.uniform(0.04)
        return lambda *arguments, **options: centred(*arguments, **options) - 0.02

    @property
    def kernel_init(self) -> Initializer:
        if self.init == "glorot":
            return nn.initializers.glorot_uniform()
        return nn.initializers.truncated_normal(0.1)

    @property
    def tied(self) -> bool:
        return self.output_layer == "tied"

    @property
    def feature_size(self) -> int:
        """This is the width between the two layers of Eq. 6."""
        return self.embedding_size if self.tied else self.decoder_size


class FRGConfig(PointerConfig):
    name: str = "frg"
    level_size: PositiveInt = 128
    speaker_level: bool = True
    block_level: bool = True
    speaker_mask: Literal["exclude", "multiply"] = "exclude"
