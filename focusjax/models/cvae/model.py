"""The CVAE of "Focus-Constrained Attention Mechanism for CVAE-based Response Generation".

Findings of EMNLP 2020. A latent sample becomes a focus over the post's words, and the focus
steers the decoder's attention.
"""

from typing import Any, ClassVar, Literal, NamedTuple, Self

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
from focusjax.models.cvae.seq2seq import EncodedText, GRUModel, LayerStates, ReplyLoss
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
    layers: LayerStates
    output: Float[Array, "... hidden"]  # This is s, the top layer's residual output.
    covered: Float[Array, "... source"]  # This is the coverage D.


def _focused_summary(source: FocusedSource) -> Float[Array, "... 1 hidden"]:
    """Returns the sum of the post's states, weighted by the focus."""
    return source.states[..., -1:].mT @ source.states[..., :-1]


def _context(
    attention: Float[Array, "... query source"], source: FocusedSource
) -> Float[Array, "... query hidden"]:
    """Returns the context of Eq. 7, which is taken from h, without the focus."""
    return (attention @ source.states)[..., :-1]


class FocusCVAE(GRUModel):
    """The paper's model. A subclass replaces a part by naming another class for it."""

    config: FocusCVAEConfig

    config_class = FocusCVAEConfig
    gaussian_class: ClassVar[type[latent.GaussianNetwork]] = latent.GaussianNetwork  # Eq. 1
    focus_scores_class: ClassVar[type[AdditiveAttention]] = AdditiveAttention  # Eq. 3
    attention_class: ClassVar[type[CoverageAttention]] = CoverageAttention  # Eq. 4 to 6

    @classmethod
    def stages(cls, config: FocusCVAEConfig, sizes: Sizes) -> list[Stage]:
        return [Stage("cvae", cls(config, sizes), annealing_steps=config.annealing_steps)]

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return wanted

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.prior = self.gaussian_class(config.latent_size)
        self.recognition = self.gaussian_class(config.latent_size)
        self.focus_scores = self.focus_scores_class(config.attention_size, use_bias=False)
        self.focus_keys = Dense(config.latent_size, use_bias=False)
        self.focus_input = Dense(config.hidden_size)
        self.latent_state = Dense(config.hidden_size)
        coverage = "none" if config.variant in ("plain", "foc") else config.coverage
        self.attention = self.attention_class(config.attention_size, coverage)
        self.bag_of_words = BagOfWords(config, self.sizes.vocabulary)

    def focus(
        self, post: EncodedText, z: Float[Array, "batch sample latent"], emphasis: Emphasis = 0.0
    ) -> Float[Array, "batch sample source"]:
        """Returns the focus of Eq. 3: the softmax of v' tanh(W h + U z) over the post's words."""
        if self.config.variant == "plain":
            return jnp.zeros((*z.shape[:2], post.mask.shape[1]))
        if self.config.focus_scoring == "dot":
            # Unscaled, the focus falls on one word from the start, and passes no gradient.
            scores = z @ self.focus_keys(post.states).mT / np.sqrt(z.shape[-1])
        else:
            scores = self.focus_scores(post.states, z)
        return masked_softmax(scores + emphasis, post.mask[:, None])

    def conditioning(self, source: FocusedSource) -> Float[Array, "... 1 hidden"] | float:
        """Returns what `focus_to_decoder` adds to the decoder's first state and to its inputs."""
        return self.focus_input(_focused_summary(source)) if self.config.focus_to_decoder else 0.0

    def first_state(
        self, mean: Float[Array, "... hidden"], z: Float[Array, "... latent"], source: FocusedSource
    ) -> Float[Array, "... hidden"]:
        first = jnp.broadcast_to(mean, (*z.shape[:-1], mean.shape[-1]))
        if self.config.latent_to_decoder or self.config.variant == "plain":
            first += self.latent_state(z)
        return (first[..., None, :] + self.conditioning(source))[..., 0, :]

    def decode(
        self, post: EncodedText, z: Float[Array, "batch latent"], target: Int[Array, "batch target"]
    ) -> tuple[ReplyLoss, FocusedSource, Float[Array, "batch target source"]]:
        """Runs Eq. 3 to 7 by teacher forcing. Eq. 8 needs the source and attention it returns."""
        source = self.attention.prepare(post.states, self.focus(post, z[:, None])[:, 0], post.mask)
        first = self.first_state(post.mean, z, source)
        queries = outputs = self.teacher_force(target, first, self.conditioning(source))
        if self.config.coverage == "pooled":  # As Eq. 5 is printed, the query is s at t-1.
            queries = jnp.concatenate([first[:, None], outputs[:, :-1]], axis=1)
        attention = self.attention.unroll(source, queries)
        context = _context(attention, source)
        if (count := self.config.sampled_words) and self.has_rng("dropout"):
            return self.sampled_reply_loss(outputs, context, target, count), source, attention
        return self.reply_loss(self.logits(outputs, context), target), source, attention

    def loss(self, batch: Batch) -> Terms:
        """Returns the terms of Eq. 9, and the negative ELBO as the bound."""
        config = self.config
        target = self.sizes.known(batch.target)
        steps = target != PAD
        post = self.encode(batch.source)
        reply = self.encode(target)
        posterior = self.recognition(jnp.concatenate([post.mean, reply.mean], axis=-1))  # Eq. 1
        prior = self.prior(post.mean)
        keys = pair_keys(self.make_rng("latent"), batch)
        kl = latent.kl_divergence(posterior, prior)  # Eq. 2
        z = posterior.sample(keys)[:, 0]

        (sequence, nll), source, attention = self.decode(post, z, target)
        focus = source.states[..., -1]
        code = _focused_summary(source)[:, 0] if config.focus_to_decoder else z
        # In a small model, a focus that is drawn towards attention goes flat.
        goal = jax.lax.stop_gradient(focus) if config.one_way_constraint else focus
        per_example = {
            "focus": focus_constraint(attention, steps, goal, config.squared_focus_loss),  # Eq. 8
            "kl_by_unit": kl,
            "kl_penalty": jnp.maximum(kl, config.free_bits).sum(-1),
            "bag_of_words": self.bag_of_words(post.mean, code, target, reply.mask),
        }
        if self.is_mutable_collection(VALIDATION):  # It costs a second pass of the decoder.
            under_prior = self.decode(post, prior.sample(keys)[:, 0], target)[0]
            per_example[LATENT_GAIN] = under_prior.nll - nll
        return Terms(per_example, {"sequence": sequence, "bound": nll + kl.sum(-1)})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        """Returns the weights of Eq. 9."""
        focus_weight = self.config.focus_weight if self.config.variant == "foc_constrain" else 0.0
        return self.config.weights(step) | {"focus": focus_weight}

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        return super().summarize(means) | latent.kl_summary(means["kl_by_unit"])

    def start(self, given: Given) -> Start:
        post = given.encoding
        z = self.prior(post.mean).sample(given.keys)
        focus = self.focus(post, z, given.emphasis)
        memory = self.attention.prepare(post.states[:, None], focus, post.mask[:, None])
        first = self.first_state(post.mean[:, None], z, memory)
        state = DecoderState((first,) * len(self.decoder), first, jnp.zeros_like(focus))
        log_prior = jnp.full(given.keys.shape, -jnp.log(given.keys.shape[1]))
        return Start(memory, state, log_prior, None if self.config.variant == "plain" else focus)

    def step(
        self, memory: FocusedSource, state: DecoderState, tokens: Beams, emphasis: Emphasis
    ) -> Step:
        output, layers = self.decode_step(tokens, state.layers, self.conditioning(memory))
        query = state.output if self.config.coverage == "pooled" else output
        attention = self.attention(memory, query, state.covered, emphasis)
        state = DecoderState(layers, output, state.covered + attention)
        logits = self.logits(output, _context(attention, memory))
        return Step(NextToken.softmax(logits), state, attention)
