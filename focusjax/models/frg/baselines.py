"""The FRG paper's baselines, all built on the pointer-generator of See et al. (2017)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int, Key
from pydantic import PositiveInt

from focusjax.layers import pointer
from focusjax.layers.attention import AdditiveAttention
from focusjax.layers.kernels.output import log_softmax_at
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_mean
from focusjax.layers.rnn import GRU, LSTM, Bidirectional, Carry
from focusjax.models.base import Emphasis, Params, Sizes, Start, Step, Terms, occurrences
from focusjax.models.frg.config import PointerConfig
from focusjax.models.frg.decoder import FocalDecoder, Reading
from focusjax.models.frg.encoder import Encoding
from focusjax.models.frg.pointer_generator import Memory, PointerGenerator
from focusjax.tokens.batches import Batch, Pairs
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


class TDLMConfig(PointerConfig):
    name: str = "tdlm"


class TDLM(PGN):
    """Lau et al. (2017): one decoder, whose state is fused with the focus's embedding."""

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


_FIRST_FAVOUR = -2.0  # so that stage 2 starts close to stage 1


class TAS2SConfig(PointerConfig):
    name: str = "tas2s"
    focus_words: PositiveInt = 100


def focus_words(train: Pairs, sizes: Sizes, count: int) -> Int[np.ndarray, "focus count"]:
    """The words that add most to the divergence of a focus's replies from all labelled ones."""
    found = occurrences(train.target, sizes)
    counts = np.array([found[train.focus == focus].sum(0) for focus in range(sizes.focuses)]) + 0.01
    own, overall = counts / counts.sum(1, keepdims=True), counts.sum(0) / counts.sum()
    gains = (own * np.log(own / overall))[:, sizes.first_piece :]
    return sizes.first_piece + np.argsort(-gains, kind="stable")[:, :count]


class TAS2S(PGN):
    """Xing et al. (2017): one decoder, which attends to the focus's words and favours them."""

    config: TAS2SConfig

    config_class = TAS2SConfig

    @property
    def has_focuses(self) -> bool:
        return self.focal

    @property
    def reads_whole_table(self) -> bool:
        return True

    @property
    def word_count(self) -> int:
        return min(self.config.focus_words, self.sizes.vocabulary - self.sizes.first_piece)

    @nn.nowrap
    def counted(self, train: Pairs) -> Params:
        return {"words": focus_words(train, self.sizes, self.word_count)} if self.focal else {}

    def setup(self) -> None:
        super().setup()
        config, zeros = self.config, nn.initializers.zeros
        self.word_attention = AdditiveAttention(config.attention_size, config.kernel_init)
        self.word_features = Dense(config.feature_size, zeros, use_bias=False)
        self.favour = Dense(config.embedding_size, zeros)
        if self.focal:
            first = self.sizes.first_piece + jnp.arange(self.word_count)
            self.words = self.count("words", jnp.tile(first, (self.sizes.focuses, 1)))

    def write(
        self,
        memory: Memory,
        states: Array,
        inputs: Array,
        focus: Int[Array, "#batch condition"],
        emphasis: Emphasis = 0.0,
    ) -> tuple[Reading, Array]:
        if not self.focal:
            return super().write(memory, states, inputs, focus, emphasis)
        reading = self.read(memory, states, inputs, emphasis)
        words = self.words[focus].round().astype(int)
        embedded = self.embed(words)
        history = masked_mean(memory.encoding.states, memory.encoding.mask)[:, None, None]
        history = jnp.broadcast_to(history, (*states.shape[:-1], history.shape[-1]))
        queries = jnp.concatenate([states, history], axis=-1)
        topic = nn.softmax(self.word_attention(embedded, queries)) @ embedded
        logits = self.logits(reading.features + self.word_features(topic))

        # A focus word's weight has a second term: exp(logit) + exp(logit + favour).
        favour = self.favour(jnp.concatenate([states, inputs, topic], axis=-1)) @ embedded.mT
        favour = favour / self.config.embedding_size + _FIRST_FAVOUR
        return reading, logits + nn.softplus(favour) @ jax.nn.one_hot(words, logits.shape[-1])
