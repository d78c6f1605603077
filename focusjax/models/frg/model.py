"""FRG: "Focus-aware Response Generation in Inquiry Conversation" (Findings of ACL 2023).

The focal decoders are one set of weights with a leading axis of focuses. Training hands each
example the weights of its own focus; a search takes out those of one focus.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from focusjax.layers.attention import SelfAttention
from focusjax.layers.kernels.output import grouped_log_softmax_at, log_softmax_at
from focusjax.layers.kernels.packed import PackedLayer
from focusjax.layers.kernels.products import Dense, add_bias, matmul
from focusjax.models.base import (
    Beams,
    Emphasis,
    Given,
    Params,
    Sizes,
    Stage,
    Start,
    Step,
    Terms,
    Tree,
)
from focusjax.models.frg.config import FRGConfig
from focusjax.models.frg.decoder import FocalDecoder, Readout
from focusjax.models.frg.encoder import Encoding, MultiLevelEncoder
from focusjax.models.frg.pointer_generator import Memory, PointerGenerator
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD


class FRG(PointerGenerator):
    """The paper's model. A subclass replaces a part by naming another class for it."""

    config: FRGConfig

    config_class = FRGConfig
    speaker_attention_class: ClassVar[type[SelfAttention]] = SelfAttention  # Eq. 2
    block_attention_class: ClassVar[type[SelfAttention]] = SelfAttention  # Eq. 3
    encoder_class: ClassVar[type[MultiLevelEncoder]] = MultiLevelEncoder  # Eq. 1 to 4
    decoder_class: ClassVar[type[FocalDecoder]] = FocalDecoder  # Eq. 5 to 7
    stacked: ClassVar[tuple[str, ...]] = ("decoders", "outputs")

    @classmethod
    def stages_after_warm_up(
        cls, name: str, config: Any, sizes: Sizes, annealing_steps: int = 0
    ) -> list[Stage]:
        """Returns plain FRG's stage 1, and then a stage of this subclass, with labels or not."""
        warm_up, *labelled = FRG.stages(config, sizes)
        model = cls(config, sizes, focal=bool(labelled))
        scale = config.focal_learning_rate_scale
        second = Stage(name, model, model.focal, scale, annealing_steps)
        return [Stage(warm_up.name, warm_up.model), second]

    @property
    def decoder_count(self) -> int:
        return self.traits.focuses or 1

    def setup(self) -> None:
        super().setup()
        config = self.config
        attentions = self.speaker_attention_class, self.block_attention_class
        self.encoder = self.encoder_class(config, self.sizes, *attentions)
        decoder = self.decoder_class(config, parent=None)
        self.decoders = self._stack("decoders", self.decoder_count, decoder, *self.decoder_inputs())
        self.outputs: Params
        if not config.tied:
            count = self.decoder_count if config.output_layer == "focal" else 1
            layer = Dense(self.sizes.vocabulary, kernel_init=config.kernel_init, parent=None)
            self.outputs = self._stack("outputs", count, layer, jnp.zeros(config.feature_size))

    @nn.nowrap
    def decoder_inputs(self) -> tuple[Any, ...]:
        """Returns dummy inputs, whose shapes size a decoder's weights."""
        states = jnp.zeros((1, 2 * self.config.encoder_size))
        mask = jnp.ones(1, bool)
        encoding = Encoding(states, (states[0], states[0]), mask)
        return encoding, jnp.zeros((1, self.config.embedding_size)), mask

    @nn.nowrap
    def _stack(self, name: str, count: int, layer: nn.Module, *inputs: Any) -> Params:
        """Declares `count` sets of a layer's weights, along a leading axis."""

        def init() -> Params:
            keys = jax.random.split(self.make_rng("params"), count)
            return jax.vmap(lambda key: layer.init(key, *inputs)["params"])(keys)

        return self.variable("params", name, init).value

    @nn.nowrap
    def _decoder(self, method: str) -> Callable[..., Any]:
        """Returns a method of one decoder, as a function of that decoder's weights."""
        decoder = self.decoder_class(self.config, parent=None)
        return lambda weights, *inputs: decoder.apply({"params": weights}, *inputs, method=method)

    def encode(self, source: Int[Array, "batch source"]) -> Encoding:
        return self.encoder(source, self.embed(self.sizes.known(source)))

    def logits(
        self, features: Float[Array, "... features"], output: Params | None
    ) -> Float[Array, "... vocab"]:
        """Applies the second layer of Eq. 6: the weights `output`, or else the embeddings."""
        if output is None:
            return self.sizes.without_controls(self.embed.logits(features))
        logits = add_bias(matmul(features, output["kernel"]), output["bias"])
        return self.sizes.without_controls(logits)

    def generated(
        self, features: Float[Array, "batch target features"], batch: Batch
    ) -> Float[Array, "batch target"]:
        """Returns the log of Eq. 6 at each word of the reply, under the row's own focus."""
        words = self.sizes.known(batch.target)
        shared = None if self.config.tied else _shared_weights(self.outputs)
        if self.config.tied or shared:
            return log_softmax_at(self.logits(features, shared), words)
        focus = jnp.where(words == PAD, self.decoder_count, batch.focus[:, None])
        layers = self.outputs["kernel"], self.sizes.without_controls(self.outputs["bias"])
        rows = features.reshape(words.size, -1), focus.ravel(), words.ravel()
        return grouped_log_softmax_at(*layers, *rows).reshape(words.shape)

    def loss(self, batch: Batch) -> Terms:
        batch = self.preprocess(batch)
        return self.decoding_terms(batch, self.encode(batch.source))[0]

    def decoding_terms(
        self, batch: Batch, encoding: Encoding, *extra: Any
    ) -> tuple[Terms, Readout]:
        """Returns the loss terms of an encoded batch. A subclass's decoder also gets `extra`."""
        readout = self.teacher_force(batch, encoding, self.embed_previous(batch), *extra)
        generated = self.generated(self.output_dropout(readout.features), batch)
        return self.terms(batch, encoding, self.log_likelihoods(batch, readout, generated)), readout

    def teacher_force(
        self, batch: Batch, encoding: Encoding, inputs: Array, *extra: Any
    ) -> Readout:
        arguments = encoding, inputs, batch.target != PAD, *extra
        return _with_own_focus(batch.focus, self._decoder("__call__"), self.decoders, *arguments)

    def start(self, given: Given) -> Start:
        return Start(*self.init_decoder(given), jnp.zeros(given.keys.shape))

    def init_decoder(self, given: Given, *extra: Any) -> tuple[Memory, Tree]:
        """Returns a search's memory and first state. The focus's weights are gathered once."""
        stacks = self.decoders, None if self.config.tied else self.outputs
        decoder, output = jax.tree.map(lambda stacked: stacked[given.focus % len(stacked)], stacks)
        output = output or {"kernel": self.embed.table.T, "bias": self.embed.bias}
        layer = PackedLayer.of(output["kernel"], self.sizes.without_controls(output["bias"]))
        encoding = given.encoding.with_condition_axis()
        keys, state = self._decoder("start")(decoder, encoding, *extra)
        return Memory.of(given.source, encoding, keys, (decoder, layer)), state

    def step(self, memory: Memory, state: Tree, tokens: Beams, emphasis: Emphasis) -> Step:
        return self.decode_step(memory, state, self.embed(self.sizes.known(tokens)), emphasis)[0]

    def decode_step(
        self, memory: Memory, state: Tree, inputs: Array, emphasis: Emphasis
    ) -> tuple[Step, Readout]:
        decoder, output = memory.of_focus
        arguments = memory.encoding, memory.keys, inputs, state, emphasis
        readout, state = self._decoder("step")(decoder, *arguments)
        logits = output.logits(readout.features)
        return self.next_token_step(memory, readout, logits, state, emphasis), readout


def _shared_weights(weights: Params) -> Params | None:
    """Returns the weights without their leading axis, if all focuses share one set."""
    if len(jax.tree.leaves(weights)[0]) > 1:
        return None
    return jax.tree.map(lambda stacked: stacked[0], weights)


def _with_own_focus(
    focus: Int[Array, " batch"], layer: Callable[..., Any], weights: Params, *inputs: Any
) -> Any:
    """Runs each row with its own focus's weights, so that only those learn from it (Eq. 12)."""
    if shared := _shared_weights(weights):
        return layer(shared, *inputs)
    return jax.vmap(layer)(jax.tree.map(lambda stacked: stacked[focus], weights), *inputs)
