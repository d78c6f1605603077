"""FRG: "Focus-aware Response Generation in Inquiry Conversation" (Findings of ACL 2023).

The focal decoders are one set of weights with a leading axis of focuses. Training hands each
example the weights of its own focus; the search runs every focus on every example.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int, Key

from focusjax.data.batches import Batch
from focusjax.data.vocabulary import PAD
from focusjax.layers import calibration, pointer
from focusjax.layers.dropout import Dropout, drawn
from focusjax.layers.embedding import Embedding
from focusjax.layers.masking import LOG_ZERO, masked_mean, masked_softmax, pick
from focusjax.layers.next_token import NextToken
from focusjax.layers.output import grouped_log_softmax_at, log_softmax_at
from focusjax.layers.products import Dense, add_bias, product
from focusjax.models.base import (
    Emphasis,
    Model,
    Params,
    Sizes,
    Stage,
    Start,
    Step,
    Terms,
    Tree,
    previous_tokens,
)
from focusjax.models.frg_config import FRGConfig
from focusjax.models.frg_decoder import FocalDecoder, Reading
from focusjax.models.frg_encoder import Encoding, MultiLevelEncoder


class Memory(NamedTuple):
    source: Int[Array, "batch source"]
    first: Int[Array, "batch source"]  # where each token first occurs
    encoding: Encoding
    keys: Float[Array, "batch focus source attention"]


class FRG(Model):
    config: FRGConfig
    sizes: Sizes
    focal: bool  # stage 2: a decoder for each focus, and the ranker

    config_class = FRGConfig
    decoder_class: ClassVar[type[FocalDecoder]] = FocalDecoder
    stacked: ClassVar[tuple[str, ...]] = ("decoders", "outputs")  # their first axis is the focus

    @classmethod
    def stages(cls, config: FRGConfig, sizes: Sizes) -> list[Stage]:
        """Section 4.4. Stage 1's decoder is broadcast to every focus when stage 2 takes it over."""
        shared, focal = cls(config, sizes, focal=False), cls(config, sizes, focal=True)
        if not config.ranker:
            return [Stage("warm-up", shared)]
        if not sizes.focuses:
            notice = "no focus labels: training stage 1 alone, with one decoder and no ranker"
            return [Stage("warm-up", shared, notice=notice)]
        scale = config.focal_learning_rate_scale
        return [
            Stage("warm-up", shared),
            Stage("focal", focal, labelled_only=True, learning_rate_scale=scale),
        ]

    @property
    def has_focuses(self) -> bool:
        return self.focal

    @property
    def tied(self) -> bool:
        return self.config.output_layer == "tied"

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return self.decoder_count

    @nn.nowrap
    def mix_focuses(self, params: Params, shares: Float[np.ndarray, "new old"]) -> Params:
        stacks = {name: params[name] for name in self.stacked if name in params}
        mixed = jax.tree.map(lambda x: np.tensordot(shares, x, 1) if len(x) > 1 else x, stacks)
        return params | mixed | {"ranker": jax.tree.map(lambda x: x @ shares.T, params["ranker"])}

    def setup(self) -> None:
        config, vocabulary = self.config, self.sizes.vocabulary
        self.embed = Embedding(vocabulary, config.embedding_size, config.kernel_init, self.tied)
        self.encoder = MultiLevelEncoder(config, self.sizes)
        self.dropout = Dropout(config.dropout)
        self.output_dropout = Dropout(config.output_dropout)
        self.ranker = Dense(self.decoder_count, kernel_init=config.kernel_init)
        decoder = self.decoder_class(config, parent=None)
        self.decoders = self._stack("decoders", self.decoder_count, decoder, *self.decoder_inputs())
        if not self.tied:
            count = self.decoder_count if config.output_layer == "focal" else 1
            layer = Dense(vocabulary, kernel_init=config.kernel_init, parent=None)
            self.outputs = self._stack("outputs", count, layer, jnp.zeros(config.feature_size))

    @nn.nowrap
    def decoder_inputs(self) -> tuple[Any, ...]:
        """Only their shapes matter: they size the weights."""
        states, mask = jnp.zeros((1, 2 * self.config.encoder_size)), jnp.ones(1, bool)
        encoding = Encoding(states, (states[0], states[0]), mask)
        return encoding, jnp.zeros((1, self.config.embedding_size)), mask

    @nn.nowrap
    def _stack(self, name: str, count: int, layer: nn.Module, *inputs: Any) -> Params:
        """`count` sets of a layer's weights, along a leading axis."""

        def initialise() -> Params:
            keys = jax.random.split(self.make_rng("params"), count)
            return jax.vmap(lambda key: layer.init(key, *inputs)["params"])(keys)

        return self.variable("params", name, initialise).value

    @nn.nowrap
    def _decoder(self, method: str) -> Callable[..., Any]:
        """A method of one decoder, as a function of that decoder's weights."""
        decoder = self.decoder_class(self.config, parent=None)
        return lambda weights, *inputs: decoder.apply({"params": weights}, *inputs, method=method)

    def encode(self, source: Int[Array, "batch source"]) -> Encoding:
        return self.encoder(source, self.embed(self.sizes.known(source)))

    def rank(self, encoding: Encoding) -> Float[Array, "batch focus"]:
        """Section 4.3: the log of the ranking scores rs."""
        if not self.focal:
            return jnp.zeros((len(encoding.mask), 1))
        return nn.log_softmax(self.ranker(masked_mean(encoding.states, encoding.mask)))

    def logits(
        self, features: Float[Array, "batch ... features"]
    ) -> Float[Array, "batch ... vocab"]:
        """Eq. 6's second layer. If each focus has its own, the second axis is the focus."""
        if self.tied:
            logits = self.embed.logits(features)
        elif shared := _only_set(self.outputs):
            logits = _linear(shared, features)
        else:
            logits = jax.vmap(_linear, in_axes=(0, 1), out_axes=1)(self.outputs, features)
        return self.sizes.without_controls(logits)

    def generated(
        self, features: Float[Array, "batch target features"], batch: Batch
    ) -> Float[Array, "batch target"]:
        """The log of Eq. 6 at each word of the reply, under the row's own focus."""
        words = self.sizes.known(batch.target)
        if self.tied or _only_set(self.outputs):
            values = log_softmax_at(self.logits(features), words)
        else:
            focus = jnp.where(words == PAD, self.decoder_count, batch.focus[:, None])
            layers = self.outputs["kernel"], self.sizes.without_controls(self.outputs["bias"])
            rows = features.reshape(words.size, -1), focus.ravel(), words.ravel()
            values = grouped_log_softmax_at(*layers, *rows).reshape(words.shape)
        return jnp.where(words == batch.target, values, LOG_ZERO)

    def mixture(self, reading: Reading, source: Int[Array, "... source"]) -> pointer.Mixture:
        """Control tokens are not copied."""
        return pointer.mixture(reading.gate_logit, reading.scores, source >= self.sizes.first_piece)

    def loss(self, batch: Batch) -> Terms:
        batch = self.prepared(batch)
        return self.decoding_terms(batch, self.encode(batch.source))[0]

    def prepared(self, batch: Batch) -> Batch:
        if self.config.hide_words and self.has_rng("dropout"):
            batch = hide_words(batch, self.config.hide_words, self.sizes, self.make_rng("dropout"))
        return batch._replace(focus=jnp.clip(batch.focus, 0, self.decoder_count - 1))

    def decoding_terms(self, batch: Batch, encoding: Encoding, *more: Any) -> tuple[Terms, Reading]:
        """`more` goes on to the decoder."""
        focus, mask = batch.focus, batch.target != PAD
        inputs = self.dropout(self.embed(self.sizes.known(previous_tokens(batch.target))))
        decode, given = self._decoder("__call__"), (encoding, inputs, mask, *more)
        reading = _with_own_focus(focus, decode, self.decoders, *given)  # Eq. 12
        generated = self.generated(self.output_dropout(reading.features), batch)
        mixture = self.mixture(reading, batch.source)
        log_likelihoods = pointer.target_log_probability(mixture, generated, *batch[:2])
        surprise = -jnp.where(mask, log_likelihoods, 0.0).sum(-1)  # Eq. 9
        generation = surprise / jnp.maximum(mask.sum(-1), 1)  # Eq. 10
        if not self.focal:
            return Terms({"generation": generation}, {"bound": surprise}), reading
        log_scores = self.rank(encoding)
        rank = -pick(log_scores, focus)  # Eq. 11
        correct = (log_scores.argmax(-1) == focus).astype(float)
        ranking = {
            "rank": rank,
            "focus_accuracy": correct,
        }
        ranking["rank_by_temperature"] = calibration.losses(log_scores, focus)
        return Terms({"generation": generation} | ranking, {"bound": surprise + rank}), reading

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        """Eq. 13."""
        if not self.focal:
            return {"generation": 1.0}
        return {"generation": 1.0, "rank": self.config.rank_weight * self.sizes.focuses}

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        figures = {name: float(mean) for name, mean in means.items() if not np.ndim(mean)}
        if self.focal:
            figures["temperature"] = calibration.best_temperature(means["rank_by_temperature"])
        return figures

    def start(
        self,
        source: Int[Array, "batch source"],
        keys: Key[Array, "batch condition"],
        emphasis: Emphasis = 0.0,
    ) -> Start:
        encoding = self.encode(source)
        start_all = jax.vmap(self._decoder("start"), in_axes=(0, None), out_axes=1)
        attention_keys, carry = start_all(self.decoders, encoding)
        memory = Memory(source, pointer.first_positions(source), encoding, attention_keys)
        return Start(memory, carry, self.rank(encoding))

    def step(
        self,
        memory: Memory,
        state: Tree,
        tokens: Int[Array, "batch focus beam"],
        emphasis: Emphasis = 0.0,
    ) -> Step:
        inputs = self.embed(self.sizes.known(tokens)), state, emphasis
        axes = 0, None, 1, 1, 1, 1 if jnp.ndim(emphasis) else None
        step_all = jax.vmap(self._decoder("step"), in_axes=axes, out_axes=1)
        reading, state = step_all(self.decoders, memory.encoding, memory.keys, *inputs)
        return self.next_step(memory, reading, self.logits(reading.features), state, emphasis)

    def next_step(
        self,
        memory: Memory,
        reading: Reading,
        logits: Float[Array, "batch condition beam vocab"],
        state: Tree,
        emphasis: Emphasis,
    ) -> Step:
        if isinstance(emphasis, Array):
            copyable = memory.source[:, None] >= self.sizes.first_piece
            gate = pointer.emphasised_gate(reading.gate_logit, reading.scores, emphasis, copyable)
            reading = reading._replace(gate_logit=gate)
        mixture, vocabulary = (
            self.mixture(reading, memory.source[:, None]),
            NextToken.softmax(logits),
        )
        next_token = pointer.next_token(mixture, vocabulary, memory.source, memory.first)
        attention = masked_softmax(reading.scores, memory.encoding.mask[:, None, None])
        return Step(next_token, state, attention)


def _linear(weights: Params, features: Float[Array, "... input"]) -> Float[Array, "... output"]:
    return add_bias(product(features, weights["kernel"]), weights["bias"])


def _only_set(weights: Params) -> Params | None:
    """The weights without their leading axis, if all focuses share one set."""
    if len(jax.tree.leaves(weights)[0]) > 1:
        return None
    return jax.tree.map(lambda stacked: stacked[0], weights)


def _with_own_focus(
    focus: Int[Array, " batch"], layer: Callable[..., Any], weights: Params, *inputs: Any
) -> Any:
    """Run each row with its own focus's weights and no others, whatever the mix of the batch."""
    if shared := _only_set(weights):
        return layer(shared, *inputs)
    return jax.vmap(layer)(jax.tree.map(lambda stacked: stacked[focus], weights), *inputs)


def hide_words(batch: Batch, rate: float, sizes: Sizes, key: Key[Array, ""]) -> Batch:
    """Make some of each source's words unknown, in its reply too, so that they must be copied.

    Not in the paper. Subword training text has few unknown words to learn copying from.
    """
    source, target = batch.source, batch.target
    shift = sizes.vocabulary + source.shape[1]  # past every id in use
    rows = jnp.arange(len(source))[:, None]
    in_source = drawn(key, rows * shift + source, rate) & (source >= sizes.first_piece)
    in_target = ((target[:, :, None] == source[:, None]) & in_source[:, None]).any(-1)
    return batch._replace(source=source + shift * in_source, target=target + shift * in_target)
