"""The CVAE of "Focus-Constrained Attention Mechanism for CVAE-based Response Generation".

Findings of EMNLP 2020. A latent sample becomes a focus over the post's words, and the focus
steers the decoder's attention.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeFloat, PositiveInt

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
from focusjax.models.base import Beams, Emphasis, Given, Sizes, Stage, Start, Step, Terms, pair_keys
from focusjax.models.cvae.seq2seq import GRUModel, Layers, TextStates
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
    focus_weight: NonNegativeFloat = 0.2
    squared_focus_loss: bool = False
    one_way_constraint: bool = False


class DecoderState(NamedTuple):
    layers: Layers
    output: Float[Array, "... hidden"]  # s, the top layer's residual output
    covered: Float[Array, "... source"]  # D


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
        scores = self.focus_scores(post.states, z) + emphasis
        return masked_softmax(scores, post.mask[:, None])

    def first_state(
        self, mean: Float[Array, "... hidden"], z: Float[Array, "... latent"]
    ) -> Float[Array, "... hidden"]:
        if self.config.latent_to_decoder or self.config.variant == "plain":
            return mean + self.latent_state(z)
        return jnp.broadcast_to(mean, (*z.shape[:-1], mean.shape[-1]))

    def predict(
        self,
        outputs: Float[Array, "... query hidden"],
        attention: Float[Array, "... query source"],
        source: FocusedSource,
    ) -> Float[Array, "... query vocab"]:
        """Eq. 7's context is taken from h, without the focus."""
        return self.logits(outputs, (attention @ source.states)[..., :-1])

    def decode(
        self,
        source: FocusedSource,
        first: Float[Array, "batch hidden"],
        target: Int[Array, "batch target"],
    ) -> tuple[Float[Array, "batch target vocab"], Float[Array, "batch target source"]]:
        """Eq. 4-7 at all steps of a known reply: its logits and attention."""
        queries = outputs = self.read_reply(target, first)
        if self.config.coverage == "pooled":  # the text's form asks with s at t-1
            queries = jnp.concatenate([first[:, None], outputs[:, :-1]], axis=1)
        attention = self.attention.unroll(source, queries)
        return self.predict(outputs, attention, source), attention

    def loss(self, batch: Batch) -> Terms:
        config = self.config
        target = self.sizes.known(batch.target)
        steps = target != PAD
        post = self.encode(batch.source)
        reply = self.encode(target)
        posterior = self.recognition(jnp.concatenate([post.mean, reply.mean], axis=-1))  # Eq. 1
        kl = latent.kl_divergence(posterior, self.prior(post.mean))  # Eq. 2
        samples = posterior.sample(pair_keys(self.make_rng("latent"), batch))
        z, focus = samples[:, 0], self.focus(post, samples)[:, 0]

        source = self.attention.prepare(post.states, focus, post.mask)
        logits, attention = self.decode(source, self.first_state(post.mean, z), target)
        sequence, surprise = self.reply_loss(logits, target)
        # In a small model, a focus that is drawn towards attention goes flat.
        goal = jax.lax.stop_gradient(focus) if config.one_way_constraint else focus
        per_example = {
            "focus": focus_constraint(attention, steps, goal, config.squared_focus_loss),
            "kl_by_unit": kl,
            "kl_penalty": jnp.maximum(kl, config.free_bits).sum(-1),
            "bag_of_words": self.bag_of_words(post.mean, z, target, reply.mask),
        }
        return Terms(per_example, {"sequence": sequence, "bound": surprise + kl.sum(-1)})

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
        _, post, _, keys, emphasis = given
        z = self.prior(post.mean).sample(keys)
        focus = self.focus(post, z, emphasis)
        memory = self.attention.prepare(post.states[:, None], focus, post.mask[:, None])
        first = self.first_state(post.mean[:, None], z)
        state = DecoderState((first,) * len(self.decoder), first, jnp.zeros_like(focus))
        log_prior = jnp.full(keys.shape, -jnp.log(keys.shape[1]))
        return Start(memory, state, log_prior, None if self.config.variant == "plain" else focus)

    def step(
        self, memory: FocusedSource, state: DecoderState, tokens: Beams, emphasis: Emphasis
    ) -> Step:
        output, layers = self.read_token(tokens, state.layers)
        query = state.output if self.config.coverage == "pooled" else output
        attention = self.attention(memory, query, state.covered, emphasis)
        state = DecoderState(layers, output, state.covered + attention)
        return Step(NextToken.softmax(self.predict(output, attention, memory)), state, attention)
