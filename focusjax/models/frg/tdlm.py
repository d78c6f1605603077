"""TDLM (Lau et al. 2017): one decoder, whose state is fused with the focus's embedding."""

from flax import linen as nn
from jaxtyping import Array, Int

from focusjax.layers.rnn import GRU
from focusjax.models.base import Emphasis
from focusjax.models.frg.baselines import PGN
from focusjax.models.frg.config import PointerConfig
from focusjax.models.frg.decoder import Reading
from focusjax.models.frg.pointer_generator import Memory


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
        self.fusion = GRU(size, nn.initializers.zeros)
        if self.focal:
            self.topics = self.param(
                "topics", nn.initializers.normal(1), (self.sizes.focuses, size)
            )

    def write(
        self,
        memory: Memory,
        states: Array,
        inputs: Array,
        focus: Int[Array, "#batch condition"],
        emphasis: Emphasis = 0.0,
    ) -> tuple[Reading, Array]:
        """Their gate is a GRU's cell, with the topic as its input."""
        if self.focal:  # stage 1 has one topic, and would learn to shut the gate
            (fused,) = self.fusion.step(self.topics[focus][:, :, None], (states,))
            states = 2 * fused  # the gate starts half open, so stage 2 starts where stage 1 ended
        return super().write(memory, states, inputs, focus, emphasis)
