"""Both papers in one model: FRG chooses the focus, and a latent varies the reply within it.

Stage 1 is FRG's. Stage 2 adds the CVAE's latent, word-level focus, coverage and constraint to
FRG's focal decoders and ranker. "Eq." numbers here are the CVAE paper's.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int
from pydantic import NonNegativeFloat, PositiveInt

from focusjax.layers import latent
from focusjax.layers.attention import AdditiveAttention, focus_constraint
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_mean, masked_softmax
from focusjax.layers.rnn import Carry
from focusjax.models.base import Emphasis, Given, Sizes, Stage, Start, Terms, pair_keys
from focusjax.models.cvae.variational import bag_of_words_loss
from focusjax.models.frg.config import FRGConfig
from focusjax.models.frg.decoder import FocalDecoder, KVCache, Readout
from focusjax.models.frg.encoder import Encoding
from focusjax.models.frg.model import FRG
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD


class Variation(NamedTuple):
    z: Float[Array, "... latent"]
    focus: Float[Array, "... source"]  # over the words


class VariedState(NamedTuple):
    carry: Carry
    z: Float[Array, "... latent"]
    covered: Float[Array, "... source"]  # D


class VaryingDecoder(FocalDecoder):
    """Its new weights start at 0, so that it begins as the decoder of stage 1."""

    def setup(self) -> None:
        super().setup()
        config, zeros = self.config, nn.initializers.zeros
        self.focus_key = self.param("focus_key", zeros, (config.attention_size,))
        self.coverage_key = self.param("coverage_key", zeros, (config.attention_size,))
        self.latent_input = Dense(config.embedding_size, zeros, use_bias=False)

    def __call__(  # type: ignore[override]
        self,
        encoding: Encoding,
        inputs: Float[Array, "... target embedding"],
        mask: Bool[Array, "... target"],
        variation: Variation,
    ) -> Readout:
        keys, first = self.start(encoding, variation)
        inputs += self.latent_input(variation.z)[..., None, :]
        states, _ = self.lstm(inputs, mask, first.carry)

        @partial(jax.checkpoint, prevent_cse=False)
        def attend(covered: Array, query: Array) -> tuple[Array, Array]:
            scores = self._scores(keys, query[..., None, :], covered[..., None, :])[..., 0, :]
            return covered + masked_softmax(scores, encoding.mask), scores

        queries = jnp.moveaxis(self.attention.queries(states), -2, 0)
        _, scores = jax.lax.scan(attend, first.covered, queries)
        return self.read(encoding, jnp.moveaxis(scores, 0, -2), states, inputs)

    def _scores(self, keys: KVCache, queries: Array, covered: Array) -> Array:
        """Eq. 5, with each position's own coverage."""
        return self.attention.score(keys, queries, covered[..., None] * self.coverage_key)

    def start(  # type: ignore[override]
        self, encoding: Encoding, variation: Variation
    ) -> tuple[KVCache, VariedState]:
        """Eq. 4: the keys are those of h with the focus beside it."""
        keys, carry = super().start(encoding)
        carry = tuple(jnp.broadcast_to(x, (*variation.z.shape[:-1], x.shape[-1])) for x in carry)
        state = VariedState(carry, variation.z, jnp.zeros_like(variation.focus))
        return keys + variation.focus[..., None] * self.focus_key, state

    def step(  # type: ignore[override]
        self,
        encoding: Encoding,
        keys: KVCache,
        inputs: Array,
        state: VariedState,
        emphasis: Emphasis,
    ) -> tuple[Readout, VariedState]:
        inputs += self.latent_input(state.z)
        carry = self.lstm.step(inputs, state.carry)
        scores = self._scores(keys, self.attention.queries(carry[0]), state.covered) + emphasis
        covered = state.covered + masked_softmax(scores, encoding.mask[..., None, :])
        return self.read(encoding, scores, carry[0], inputs), VariedState(carry, state.z, covered)


class JointConfig(FRGConfig):
    name: str = "joint"
    latent_size: PositiveInt = 16
    focus_weight: NonNegativeFloat = 0.2
    bag_of_words_weight: NonNegativeFloat = 1.5
    kl_weight: NonNegativeFloat = 0.7
    annealing_steps: PositiveInt = 500
    free_bits: NonNegativeFloat = 0.7


class Joint(FRG):
    config: JointConfig

    config_class = JointConfig
    decoder_class = VaryingDecoder
    stacked = (*FRG.stacked, "focus_vectors")

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        warm_up, *focal = FRG.stages(config, sizes)
        model = cls(config, sizes, focal=bool(focal))
        scale, annealing = config.focal_learning_rate_scale, config.annealing_steps
        return [
            Stage(warm_up.name, warm_up.model),
            Stage("joint", model, bool(focal), scale, annealing),
        ]

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return wanted

    def setup(self) -> None:
        super().setup()
        self.prior = latent.GaussianNetwork(self.config.latent_size)
        self.recognition = latent.GaussianNetwork(self.config.latent_size)
        self.focus_scores = AdditiveAttention(self.config.attention_size, use_bias=False)
        shape = self.decoder_count, 2 * self.config.encoder_size
        self.focus_vectors = self.param("focus_vectors", nn.initializers.normal(0.3), shape)
        self.bow_hidden = Dense(self.config.decoder_size)
        self.bow_output = Dense(self.sizes.vocabulary)

    @nn.nowrap
    def decoder_inputs(self) -> tuple[Any, ...]:
        variation = Variation(jnp.zeros(self.config.latent_size), jnp.zeros(1))
        return *super().decoder_inputs(), variation

    def summary(
        self, encoding: Encoding, focus: Int[Array, "..."]
    ) -> Float[Array, "batch summary"]:
        """The history's mean with a focus, so that the latent need not encode either."""
        return masked_mean(encoding.states, encoding.mask) + self.focus_vectors[focus]

    def vary(
        self,
        source: Int[Array, "batch source"],
        encoding: Encoding,
        z: Float[Array, "batch sample latent"],
        emphasis: Emphasis = 0.0,
    ) -> Variation:
        """Eq. 3, over the words."""
        scores = self.focus_scores(encoding.states, z) + emphasis
        return Variation(z, masked_softmax(scores, (source >= self.sizes.first_piece)[:, None]))

    def loss(self, batch: Batch) -> Terms:
        keys = pair_keys(self.make_rng("latent"), batch)
        batch = self.prepared(batch)
        steps, encoding = batch.target != PAD, self.encode(batch.source)
        words = steps & (batch.target != END)
        reply_words = self.sizes.known(batch.target)
        reply, _ = self.encoder.utterance_lstm(self.embed(reply_words), words)
        history = self.summary(encoding, batch.focus)
        posterior = self.recognition(jnp.concatenate([history, masked_mean(reply, words)], -1))
        kl = latent.kl_divergence(posterior, self.prior(history))  # Eq. 2
        variation = self.vary(batch.source, encoding, posterior.sample(keys))
        variation = jax.tree.map(lambda samples: samples[:, 0], variation)

        terms, reading = self.decoding_terms(batch, encoding, variation)
        copyable = (batch.source >= self.sizes.first_piece)[:, None]
        attention = masked_softmax(reading.scores, copyable)
        head = self.bow_hidden, self.bow_output, jnp.concatenate([history, variation.z], -1)
        length = jnp.maximum(steps.sum(-1), 1)  # FRG's own loss is a mean over tokens
        own = {
            "focus": focus_constraint(attention, steps, variation.focus),  # Eq. 8
            "kl_by_unit": kl,
            "kl_penalty": jnp.maximum(kl, self.config.free_bits).sum(-1) / length,
            "bag_of_words": bag_of_words_loss("softmax", *head, reply_words, words) / length,
        }
        return Terms(terms.per_example | own, {"bound": terms.per_token["bound"] + kl.sum(-1)})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        config = self.config
        gamma = config.kl_weight * latent.annealing(step / config.annealing_steps, "linear")
        return super().loss_weights(step) | {
            "focus": config.focus_weight,
            "kl_penalty": gamma,
            "bag_of_words": config.bag_of_words_weight,
        }

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        return super().summarize(means) | latent.usage(means["kl_by_unit"])

    def start(self, given: Given) -> Start:
        source, encoding, focus, keys, emphasis, _ = given
        z = self.prior(self.summary(encoding, focus)).sample(keys)
        variation = self.vary(source, encoding, z, emphasis)
        log_prior = jnp.full(keys.shape, -jnp.log(keys.shape[1]))
        return Start(*self.opening(given, variation), log_prior, variation.focus)
