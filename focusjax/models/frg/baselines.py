"""The pointer-generator of See et al. (2017): one Bi-LSTM and one decoder.

Without `copying` it is LSTM+ATT (Bahdanau et al. 2015). With `ranker` it is MPG (Ide and Kawahara
2021): predicting the focus is a second task for the encoder, and the decoder is not told of it.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from focusjax.layers import pointer
from focusjax.layers.kernels.output import log_softmax_at
from focusjax.layers.kernels.products import Dense
from focusjax.layers.rnn import LSTM, Bidirectional, Carry
from focusjax.models.base import Emphasis, Start, Step, Terms
from focusjax.models.frg.config import PointerConfig
from focusjax.models.frg.decoder import FocalDecoder, Reading
from focusjax.models.frg.encoder import Encoding
from focusjax.models.frg.pointer_generator import Memory, PointerGenerator
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD


class PGNConfig(PointerConfig):
    name: str = "pgn"
    ranker: bool = False


class PGN(PointerGenerator):
    config_class: ClassVar[type[PointerConfig]] = PGNConfig

    @property
    def has_focuses(self) -> bool:
        return False

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.encoder = Bidirectional(LSTM, config.encoder_size, config.lstm_init)
        self.decoder = FocalDecoder(config)
        self.output = Dense(self.sizes.vocabulary, kernel_init=config.kernel_init)

    def remember(self, source: Int[Array, "batch source"]) -> tuple[Memory, Carry]:
        embedded, mask = self.dropout(self.embed(self.sizes.known(source))), source != PAD
        encoding = Encoding(*self.encoder(embedded, mask), mask)
        keys, first = self.decoder.start(encoding)
        return Memory(source, pointer.first_positions(source), encoding, keys[:, None]), first

    def logits(self, features: Float[Array, "... features"]) -> Float[Array, "... vocab"]:
        layer = self.embed.logits if self.tied else self.output
        return self.sizes.without_controls(layer(self.output_dropout(features)))

    def read(self, memory: Memory, states: Array, inputs: Array, emphasis: Emphasis) -> Reading:
        encoding = jax.tree.map(lambda x: x[:, None], memory.encoding)
        scores = self.decoder.scores(memory.keys, states) + emphasis
        return self.decoder.read(encoding, scores, states, inputs)

    def write(
        self,
        memory: Memory,
        states: Float[Array, "batch condition query hidden"],
        inputs: Float[Array, "batch condition query embedding"],
        focus: Int[Array, "#batch condition"],
        emphasis: Emphasis = 0.0,
    ) -> tuple[Reading, Float[Array, "batch condition query vocab"]]:
        """From the LSTM's states to the logits. TDLM and TAS2S bring in the focus here."""
        reading = self.read(memory, states, inputs, emphasis)
        return reading, self.logits(reading.features)

    def loss(self, batch: Batch) -> Terms:
        batch = self.prepared(batch)
        memory, first = self.remember(batch.source)
        inputs = self.reply_inputs(batch)
        states, _ = self.decoder.lstm(inputs, batch.target != PAD, first)
        written = self.write(memory, states[:, None], inputs[:, None], batch.focus[:, None])
        reading, logits = jax.tree.map(lambda x: x[:, 0], written)
        generated = log_softmax_at(logits, self.sizes.known(batch.target))
        return self.terms(batch, memory.encoding, reading, generated)

    def start(
        self,
        source: Int[Array, "batch source"],
        keys: Key[Array, "batch condition"],
        emphasis: Emphasis = 0.0,
    ) -> Start:
        memory, first = self.remember(source)
        first = tuple(jnp.repeat(part[:, None], keys.shape[1], axis=1) for part in first)
        log_prior = self.rank(memory.encoding) if self.has_focuses else jnp.zeros(keys.shape)
        return Start(memory, first, log_prior)

    def step(
        self,
        memory: Memory,
        state: Carry,
        tokens: Int[Array, "batch condition beam"],
        emphasis: Emphasis = 0.0,
    ) -> Step:
        inputs, focus = self.embed(self.sizes.known(tokens)), jnp.arange(tokens.shape[1])[None]
        state = self.decoder.lstm.step(inputs, state)
        reading, logits = self.write(memory, state[0], inputs, focus, emphasis)
        return self.next_step(memory, reading, logits, state, emphasis)
