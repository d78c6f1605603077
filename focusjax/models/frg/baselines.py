"""The FRG paper's baselines, all built on the pointer-generator of See et al. (2017)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int
from pydantic import PositiveInt

from focusjax.layers.attention import AdditiveAttention
from focusjax.layers.kernels.output import log_softmax_at
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_mean
from focusjax.layers.rnn import GRU, LSTM, Bidirectional, Carry
from focusjax.models.base import (
    Beams,
    Emphasis,
    Given,
    Params,
    Sizes,
    Start,
    Step,
    Terms,
    Traits,
    count,
    occurrences,
)
from focusjax.models.frg.config import PointerConfig
from focusjax.models.frg.decoder import FocalDecoder, Readout
from focusjax.models.frg.encoder import Encoding
from focusjax.models.frg.pointer_generator import Memory, PointerGenerator
from focusjax.tokens.batches import Batch, Pairs
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import PAD


class PGNConfig(PointerConfig):
    name: str = "pgn"
    ranker: bool = False


class PGN(PointerGenerator):
    """One Bi-LSTM and one decoder. Without `copying` it is LSTM+ATT (Bahdanau et al. 2015).

    With `ranker` it is MPG (Ide and Kawahara 2021): predicting the focus is a second task for the
    encoder, and the decoder is not told of it.
    """

    config_class: ClassVar[type[PointerConfig]] = PGNConfig
    is_told_the_focus: ClassVar[bool] = False

    @property
    def traits(self) -> Traits:
        return super().traits if self.is_told_the_focus else super().traits._replace(focuses=0)

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.encoder = Bidirectional(LSTM, config.encoder_size, config.lstm_init)
        self.decoder = FocalDecoder(config)
        self.output = Dense(self.sizes.vocabulary, kernel_init=config.kernel_init)

    def encode(self, source: Int[Array, "batch source"]) -> Encoding:
        embedded, mask = self.dropout(self.embed(self.sizes.known(source))), source != PAD
        return Encoding(*self.encoder(embedded, mask), mask)

    def remember(self, source: Array, encoding: Encoding, focus: Array) -> tuple[Memory, Carry]:
        keys, first = self.decoder.start(encoding)
        return Memory.of(
            source, encoding.for_conditions(), keys[:, None], focus.reshape(-1, 1)
        ), first

    def logits(self, features: Float[Array, "... features"]) -> Float[Array, "... vocab"]:
        layer = self.embed.logits if self.config.tied else self.output
        return self.sizes.without_controls(layer(self.output_dropout(features)))

    def read(self, memory: Memory, states: Array, inputs: Array, emphasis: Emphasis) -> Readout:
        scores = self.decoder.scores(memory.keys, states) + emphasis
        return self.decoder.read(memory.encoding, scores, states, inputs)

    def write(
        self,
        memory: Memory,
        states: Float[Array, "batch condition query hidden"],
        inputs: Float[Array, "batch condition query embedding"],
        emphasis: Emphasis = 0.0,
    ) -> tuple[Readout, Float[Array, "batch condition query vocab"]]:
        """From the LSTM's states to the logits. TDLM and TAS2S bring in the focus here."""
        reading = self.read(memory, states, inputs, emphasis)
        return reading, self.logits(reading.features)

    def loss(self, batch: Batch) -> Terms:
        batch = self.prepared(batch)
        encoding = self.encode(batch.source)
        memory, first = self.remember(batch.source, encoding, batch.focus)
        inputs = self.reply_inputs(batch)
        states, _ = self.decoder.lstm(inputs, batch.target != PAD, first)
        written = self.write(memory, states[:, None], inputs[:, None])
        reading, logits = jax.tree.map(lambda x: x[:, 0], written)
        generated = log_softmax_at(logits, self.sizes.known(batch.target))
        return self.terms(batch, encoding, self.log_likelihoods(batch, reading, generated))

    def start(self, given: Given) -> Start:
        memory, first = self.remember(given.source, given.encoding, given.focus)
        return Start(memory, tuple(part[:, None] for part in first), jnp.zeros(given.keys.shape))

    def step(self, memory: Memory, state: Carry, tokens: Beams, emphasis: Emphasis) -> Step:
        inputs = self.embed(self.sizes.known(tokens))
        state = self.decoder.lstm.step(inputs, state)
        reading, logits = self.write(memory, state[0], inputs, emphasis)
        return self.next_step(memory, reading, logits, state, emphasis)


class TDLMConfig(PointerConfig):
    name: str = "tdlm"


class TDLM(PGN):
    """Lau et al. (2017): one decoder, whose state is fused with the focus's embedding."""

    config_class = TDLMConfig
    stacked = ("topics",)
    is_told_the_focus = True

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
        emphasis: Emphasis = 0.0,
    ) -> tuple[Readout, Array]:
        """Their gate is a GRU's cell, with the topic as its input."""
        if self.focal:  # stage 1 has one topic, and would learn to shut the gate
            (fused,) = self.fusion.step(self.topics[memory.own][:, :, None], (states,))
            states = 2 * fused  # the gate starts half open, so stage 2 starts where stage 1 ended
        return super().write(memory, states, inputs, emphasis)


_FIRST_FAVOUR = -2.0  # so that stage 2 starts close to stage 1


class TAS2SConfig(PointerConfig):
    name: str = "tas2s"
    focus_words: PositiveInt = 100


def focus_words(train: Pairs, sizes: Sizes, most: int) -> Int[np.ndarray, "focus most"]:
    """The words that add most to the divergence of a focus's replies from all labelled ones."""
    found = occurrences(train.target, sizes)
    counts = np.array([found[train.focus == focus].sum(0) for focus in range(sizes.focuses)]) + 0.01
    own, overall = counts / counts.sum(1, keepdims=True), counts.sum(0) / counts.sum()
    gains = (own * np.log(own / overall))[:, sizes.first_piece :]
    return sizes.first_piece + np.argsort(-gains, kind="stable")[:, :most]


class TAS2S(PGN):
    """Xing et al. (2017): one decoder, which attends to the focus's words and favours them."""

    config: TAS2SConfig

    config_class = TAS2SConfig
    is_told_the_focus = True

    @property
    def traits(self) -> Traits:
        return super().traits._replace(sparse=False)

    @property
    def word_count(self) -> int:
        return min(self.config.focus_words, self.sizes.vocabulary - self.sizes.first_piece)

    @nn.nowrap
    def counted(self, train: Pairs, codec: Codec) -> Params:
        return {"words": focus_words(train, self.sizes, self.word_count)} if self.focal else {}

    def setup(self) -> None:
        super().setup()
        config, zeros = self.config, nn.initializers.zeros
        self.word_attention = AdditiveAttention(config.attention_size, config.kernel_init)
        self.word_features = Dense(config.feature_size, zeros, use_bias=False)
        self.favour = Dense(config.embedding_size, zeros)
        if self.focal:
            first = self.sizes.first_piece + jnp.arange(self.word_count)
            self.words = count(self, "words", jnp.tile(first, (self.sizes.focuses, 1)))

    def write(
        self,
        memory: Memory,
        states: Array,
        inputs: Array,
        emphasis: Emphasis = 0.0,
    ) -> tuple[Readout, Array]:
        if not self.focal:
            return super().write(memory, states, inputs, emphasis)
        reading = self.read(memory, states, inputs, emphasis)
        words = self.words[memory.own].round().astype(int)
        embedded = self.embed(words)
        history = masked_mean(memory.encoding.states, memory.encoding.mask)[:, :, None]
        history = jnp.broadcast_to(history, (*states.shape[:-1], history.shape[-1]))
        queries = jnp.concatenate([states, history], axis=-1)
        topic = nn.softmax(self.word_attention(embedded, queries)) @ embedded
        logits = self.logits(reading.features + self.word_features(topic))

        # A focus word's weight has a second term: exp(logit) + exp(logit + favour).
        favour = self.favour(jnp.concatenate([states, inputs, topic], axis=-1)) @ embedded.mT
        favour = favour / self.config.embedding_size + _FIRST_FAVOUR
        return reading, logits + nn.softplus(favour) @ jax.nn.one_hot(words, logits.shape[-1])
