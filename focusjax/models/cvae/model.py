"""The CVAE of "Focus-Constrained Attention Mechanism for CVAE-based Response Generation".

Findings of EMNLP 2020. A latent sample becomes a focus over the post's words, and the focus
steers the decoder's attention.
"""

from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from focusjax.layers import latent
from focusjax.layers.attention import (
    AdditiveAttention,
    CoverageAttention,
    FocusedSource,
    focus_constraint,
)
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_softmax
from focusjax.models.base import (
    LATENT_GAIN,
    VALIDATION,
    Beams,
    Emphasis,
    Given,
    Sizes,
    Stage,
    Start,
    Step,
    Terms,
    pair_keys,
)
from focusjax.models.cvae.seq2seq import GRUModel, Layers, ReplyLoss, TextStates
from focusjax.models.cvae.variational import BagOfWords, VariationalConfig
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD


class FocusCVAEConfig(VariationalConfig):
    """The defaults are the paper's, with the constants of its authors' code."""

    name: str = "focus_cvae"
    # "plain" is the CVAE of Zhao et al. (2017): no focus, and z in the decoder's first state.
    variant: Literal["plain", "foc", "foc_coverage", "foc_constrain"] = "foc_constrain"
    latent_size: PositiveInt = 720
    coverage: Literal["pooled", "positional"] = "pooled"
    latent_to_decoder: bool = False
    focus_scoring: Literal["additive", "dot"] = "additive"
    focus_to_decoder: bool = False
    focus_weight: NonNegativeFloat = 0.2
    squared_focus_loss: bool = False
    one_way_constraint: bool = False
    sampled_words: NonNegativeInt = 0

    @model_validator(mode="after")
    def _has_a_focus_to_give(self) -> Self:
        if self.variant == "plain" and self.focus_to_decoder:
            raise ValueError("model.variant=plain has no focus; drop model.focus_to_decoder")
        return self


class DecoderState(NamedTuple):
    layers: Layers
    output: Float[Array, "... hidden"]  # s, the top layer's residual output
    covered: Float[Array, "... source"]  # D


def _weighted(source: FocusedSource) -> Float[Array, "... 1 hidden"]:
    """The post's states, weighted by the focus."""
    return source.states[..., -1:].mT @ source.states[..., :-1]


def _context(
    attention: Float[Array, "... query source"], source: FocusedSource
) -> Float[Array, "... query hidden"]:
    """Eq. 7 takes it from h, without the focus."""
    return (attention @ source.states)[..., :-1]


class FocusCVAE(GRUModel):
    config: FocusCVAEConfig

    config_class = FocusCVAEConfig

    @classmethod
    def stages(cls, config: FocusCVAEConfig, sizes: Sizes) -> list[Stage]:
        return [Stage("cvae", cls(config, sizes), annealing_steps=config.annealing_steps)]

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return wanted

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.prior = latent.GaussianNetwork(config.latent_size)
        self.recognition = latent.GaussianNetwork(config.latent_size)
        self.focus_scores = AdditiveAttention(config.attention_size, use_bias=False)
        self.focus_keys = Dense(config.latent_size, use_bias=False)
        self.focus_input = Dense(config.hidden_size)
        self.latent_state = Dense(config.hidden_size)
        coverage = "none" if config.variant in ("plain", "foc") else config.coverage
        self.attention = CoverageAttention(config.attention_size, coverage)
        self.bag_of_words = BagOfWords(
            config.hidden_size, self.sizes.vocabulary, config.bag_of_words
        )

    def focus(
        self, post: TextStates, z: Float[Array, "batch sample latent"], emphasis: Emphasis = 0.0
    ) -> Float[Array, "batch sample source"]:
        """Eq. 3."""
        if self.config.variant == "plain":
            return jnp.zeros((*z.shape[:2], post.mask.shape[1]))
        if self.config.focus_scoring == "dot":
            # Unscaled, the focus falls on one word from the start, and passes no gradient.
            scores = z @ self.focus_keys(post.states).mT / np.sqrt(z.shape[-1])
        else:
            scores = self.focus_scores(post.states, z)
        return masked_softmax(scores + emphasis, post.mask[:, None])

    def guide(self, source: FocusedSource) -> Float[Array, "... 1 hidden"] | float:
        """With `focus_to_decoder`, this joins the decoder's first state and each of its inputs."""
        return self.focus_input(_weighted(source)) if self.config.focus_to_decoder else 0.0

    def first_state(
        self, mean: Float[Array, "... hidden"], z: Float[Array, "... latent"], source: FocusedSource
    ) -> Float[Array, "... hidden"]:
        first = jnp.broadcast_to(mean, (*z.shape[:-1], mean.shape[-1]))
        if self.config.latent_to_decoder or self.config.variant == "plain":
            first += self.latent_state(z)
        return (first[..., None, :] + self.guide(source))[..., 0, :]

    def decode(
        self, post: TextStates, z: Float[Array, "batch latent"], target: Int[Array, "batch target"]
    ) -> tuple[ReplyLoss, FocusedSource, Float[Array, "batch target source"]]:
        """Eq. 3-7 at all steps of a known reply, with its attention."""
        source = self.attention.prepare(post.states, self.focus(post, z[:, None])[:, 0], post.mask)
        first = self.first_state(post.mean, z, source)
        queries = outputs = self.read_reply(target, first, self.guide(source))
        if self.config.coverage == "pooled":  # the text's form asks with s at t-1
            queries = jnp.concatenate([first[:, None], outputs[:, :-1]], axis=1)
        attention = self.attention.unroll(source, queries)
        context = _context(attention, source)
        if (count := self.config.sampled_words) and self.has_rng("dropout"):
            return self.sampled_reply_loss(outputs, context, target, count), source, attention
        return self.reply_loss(self.logits(outputs, context), target), source, attention

    def loss(self, batch: Batch) -> Terms:
        config = self.config
        target = self.sizes.known(batch.target)
        steps = target != PAD
        post = self.encode(batch.source)
        reply = self.encode(target)
        posterior = self.recognition(jnp.concatenate([post.mean, reply.mean], axis=-1))  # Eq. 1
        prior, keys = self.prior(post.mean), pair_keys(self.make_rng("latent"), batch)
        kl, z = latent.kl_divergence(posterior, prior), posterior.sample(keys)[:, 0]  # Eq. 2

        (sequence, nll), source, attention = self.decode(post, z, target)
        focus = source.states[..., -1]
        told = _weighted(source)[:, 0] if config.focus_to_decoder else z
        # In a small model, a focus that is drawn towards attention goes flat.
        goal = jax.lax.stop_gradient(focus) if config.one_way_constraint else focus
        per_example = {
            "focus": focus_constraint(attention, steps, goal, config.squared_focus_loss),
            "kl_by_unit": kl,
            "kl_penalty": jnp.maximum(kl, config.free_bits).sum(-1),
            "bag_of_words": self.bag_of_words(post.mean, told, target, reply.mask),
        }
        if self.is_mutable_collection(VALIDATION):  # it costs a second pass of the decoder
            blind = self.decode(post, prior.sample(keys)[:, 0], target)[0]
            per_example[LATENT_GAIN] = blind.nll - nll
        return Terms(per_example, {"sequence": sequence, "bound": nll + kl.sum(-1)})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        """Eq. 9."""
        config = self.config
        constrained = config.variant == "foc_constrain"
        return config.weights(step) | {"focus": config.focus_weight * constrained}

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        return super().summarize(means) | latent.usage(means["kl_by_unit"])

    def start(self, given: Given) -> Start:
        _, post, _, keys, emphasis, _ = given
        z = self.prior(post.mean).sample(keys)
        focus = self.focus(post, z, emphasis)
        memory = self.attention.prepare(post.states[:, None], focus, post.mask[:, None])
        first = self.first_state(post.mean[:, None], z, memory)
        state = DecoderState((first,) * len(self.decoder), first, jnp.zeros_like(focus))
        log_prior = jnp.full(keys.shape, -jnp.log(keys.shape[1]))
        return Start(memory, state, log_prior, None if self.config.variant == "plain" else focus)

    def step(
        self, memory: FocusedSource, state: DecoderState, tokens: Beams, emphasis: Emphasis
    ) -> Step:
        output, layers = self.read_token(tokens, state.layers, self.guide(memory))
        query = state.output if self.config.coverage == "pooled" else output
        attention = self.attention(memory, query, state.covered, emphasis)
        state = DecoderState(layers, output, state.covered + attention)
        logits = self.logits(output, _context(attention, memory))
        return Step(NextToken.softmax(logits), state, attention)
