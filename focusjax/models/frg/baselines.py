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
    decodes_by_focus: ClassVar[bool] = False

    @property
    def traits(self) -> Traits:
        return super().traits if self.decodes_by_focus else super().traits._replace(focuses=0)

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.encoder = Bidirectional(LSTM, config.encoder_size, config.lstm_init)
        self.decoder = FocalDecoder(config)
        self.output = Dense(self.sizes.vocabulary, kernel_init=config.kernel_init)

    def encode(self, source: Int[Array, "batch source"]) -> Encoding:
        embedded = self.dropout(self.embed(self.sizes.known(source)))
        mask = source != PAD
        return Encoding(*self.encoder(embedded, mask), mask)

    def make_memory(self, source: Array, encoding: Encoding, focus: Array) -> tuple[Memory, Carry]:
        keys, first = self.decoder.start(encoding)
        memory = encoding.with_condition_axis(), keys[:, None], focus.reshape(-1, 1)
        return Memory.of(source, *memory), first

    def logits(self, features: Float[Array, "... features"]) -> Float[Array, "... vocab"]:
        layer = self.embed.logits if self.config.tied else self.output
        return self.sizes.without_controls(layer(self.output_dropout(features)))

    def read(self, memory: Memory, states: Array, inputs: Array, emphasis: Emphasis) -> Readout:
        scores = self.decoder.scores(memory.keys, states) + emphasis
        return self.decoder.read(memory.encoding, scores, states, inputs)

    def predict(
        self,
        memory: Memory,
        states: Float[Array, "batch condition query hidden"],
        inputs: Float[Array, "batch condition query embedding"],
        emphasis: Emphasis = 0.0,
    ) -> tuple[Readout, Float[Array, "batch condition query vocab"]]:
        """Turns the LSTM's states into logits. TDLM and TAS2S bring in the focus here."""
        readout = self.read(memory, states, inputs, emphasis)
        return readout, self.logits(readout.features)

    def loss(self, batch: Batch) -> Terms:
        batch = self.preprocess(batch)
        encoding = self.encode(batch.source)
        memory, first = self.make_memory(batch.source, encoding, batch.focus)
        inputs = self.embed_previous(batch)
        states, _ = self.decoder.lstm(inputs, batch.target != PAD, first)
        predicted = self.predict(memory, states[:, None], inputs[:, None])
        readout, logits = jax.tree.map(lambda x: x[:, 0], predicted)
        generated = log_softmax_at(logits, self.sizes.known(batch.target))
        return self.terms(batch, encoding, self.log_likelihoods(batch, readout, generated))

    def start(self, given: Given) -> Start:
        memory, first = self.make_memory(given.source, given.encoding, given.focus)
        return Start(memory, tuple(part[:, None] for part in first), jnp.zeros(given.keys.shape))

    def step(self, memory: Memory, state: Carry, tokens: Beams, emphasis: Emphasis) -> Step:
        inputs = self.embed(self.sizes.known(tokens))
        state = self.decoder.lstm.step(inputs, state)
        readout, logits = self.predict(memory, state[0], inputs, emphasis)
        return self.next_token_step(memory, readout, logits, state, emphasis)


class TDLMConfig(PointerConfig):
    name: str = "tdlm"


class TDLM(PGN):
    """One decoder, whose state is fused with the focus's embedding (Lau et al. 2017)."""

    config_class = TDLMConfig
    stacked = ("topics",)
    decodes_by_focus = True

    def setup(self) -> None:
        super().setup()
        size = self.config.decoder_size
        self.fusion = GRU(size, nn.initializers.zeros)
        if self.focal:
            shape = self.sizes.focuses, size
            self.topics = self.param("topics", nn.initializers.normal(1), shape)

    def predict(
        self, memory: Memory, states: Array, inputs: Array, emphasis: Emphasis = 0.0
    ) -> tuple[Readout, Array]:
        """Gates the states with a GRU cell, whose input is the topic."""
        if self.focal:  # Stage 1 has one topic, and would learn to shut the gate.
            (fused,) = self.fusion.step(self.topics[memory.of_focus][:, :, None], (states,))
            states = 2 * fused  # The gate starts half open, so stage 2 starts where stage 1 ended.
        return super().predict(memory, states, inputs, emphasis)


_INITIAL_BIAS = -2.0  # This makes stage 2 start close to stage 1.


class TAS2SConfig(PointerConfig):
    name: str = "tas2s"
    focus_words: PositiveInt = 100


def focus_words(train: Pairs, sizes: Sizes, number: int) -> Int[np.ndarray, "focus number"]:
    """Returns the words that add most to the KL of a focus's replies from all labelled ones."""
    found = occurrences(train.target, sizes)
    counts = np.array([found[train.focus == focus].sum(0) for focus in range(sizes.focuses)]) + 0.01
    by_focus = counts / counts.sum(1, keepdims=True)
    overall = counts.sum(0) / counts.sum()
    gains = (by_focus * np.log(by_focus / overall))[:, sizes.first_piece :]
    return sizes.first_piece + np.argsort(-gains, kind="stable")[:, :number]


class TAS2S(PGN):
    """One decoder, which attends to the focus's words and favours them (Xing et al. 2017)."""

    config: TAS2SConfig

    config_class = TAS2SConfig
    decodes_by_focus = True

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
        config = self.config
        self.word_attention = AdditiveAttention(config.attention_size, config.kernel_init)
        self.word_features = Dense(config.feature_size, nn.initializers.zeros, use_bias=False)
        self.favour = Dense(config.embedding_size, nn.initializers.zeros)
        if self.focal:
            first = self.sizes.first_piece + jnp.arange(self.word_count)
            self.words = count(self, "words", jnp.tile(first, (self.sizes.focuses, 1)))

    def predict(
        self, memory: Memory, states: Array, inputs: Array, emphasis: Emphasis = 0.0
    ) -> tuple[Readout, Array]:
        if not self.focal:
            return super().predict(memory, states, inputs, emphasis)
        readout = self.read(memory, states, inputs, emphasis)
        words = self.words[memory.of_focus].round().astype(int)
        embedded = self.embed(words)
        history = masked_mean(memory.encoding.states, memory.encoding.mask)[:, :, None]
        history = jnp.broadcast_to(history, (*states.shape[:-1], history.shape[-1]))
        queries = jnp.concatenate([states, history], axis=-1)
        topic = nn.softmax(self.word_attention(embedded, queries)) @ embedded
        logits = self.logits(readout.features + self.word_features(topic))

        # A focus word's weight has a second term: exp(logit) + exp(logit + favour).
        favour = self.favour(jnp.concatenate([states, inputs, topic], axis=-1)) @ embedded.mT
        favour = favour / self.config.embedding_size + _INITIAL_BIAS
        return readout, logits + nn.softplus(favour) @ jax.nn.one_hot(words, logits.shape[-1])
