"""The CVAE of "Focus-Constrained Attention Mechanism for CVAE-based Response Generation".

Findings of EMNLP 2020. A latent sample becomes a focus over the post's words, and the focus
steers the decoder's attention.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key
from pydantic import NonNegativeFloat, PositiveInt

from focusjax.config import ModelConfig, Rate
from focusjax.data.batches import Batch
from focusjax.data.vocabulary import END, PAD
from focusjax.layers import latent
from focusjax.layers.attention import (
    AdditiveAttention,
    CoverageAttention,
    FocusedSource,
    focus_constraint,
)
from focusjax.layers.dropout import Dropout
from focusjax.layers.embedding import Embedding
from focusjax.layers.masking import masked_mean, masked_softmax, pick
from focusjax.layers.next_token import NextToken
from focusjax.layers.products import Dense
from focusjax.layers.rnn import GRU, Bidirectional
from focusjax.models.base import (
    Emphasis,
    Model,
    Sizes,
    Stage,
    Start,
    Step,
    Terms,
    pair_keys,
    previous_tokens,
)


class FocusCVAEConfig(ModelConfig):
    """The defaults are the paper's, with the constants of its authors' code."""

    name: str = "focus_cvae"
    variant: Literal["foc", "foc_coverage", "foc_constrain"] = "foc_constrain"
    hidden_size: PositiveInt = 720
    latent_size: PositiveInt = 720
    attention_size: PositiveInt = 720
    encoder_layers: PositiveInt = 2
    decoder_layers: PositiveInt = 2
    coverage: Literal["pooled", "positional"] = "pooled"
    latent_to_decoder: bool = False
    output_layer: Literal["separate", "tied"] = "separate"
    dropout: Rate = 0.2
    label_smoothing: Rate = 0.1

    sequence_weight: NonNegativeFloat = 0.8
    focus_weight: NonNegativeFloat = 0.2
    squared_focus_loss: bool = False
    bag_of_words: Literal["sigmoid", "softmax"] = "sigmoid"
    sigmoid_bow_weight: NonNegativeFloat = 0.2
    softmax_bow_weight: NonNegativeFloat = 0.03
    kl_weight: NonNegativeFloat = 0.2
    max_gamma: NonNegativeFloat = 0.25
    annealing: Literal["tanh", "linear"] = "tanh"
    annealing_steps: PositiveInt = 200_000
    free_bits: NonNegativeFloat = 0.0


class Encoding(NamedTuple):
    states: Float[Array, "batch length hidden"]
    mask: Bool[Array, "batch length"]
    mean: Float[Array, "batch hidden"]


class DecoderState(NamedTuple):
    layers: tuple[Float[Array, "... hidden"], ...]
    output: Float[Array, "... hidden"]  # s, the top layer's residual output
    covered: Float[Array, "... source"]  # D


class FocusCVAE(Model):
    config: FocusCVAEConfig
    sizes: Sizes

    config_class = FocusCVAEConfig

    @classmethod
    def stages(cls, config: FocusCVAEConfig, sizes: Sizes) -> list[Stage]:
        return [Stage("cvae", cls(config, sizes), annealing_steps=config.annealing_steps)]

    @property
    def tied(self) -> bool:
        return self.config.output_layer == "tied"

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return wanted

    def setup(self) -> None:
        config, vocabulary, size = self.config, self.sizes.vocabulary, self.config.hidden_size
        init = nn.initializers.glorot_uniform()
        dense = partial(Dense, kernel_init=init)
        self.embed = Embedding(vocabulary, size, init, self.tied)
        self.dropout = Dropout(config.dropout)
        self.encoder = [Bidirectional(GRU, size) for _ in range(config.encoder_layers)]
        self.merge = [dense(size) for _ in range(config.encoder_layers)]
        self.prior = latent.GaussianNetwork(config.latent_size)
        self.recognition = latent.GaussianNetwork(config.latent_size)
        self.focus_scores = AdditiveAttention(config.attention_size, use_bias=False)
        self.latent_state = dense(size)
        self.decoder = [GRU(size) for _ in range(config.decoder_layers)]
        coverage = "none" if config.variant == "foc" else config.coverage
        self.attention = CoverageAttention(config.attention_size, coverage)
        self.output = dense(size if self.tied else vocabulary)
        self.bow_hidden = dense(size)
        self.bow_output = dense(vocabulary)

    def encode(
        self, tokens: Int[Array, "batch length"], mask: Bool[Array, "batch length"]
    ) -> Encoding:
        """Section 3.2: the Bi-GRU that posts and replies share."""
        states = embedded = self.dropout(self.embed(tokens))
        for layer, merge in zip(self.encoder, self.merge, strict=True):
            states = self.dropout(merge(layer(states, mask)[0]))
        states = states + embedded
        return Encoding(states, mask, masked_mean(states, mask))

    def focus(
        self, post: Encoding, z: Float[Array, "batch sample latent"], emphasis: Emphasis = 0.0
    ) -> Float[Array, "batch sample source"]:
        """Eq. 3."""
        scorer = self.focus_scores
        scores = scorer(scorer.keys(post.states), scorer.queries(z)) + emphasis
        return masked_softmax(scores, post.mask[:, None])

    def first_state(
        self, mean: Float[Array, "... hidden"], z: Float[Array, "... latent"]
    ) -> Float[Array, "... hidden"]:
        if self.config.latent_to_decoder:
            return mean + self.latent_state(z)
        return jnp.broadcast_to(mean, (*z.shape[:-1], mean.shape[-1]))

    def predict(
        self,
        outputs: Float[Array, "... query hidden"],
        attention: Float[Array, "... query source"],
        source: FocusedSource,
    ) -> Float[Array, "... query vocab"]:
        """Eq. 7, before its softmax. The context is taken from h, without the focus."""
        context = (attention @ source.states)[..., :-1]
        logits = self.output(self.dropout(jnp.concatenate([outputs, context], axis=-1)))
        if self.tied:
            # h holds the embeddings, so from the first update a word gains by being attended to.
            logits = self.embed.logits(logits + context)
        return self.sizes.without_controls(logits)

    def decode(
        self,
        source: FocusedSource,
        first: Float[Array, "batch hidden"],
        target: Int[Array, "batch target"],
    ) -> tuple[Float[Array, "batch target vocab"], Float[Array, "batch target source"]]:
        """Eq. 4-7 at all steps of a known reply: its logits and attention."""
        outputs = self.dropout(self.embed(previous_tokens(target)))
        for layer in self.decoder:
            outputs = outputs + layer(outputs, target != PAD, (first,))[0]
        queries = outputs
        if self.config.coverage == "pooled":  # the text's form asks with s at t-1
            queries = jnp.concatenate([first[:, None], outputs[:, :-1]], axis=1)
        attention = self.attention.unroll(source, queries)
        return self.predict(outputs, attention, source), attention

    def bag_of_words(
        self,
        post: Encoding,
        z: Float[Array, "batch latent"],
        reply: Int[Array, "batch target"],
        words: Bool[Array, "batch target"],
    ) -> Float[Array, " batch"]:
        hidden = jnp.tanh(self.bow_hidden(jnp.concatenate([post.mean, z], axis=-1)))
        if self.config.bag_of_words == "softmax":
            return latent.softmax_bag_of_words(self.bow_output(hidden), reply, words)
        return latent.sigmoid_bag_of_words(self.bow_output(hidden), reply, words)

    def loss(self, batch: Batch) -> Terms:
        config = self.config
        target = self.sizes.known(batch.target)
        steps = target != PAD
        words = steps & (target != END)
        post = self.encode(self.sizes.known(batch.source), batch.source != PAD)
        reply = self.encode(target, words)
        posterior = self.recognition(jnp.concatenate([post.mean, reply.mean], axis=-1))  # Eq. 1
        kl = latent.kl_divergence(posterior, self.prior(post.mean))  # Eq. 2
        samples = posterior.sample(pair_keys(self.make_rng("latent"), batch))
        z, focus = samples[:, 0], self.focus(post, samples)[:, 0]

        source = self.attention.prepare(post.states, focus, post.mask)
        logits, attention = self.decode(source, self.first_state(post.mean, z), target)
        normaliser = nn.logsumexp(logits, axis=-1)
        surprise = jnp.where(steps, normaliser - pick(logits, target), 0.0).sum(-1)
        mean_logit = logits.mean(-1, where=self.sizes.speakable())
        uniform = jnp.where(steps, normaliser - mean_logit, 0.0).sum(-1)
        sequence = (1 - config.label_smoothing) * surprise + config.label_smoothing * uniform
        per_example = {
            "focus": focus_constraint(attention, steps, focus, config.squared_focus_loss),
            "kl_by_unit": kl,
            "kl_penalty": jnp.maximum(kl, config.free_bits).sum(-1),
            "bag_of_words": self.bag_of_words(post, z, target, words),
        }
        return Terms(per_example, {"sequence": sequence, "bound": surprise + kl.sum(-1)})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        """Eq. 9."""
        config = self.config
        gamma = config.max_gamma * latent.annealing(step / config.annealing_steps, config.annealing)
        softmax = config.bag_of_words == "softmax"
        return {
            "sequence": config.sequence_weight,
            "focus": config.focus_weight if config.variant == "foc_constrain" else 0.0,
            "kl_penalty": config.kl_weight * gamma,
            "bag_of_words": config.softmax_bow_weight if softmax else config.sigmoid_bow_weight,
        }

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        scalars = {name: float(mean) for name, mean in means.items() if name != "kl_by_unit"}
        return scalars | latent.usage(means["kl_by_unit"])

    def start(
        self,
        source: Int[Array, "batch source"],
        keys: Key[Array, "batch sample"],
        emphasis: Emphasis = 0.0,
    ) -> Start:
        post = self.encode(self.sizes.known(source), source != PAD)
        z = self.prior(post.mean).sample(keys)
        focus = self.focus(post, z, emphasis)
        states = jnp.broadcast_to(post.states[:, None], (*focus.shape, self.config.hidden_size))
        memory = self.attention.prepare(states, focus, post.mask[:, None])
        first = self.first_state(post.mean[:, None], z)
        state = DecoderState((first,) * len(self.decoder), first, jnp.zeros_like(focus))
        return Start(memory, state, jnp.full(keys.shape, -jnp.log(keys.shape[1])))

    def step(
        self,
        memory: FocusedSource,
        state: DecoderState,
        tokens: Int[Array, "batch sample beam"],
        emphasis: Emphasis = 0.0,
    ) -> Step:
        output, layers = self.embed(self.sizes.known(tokens)), []
        for layer, hidden in zip(self.decoder, state.layers, strict=True):
            layers.append(layer.step(output, (hidden,))[0])
            output = output + layers[-1]
        query = state.output if self.config.coverage == "pooled" else output
        attention = self.attention(memory, query, state.covered, emphasis)
        state = DecoderState(tuple(layers), output, state.covered + attention)
        return Step(NextToken.softmax(self.predict(output, attention, memory)), state, attention)
