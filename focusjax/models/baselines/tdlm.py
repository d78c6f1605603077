"""TDLM (Lau et al. 2017): one decoder, whose state is fused with the focus's embedding."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Int

from focusjax.layers.rnn import GRU
from focusjax.models.base import Emphasis
from focusjax.models.baselines.pgn import PGN
from focusjax.models.frg_config import PointerConfig
from focusjax.models.frg_decoder import Reading
from focusjax.models.pointer_generator import Memory


class TDLMConfig(PointerConfig):
    name: str = "tdlm"


class TDLM(PGN):
    config_class = TDLMConfig
    stacked = ("topics",)

    @property
    def has_focuses(self) -> bool:
        return self.focal

    def setup(self) -> None:
        super().setup()
        size = self.config.decoder_size
        self.topics = self.param(
            "topics", nn.initializers.normal(size**-0.5), (self.decoder_count, size)
        )
        self.fusion = GRU(size)

    def write(
        self,
        memory: Memory,
        states: Array,
        inputs: Array,
        focus: Int[Array, "#batch condition"],
        emphasis: Emphasis = 0.0,
    ) -> tuple[Reading, Array]:
        """Their gate is a GRU's cell, with the topic as its input."""
        # Stored small and scaled up, so that a few hundred updates can tell the focuses apart.
        topic = self.topics[focus][:, :, None] * jnp.sqrt(self.config.decoder_size)
        (fused,) = self.fusion.step(topic, (states,))
        return super().write(memory, fused, inputs, focus, emphasis)
