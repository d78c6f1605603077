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
    Sizes,
    Start,
    Step,
    Terms,
    Traits,
    previous_tokens,
)
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD

Layers = tuple[Float[Array, "... hidden"], ...]  # each decoder layer's state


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


class TextStates(NamedTuple):
    states: Float[Array, "batch length hidden"]
    mask: Bool[Array, "batch length"]
    mean: Float[Array, "batch hidden"]


class ReplyLoss(NamedTuple):
    """Sums over a reply's tokens."""

    smoothed: Float[Array, "..."]
    nll: Float[Array, "..."]


class GRUModel(Model):
    config: GRUConfig
    sizes: Sizes

    @property
    def traits(self) -> Traits:
        return Traits(tied=self.config.tied, sparse=not self.config.tied)

    def setup(self) -> None:
        config, vocabulary, size = self.config, self.sizes.vocabulary, self.config.hidden_size
        self.embed = Embedding(vocabulary, size, nn.initializers.glorot_uniform(), config.tied)
        self.dropout = Dropout(config.dropout)
        self.encoder = [Bidirectional(GRU, size) for _ in range(config.encoder_layers)]
        self.merge = [Dense(size) for _ in range(config.encoder_layers)]
        self.decoder = [GRU(size) for _ in range(config.decoder_layers)]
        self.output = Dense(size if config.tied else vocabulary)

    def encode(self, tokens: Int[Array, "batch length"]) -> TextStates:
        """Section 3.2: the Bi-GRU that posts and replies share. It skips a reply's end token."""
        mask = (tokens != PAD) & (tokens != END)
        states = embedded = self.dropout(self.embed(self.sizes.known(tokens)))
        for layer, merge in zip(self.encoder, self.merge, strict=True):
            states = self.dropout(merge(layer(states, mask)[0]))
        states = states + embedded
        return TextStates(states, mask, masked_mean(states, mask))

    def read_reply(
        self,
        target: Int[Array, "... target"],
        first: Float[Array, "... hidden"],
        guide: Float[Array, "... #target hidden"] | float = 0.0,
    ) -> Float[Array, "... target hidden"]:
        """s at each step of a known reply. `guide` is added to every input."""
        outputs = self.dropout(self.embed(previous_tokens(target))) + guide
        for layer in self.decoder:
            outputs = outputs + layer(outputs, target != PAD, (first,))[0]
        return outputs

    def read_token(
        self, tokens: Int[Array, "..."], layers: Layers, guide: Array | float = 0.0
    ) -> tuple[Float[Array, "... hidden"], Layers]:
        """One step of `read_reply`."""
        output, updated = self.embed(self.sizes.known(tokens)) + guide, []
        for layer, hidden in zip(self.decoder, layers, strict=True):
            updated.append(layer.step(output, (hidden,))[0])
            output = output + updated[-1]
        return output, tuple(updated)

    def logits(
        self, outputs: Float[Array, "... hidden"], context: Float[Array, "... hidden"]
    ) -> Float[Array, "... vocab"]:
        """Eq. 7, before its softmax."""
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
        return self._summed(exact, target)

    def sampled_reply_loss(
        self,
        outputs: Float[Array, "... target hidden"],
        context: Float[Array, "... target hidden"],
        target: Int[Array, "... target"],
        count: int,
    ) -> ReplyLoss:
        """An estimate of `reply_loss` from the batch's words and `count` others, for training."""
        features = self.dropout(jnp.concatenate([outputs, context], axis=-1))
        if self.config.tied:
            features = self.output(features) + context
            kernel, bias = self.embed.table.T, self.embed.bias
        else:
            kernel, bias = itemgetter("kernel", "bias")(self.output.variables["params"])
        inputs = self.sizes.speakable(), features, target, count, self.make_rng("dropout")
        return self._summed(sampled_softmax(kernel, bias, *inputs), target)

    def _summed(self, own: SoftmaxParts, target: Int[Array, "... target"]) -> ReplyLoss:
        steps, smoothing = target != PAD, self.config.label_smoothing
        nll = jnp.where(steps, own.normaliser - own.of_word, 0.0).sum(-1)
        uniform = jnp.where(steps, own.normaliser - own.mean_logit, 0.0).sum(-1)
        return ReplyLoss((1 - smoothing) * nll + smoothing * uniform, nll)


class S2SConfig(GRUConfig):
    name: str = "s2s"


class PostMemory(NamedTuple):
    states: Float[Array, "*batch #condition source hidden"]
    keys: Float[Array, "*batch #condition source attention"]
    mask: Bool[Array, "batch 1 1 source"]
    guide: Float[Array, "batch condition 1 hidden"]  # joins the decoder's first state and inputs


class S2S(GRUModel):
    """Bahdanau et al. (2015): that encoder and decoder, with attention and no latent."""

    config_class: ClassVar[type[GRUConfig]] = S2SConfig

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        return {"sequence": 1.0}

    def setup(self) -> None:
        super().setup()
        self.attention = AdditiveAttention(self.config.attention_size, use_bias=False)

    def remember(
        self, post: TextStates, guide: Float[Array, "batch condition hidden"] | None = None
    ) -> PostMemory:
        states = post.states[:, None]
        guide = jnp.zeros_like(post.mean[:, None]) if guide is None else guide
        keys = self.attention.keys(states)
        return PostMemory(states, keys, post.mask[:, None, None], guide[:, :, None])

    def branch(
        self, post: TextStates, keys: Key[Array, "batch condition"]
    ) -> tuple[PostMemory, Float[Array, "batch condition"]]:
        """The conditions of the search, with their log-probabilities."""
        return self.remember(post), jnp.zeros(keys.shape)

    def attend(
        self,
        memory: PostMemory,
        outputs: Float[Array, "*batch #condition query hidden"],
        emphasis: Emphasis,
    ) -> Float[Array, "batch condition query source"]:
        scores = self.attention.score(memory.keys, self.attention.queries(outputs))
        return masked_softmax(scores + emphasis, memory.mask)

    def decode(
        self, post: TextStates, memory: PostMemory, target: Int[Array, "batch target"]
    ) -> ReplyLoss:
        """Of [batch, condition]."""
        first = post.mean[:, None] + memory.guide[:, :, 0]
        target = jnp.repeat(self.sizes.known(target)[:, None], first.shape[1], axis=1)
        outputs = self.read_reply(target, first, memory.guide)
        context = self.attend(memory, outputs, 0.0) @ memory.states
        return self.reply_loss(self.logits(outputs, context), target)

    def loss(self, batch: Batch) -> Terms:
        post = self.encode(batch.source)
        smoothed, nll = self.decode(post, self.remember(post), batch.target)
        return Terms({}, {"sequence": smoothed[:, 0], "bound": nll[:, 0]})

    def start(self, given: Given) -> Start:
        post, keys = given.encoding, given.keys
        memory, log_prior = self.branch(post, keys)
        first = post.mean[:, None] + memory.guide[:, :, 0]
        first = jnp.broadcast_to(first, (*keys.shape, first.shape[-1]))
        return Start(memory, (first,) * len(self.decoder), log_prior)

    def step(self, memory: PostMemory, state: Layers, tokens: Beams, emphasis: Emphasis) -> Step:
        output, state = self.read_token(tokens, state, memory.guide)
        attention = self.attend(memory, output, emphasis)
        logits = self.logits(output, attention @ memory.states)
        return Step(NextToken.softmax(logits), state, attention)
