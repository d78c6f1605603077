"""FRG that has learned to work a given word into its reply. It is not in the paper.

Stage 1 is FRG's. In stage 2 some replies come with a span of their own words, and the decoder is
reminded of the span until it has written it. Steering later puts the marked words in its place.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeFloat

from focusjax.core.config import Rate
from focusjax.layers.kernels.next_token import log_prob_with_bonus
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_mean
from focusjax.models import spans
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
    pair_keys,
)
from focusjax.models.frg.config import FRGConfig
from focusjax.models.frg.model import FRG
from focusjax.tokens.batches import Batch, Pairs
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import PAD

_GATE_SCALE = 4.0  # The pending token's logit must be able to rise by some ten nats, and soon.
_MAX_BONUS = 30.0  # This keeps the bonus's exponential finite.


class GuidedConfig(FRGConfig):
    name: str = "guided_frg"
    least_idf: NonNegativeFloat = 2.5
    rehearsal: Rate = 0.5


class GuidedFRG(FRG):
    config: GuidedConfig

    config_class = GuidedConfig

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        return cls.stages_after_warm_up("guided", config, sizes)

    @nn.nowrap
    def counted(self, train: Pairs, codec: Codec) -> Params:
        return spans.count_lexicon(train.target, codec, self.sizes, self.config.least_idf)

    def setup(self) -> None:
        """Starts the new weights at 0, so that the decoder begins as that of stage 1."""
        super().setup()
        size = self.config.embedding_size
        self.lexicon = spans.lexicon_of(self)
        self.word_input = Dense(size, nn.initializers.zeros)
        self.word_gate = Dense(1, nn.initializers.zeros)
        self.progress = self.param("progress", nn.initializers.zeros, (spans.MAX_LENGTH, size))

    def reminder(self, span: spans.Span, matched: Array) -> tuple[Array, Array]:
        """Returns the span's pending token, and what is added to the decoder's input."""
        pending = spans.pending_token(span, matched)
        embedding = self.word_input(masked_mean(self.embed(span), span != PAD))
        return pending, spans.reminder(embedding, self.progress, matched, pending)

    def bonus(self, features: Array, reminder: Array, pending: Array) -> Float[Array, "..."]:
        """Returns a bonus for the pending token's logit. The decoder still says where it fits."""
        gate = self.word_gate(jnp.concatenate([features, reminder], axis=-1))[..., 0]
        bonus = jnp.minimum(_GATE_SCALE * nn.softplus(gate), _MAX_BONUS)
        return jnp.where(pending != PAD, bonus, 0.0)

    def loss(self, batch: Batch) -> Terms:
        """Gives a span to a random share of the replies, so the rest teach FRG's distribution.

        Validation gives spans too, or it would keep a checkpoint that cannot use them yet.
        """
        keys = pair_keys(self.make_rng("latent"), batch)[:, 0]
        span_noise, guide_noise = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(keys).T
        batch = self.preprocess(batch)
        source, target = self.sizes.known(batch.source), self.sizes.known(batch.target)
        repeated = spans.repeated(source, target, self.lexicon)
        repeats = repeated.any((1, 2))
        from_source = spans.sample(source, spans.flatten(repeated, ~repeats), span_noise)
        from_reply = spans.sample_from_reply(target, self.lexicon, span_noise)
        span = jnp.where(repeats[:, None], from_source, from_reply)
        is_guided = guide_noise[:, None] < self.config.rehearsal
        return self.guided_terms(batch, jnp.where(is_guided, span, PAD))

    def guided_terms(self, batch: Batch, span: Int[Array, "batch longest"]) -> Terms:
        encoding = self.encode(batch.source)
        pending, reminder = self.reminder(span[:, None], spans.matched_lengths(span, batch.target))
        readout = self.teacher_force(batch, encoding, self.embed_previous(batch) + reminder)
        features = self.output_dropout(readout.features)
        of_target, of_pending = (
            self.log_likelihoods(scored, readout, self.generated(features, scored))
            for scored in (batch, batch._replace(target=pending))
        )
        bonus = self.bonus(readout.features, reminder, pending)
        log_probs = log_prob_with_bonus(of_target, of_pending, batch.target == pending, bonus)
        return self.terms(batch, encoding, log_probs)

    def start(self, given: Given) -> Start:
        """Guides by the last marked phrase, as far as it fits. Other marks steer as in FRG."""
        source = self.sizes.known(given.source)
        marks = jnp.broadcast_to(given.emphasis, source[:, None].shape)[:, 0] > 0
        begins_full_span = spans.windows(marks).all(-1)
        overflows = jnp.pad(begins_full_span, ((0, 0), (spans.MAX_LENGTH, 0)))[:, : marks.shape[1]]
        source, marked = spans.marked(source, marks & ~overflows, self.lexicon)
        candidates = spans.flatten(marked, ~marked.any((1, 2)))
        last = jnp.where(candidates, jnp.arange(candidates.shape[1]), 0).argmax(-1)
        span = spans.tokens_of(source)[jnp.arange(len(source)), last]
        outside_span = (source[:, :, None] != span[:, None]).all(-1)
        memory, carry = self.init_decoder(given)
        return Start(
            memory=(memory, span[:, None, None], outside_span[:, None, None]),
            state=(carry, jnp.zeros(given.keys.shape, int)),
            log_prior=jnp.zeros(given.keys.shape),
        )

    def step(self, memory: Any, state: Any, tokens: Beams, emphasis: Emphasis) -> Step:
        memory, span, outside_span = memory
        carry, matched = state
        matched = spans.advance(span, matched, tokens)
        pending, reminder = self.reminder(span, matched)
        inputs = self.embed(self.sizes.known(tokens)) + reminder
        emphasis = jnp.where(outside_span, emphasis, 0.0)
        (next_token, carry, attention), readout = self.decode_step(memory, carry, inputs, emphasis)
        bonus = self.bonus(readout.features, reminder, pending)
        return Step(next_token.with_bonus(pending, bonus), (carry, matched), attention)
