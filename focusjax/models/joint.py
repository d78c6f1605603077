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
from focusjax.models.frg.config import FRGConfig
from focusjax.models.frg.decoder import AttentionKeys, FocalDecoder, Readout
from focusjax.models.frg.encoder import Encoding
from focusjax.models.frg.model import FRG
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD


class Latent(NamedTuple):
    """A sample of z, and the focus on the source's words that it gives."""

    z: Float[Array, "... latent"]
    focus: Float[Array, "... source"]


class LatentState(NamedTuple):
    carry: Carry
    z: Float[Array, "... latent"]
    covered: Float[Array, "... source"]  # This is the coverage D.


class LatentDecoder(FocalDecoder):
    """A decoder with a latent and coverage. Its new weights start at 0, to match stage 1's."""

    def setup(self) -> None:
        super().setup()
        config = self.config
        zeros = nn.initializers.zeros
        self.focus_key = self.param("focus_key", zeros, (config.attention_size,))
        self.coverage_key = self.param("coverage_key", zeros, (config.attention_size,))
        self.latent_input = Dense(config.embedding_size, zeros, use_bias=False)

    def __call__(  # type: ignore[override]
        self,
        encoding: Encoding,
        inputs: Float[Array, "... target embedding"],
        mask: Bool[Array, "... target"],
        sample: Latent,
    ) -> Readout:
        keys, first = self.start(encoding, sample)
        inputs += self.latent_input(sample.z)[..., None, :]
        states, _ = self.lstm(inputs, mask, first.carry)

        @partial(jax.checkpoint, prevent_cse=False)
        def attend(covered: Array, query: Array) -> tuple[Array, Array]:
            scores = self._scores(keys, query[..., None, :], covered[..., None, :])[..., 0, :]
            return covered + masked_softmax(scores, encoding.mask), scores

        queries = jnp.moveaxis(self.attention.queries(states), -2, 0)
        _, scores = jax.lax.scan(attend, first.covered, queries)
        return self.read(encoding, jnp.moveaxis(scores, 0, -2), states, inputs)

    def _scores(self, keys: AttentionKeys, queries: Array, covered: Array) -> Array:
        """Returns Eq. 5, with each position's own coverage."""
        return self.attention.score(keys, queries, covered[..., None] * self.coverage_key)

    def start(  # type: ignore[override]
        self, encoding: Encoding, sample: Latent
    ) -> tuple[AttentionKeys, LatentState]:
        """Returns the keys of h' = [h; focus], which Eq. 5 reads, and the first state."""
        keys, carry = super().start(encoding)
        carry = tuple(jnp.broadcast_to(x, (*sample.z.shape[:-1], x.shape[-1])) for x in carry)
        state = LatentState(carry, sample.z, jnp.zeros_like(sample.focus))
        return keys + sample.focus[..., None] * self.focus_key, state

    def step(  # type: ignore[override]
        self,
        encoding: Encoding,
        keys: AttentionKeys,
        inputs: Array,
        state: LatentState,
        emphasis: Emphasis,
    ) -> tuple[Readout, LatentState]:
        inputs += self.latent_input(state.z)
        carry = self.lstm.step(inputs, state.carry)
        scores = self._scores(keys, self.attention.queries(carry[0]), state.covered) + emphasis
        covered = state.covered + masked_softmax(scores, encoding.mask[..., None, :])
        return self.read(encoding, scores, carry[0], inputs), LatentState(carry, state.z, covered)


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
    decoder_class = LatentDecoder
    stacked = (*FRG.stacked, "focus_vectors")

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        return cls.stages_after_warm_up("joint", config, sizes, config.annealing_steps)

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
        sample = Latent(jnp.zeros(self.config.latent_size), jnp.zeros(1))
        return *super().decoder_inputs(), sample

    def summary(
        self, encoding: Encoding, focus: Int[Array, "..."]
    ) -> Float[Array, "batch summary"]:
        """Adds a focus's vector to the history's mean, so that z need not encode either."""
        return masked_mean(encoding.states, encoding.mask) + self.focus_vectors[focus]

    def word_focus(
        self,
        source: Int[Array, "batch source"],
        encoding: Encoding,
        z: Float[Array, "batch sample latent"],
        emphasis: Emphasis = 0.0,
    ) -> Latent:
        """Computes Eq. 3 over the words, without the control tokens."""
        scores = self.focus_scores(encoding.states, z) + emphasis
        return Latent(z, masked_softmax(scores, (source >= self.sizes.first_piece)[:, None]))

    def loss(self, batch: Batch) -> Terms:
        keys = pair_keys(self.make_rng("latent"), batch)
        batch = self.preprocess(batch)
        encoding = self.encode(batch.source)
        steps = batch.target != PAD
        words = steps & (batch.target != END)
        reply_words = self.sizes.known(batch.target)
        reply, _ = self.encoder.utterance_lstm(self.embed(reply_words), words)
        history = self.summary(encoding, batch.focus)
        posterior = self.recognition(jnp.concatenate([history, masked_mean(reply, words)], -1))
        kl = latent.kl_divergence(posterior, self.prior(history))  # Eq. 2
        sample = self.word_focus(batch.source, encoding, posterior.sample(keys))
        sample = jax.tree.map(lambda samples: samples[:, 0], sample)

        terms, readout = self.decoding_terms(batch, encoding, sample)
        copyable = (batch.source >= self.sizes.first_piece)[:, None]
        attention = masked_softmax(readout.scores, copyable)
        hidden = jnp.tanh(self.bow_hidden(jnp.concatenate([history, sample.z], -1)))
        bag_of_words = latent.softmax_bag_of_words(self.bow_output(hidden), reply_words, words)
        length = jnp.maximum(steps.sum(-1), 1)  # FRG's own loss is a mean over tokens.
        per_example = {
            "focus": focus_constraint(attention, steps, sample.focus),  # Eq. 8
            "kl_by_unit": kl,
            "kl_penalty": jnp.maximum(kl, self.config.free_bits).sum(-1) / length,
            "bag_of_words": bag_of_words / length,
        }
        bound = terms.per_token["bound"] + kl.sum(-1)
        return Terms(terms.per_example | per_example, {"bound": bound})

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
        return super().summarize(means) | latent.kl_summary(means["kl_by_unit"])

    def start(self, given: Given) -> Start:
        source, encoding, focus, keys, emphasis, _ = given
        z = self.prior(self.summary(encoding, focus)).sample(keys)
        sample = self.word_focus(source, encoding, z, emphasis)
        log_prior = jnp.full(keys.shape, -jnp.log(keys.shape[1]))
        return Start(*self.init_decoder(given, sample), log_prior, sample.focus)
