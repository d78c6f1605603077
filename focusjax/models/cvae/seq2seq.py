"""The Bi-GRU encoder and the GRU decoder that the CVAE shares with its paper's baselines.

"Eq." numbers are that paper's.
"""

from operator import itemgetter
from typing import Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key
from pydantic import PositiveInt

from focusjax.core.config import ModelConfig, Rate
from focusjax.layers.attention import AdditiveAttention
from focusjax.layers.dropout import Dropout
from focusjax.layers.embedding import Embedding
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.kernels.products import Dense
from focusjax.layers.kernels.sampled import SoftmaxParts, sampled_softmax
from focusjax.layers.masking import masked_mean, masked_softmax, pick
from focusjax.layers.rnn import GRU, Bidirectional
from focusjax.models.base import (
    Beams,
    Emphasis,
    Given,
    Model,
    Start,
    Step,
    Terms,
    Traits,
    previous_tokens,
)
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD

LayerStates = tuple[Float[Array, "... hidden"], ...]  # There is one for each decoder layer.


class GRUConfig(ModelConfig):
    hidden_size: PositiveInt = 720
    attention_size: PositiveInt = 720
    encoder_layers: PositiveInt = 2
    decoder_layers: PositiveInt = 2
    output_layer: Literal["separate", "tied"] = "separate"
    dropout: Rate = 0.2
    label_smoothing: Rate = 0.1

    @property
    def tied(self) -> bool:
        return self.output_layer == "tied"


class EncodedText(NamedTuple):
    states: Float[Array, "batch length hidden"]
    mask: Bool[Array, "batch length"]
    mean: Float[Array, "batch hidden"]


class ReplyLoss(NamedTuple):
    """The cross-entropy with and without label smoothing, summed over a reply's tokens."""

    smoothed: Float[Array, "..."]
    nll: Float[Array, "..."]


class GRUModel(Model):
    config: GRUConfig

    @property
    def traits(self) -> Traits:
        return Traits(tied=self.config.tied, sparse=not self.config.tied)

    def setup(self) -> None:
        config = self.config
        vocabulary, size = self.sizes.vocabulary, config.hidden_size
        self.embed = Embedding(vocabulary, size, nn.initializers.glorot_uniform(), config.tied)
        self.dropout = Dropout(config.dropout)
        self.encoder = [Bidirectional(GRU, size) for _ in range(config.encoder_layers)]
        self.merge = [Dense(size) for _ in range(config.encoder_layers)]
        self.decoder = [GRU(size) for _ in range(config.decoder_layers)]
        self.output = Dense(size if config.tied else vocabulary)

    def encode(self, tokens: Int[Array, "batch length"]) -> EncodedText:
        """Runs the Bi-GRU that posts and replies share (section 3.2). It skips the end token."""
        mask = (tokens != PAD) & (tokens != END)
        states = embedded = self.dropout(self.embed(self.sizes.known(tokens)))
        for layer, merge in zip(self.encoder, self.merge, strict=True):
            states = self.dropout(merge(layer(states, mask)[0]))
        states = states + embedded
        return EncodedText(states, mask, masked_mean(states, mask))

    def teacher_force(
        self,
        target: Int[Array, "... target"],
        first: Float[Array, "... hidden"],
        conditioning: Float[Array, "... #target hidden"] | float = 0.0,
    ) -> Float[Array, "... target hidden"]:
        """Returns s at each step of a known reply. `conditioning` is added to every input."""
        outputs = self.dropout(self.embed(previous_tokens(target))) + conditioning
        for layer in self.decoder:
            outputs = outputs + layer(outputs, target != PAD, (first,))[0]
        return outputs

    def decode_step(
        self, tokens: Int[Array, "..."], layers: LayerStates, conditioning: Array | float = 0.0
    ) -> tuple[Float[Array, "... hidden"], LayerStates]:
        """Takes one step of what `teacher_force` does for a whole reply."""
        output = self.embed(self.sizes.known(tokens)) + conditioning
        updated = []
        for layer, hidden in zip(self.decoder, layers, strict=True):
            updated.append(layer.step(output, (hidden,))[0])
            output = output + updated[-1]
        return output, tuple(updated)

    def logits(
        self, outputs: Float[Array, "... hidden"], context: Float[Array, "... hidden"]
    ) -> Float[Array, "... vocab"]:
        """Returns Eq. 7 before its softmax: W [s; context] + b."""
        logits = self.output(self.dropout(jnp.concatenate([outputs, context], axis=-1)))
        if self.config.tied:
            # h holds the embeddings, so from the first update a word gains by being attended to.
            logits = self.embed.logits(logits + context)
        return self.sizes.without_controls(logits)

    def reply_loss(
        self, logits: Float[Array, "... target vocab"], target: Int[Array, "... target"]
    ) -> ReplyLoss:
        mean_logit = logits.mean(-1, where=self.sizes.speakable())
        exact = SoftmaxParts(pick(logits, target), nn.logsumexp(logits, axis=-1), mean_logit)
        return self._cross_entropy(exact, target)

    def sampled_reply_loss(
        self,
        outputs: Float[Array, "... target hidden"],
        context: Float[Array, "... target hidden"],
        target: Int[Array, "... target"],
        count: int,
    ) -> ReplyLoss:
        """Estimates `reply_loss` from the batch's words and `count` others, for training."""
        features = self.dropout(jnp.concatenate([outputs, context], axis=-1))
        if self.config.tied:
            features = self.output(features) + context
            kernel, bias = self.embed.table.T, self.embed.bias
        else:
            kernel, bias = itemgetter("kernel", "bias")(self.output.variables["params"])
        inputs = self.sizes.speakable(), features, target, count, self.make_rng("dropout")
        return self._cross_entropy(sampled_softmax(kernel, bias, *inputs), target)

    def _cross_entropy(self, parts: SoftmaxParts, target: Int[Array, "... target"]) -> ReplyLoss:
        steps = target != PAD
        smoothing = self.config.label_smoothing
        nll = jnp.where(steps, parts.log_normaliser - parts.target_logit, 0.0).sum(-1)
        uniform = jnp.where(steps, parts.log_normaliser - parts.mean_logit, 0.0).sum(-1)
        return ReplyLoss((1 - smoothing) * nll + smoothing * uniform, nll)


class S2SConfig(GRUConfig):
    name: str = "s2s"


class PostMemory(NamedTuple):
    """What each step reads. `conditioning` is added to the decoder's first state and inputs."""

    states: Float[Array, "*batch #condition source hidden"]
    keys: Float[Array, "*batch #condition source attention"]
    mask: Bool[Array, "batch 1 1 source"]
    conditioning: Float[Array, "batch condition 1 hidden"]


class S2S(GRUModel):
    """The encoder and decoder with attention, and no latent (Bahdanau et al. 2015)."""

    config_class: ClassVar[type[GRUConfig]] = S2SConfig

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        return {"sequence": 1.0}

    def setup(self) -> None:
        super().setup()
        self.attention = AdditiveAttention(self.config.attention_size, use_bias=False)

    def make_memory(
        self, post: EncodedText, conditioning: Float[Array, "batch condition hidden"] | None = None
    ) -> PostMemory:
        states = post.states[:, None]
        conditioning = jnp.zeros_like(post.mean[:, None]) if conditioning is None else conditioning
        keys = self.attention.keys(states)
        return PostMemory(states, keys, post.mask[:, None, None], conditioning[:, :, None])

    def make_conditions(
        self, post: EncodedText, keys: Key[Array, "batch condition"]
    ) -> tuple[PostMemory, Float[Array, "batch condition"]]:
        """Returns the memory of each condition of the search, and its log-probability."""
        return self.make_memory(post), jnp.zeros(keys.shape)

    def attend(
        self,
        memory: PostMemory,
        outputs: Float[Array, "*batch #condition query hidden"],
        emphasis: Emphasis,
    ) -> Float[Array, "batch condition query source"]:
        scores = self.attention.score(memory.keys, self.attention.queries(outputs))
        return masked_softmax(scores + emphasis, memory.mask)

    def decode(
        self, post: EncodedText, memory: PostMemory, target: Int[Array, "batch target"]
    ) -> ReplyLoss:
        """Returns the loss of each reply under each condition, as [batch, condition]."""
        first = post.mean[:, None] + memory.conditioning[:, :, 0]
        target = jnp.repeat(self.sizes.known(target)[:, None], first.shape[1], axis=1)
        outputs = self.teacher_force(target, first, memory.conditioning)
        context = self.attend(memory, outputs, 0.0) @ memory.states
        return self.reply_loss(self.logits(outputs, context), target)

    def loss(self, batch: Batch) -> Terms:
        post = self.encode(batch.source)
        smoothed, nll = self.decode(post, self.make_memory(post), batch.target)
        return Terms({}, {"sequence": smoothed[:, 0], "bound": nll[:, 0]})

    def start(self, given: Given) -> Start:
        memory, log_prior = self.make_conditions(given.encoding, given.keys)
        first = given.encoding.mean[:, None] + memory.conditioning[:, :, 0]
        first = jnp.broadcast_to(first, (*given.keys.shape, first.shape[-1]))
        return Start(memory, (first,) * len(self.decoder), log_prior)

    def step(
        self, memory: PostMemory, state: LayerStates, tokens: Beams, emphasis: Emphasis
    ) -> Step:
        output, state = self.decode_step(tokens, state, memory.conditioning)
        attention = self.attend(memory, output, emphasis)
        logits = self.logits(output, attention @ memory.states)
        return Step(NextToken.softmax(logits), state, attention)
