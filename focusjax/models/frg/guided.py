"""FRG that has learned to work a given word into its reply. It is not in the paper.

Stage 1 is FRG's. In stage 2 some replies come with a word or phrase of their own, and the decoder
is reminded of it until it has said it. Steering later puts the marked word in that place.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeFloat

from focusjax.core.config import Rate
from focusjax.layers.kernels.next_token import favoured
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

_GATE_SCALE = 4.0  # a due token's log-odds must rise by some ten nats, and soon
_MOST_BONUS = 30.0  # so that its exponential stays finite


class GuidedConfig(FRGConfig):
    name: str = "guided_frg"
    least_idf: NonNegativeFloat = 2.5
    rehearsal: Rate = 0.5


class GuidedFRG(FRG):
    config: GuidedConfig

    config_class = GuidedConfig

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        warm_up, *focal = FRG.stages(config, sizes)
        model, scale = cls(config, sizes, focal=bool(focal)), config.focal_learning_rate_scale
        return [Stage(warm_up.name, warm_up.model), Stage("guided", model, bool(focal), scale)]

    @nn.nowrap
    def counted(self, train: Pairs, codec: Codec) -> Params:
        return spans.count_lexicon(train.target, codec, self.sizes, self.config.least_idf)

    def setup(self) -> None:
        """The reminder starts at 0, so that the decoder begins as that of stage 1."""
        super().setup()
        size, zeros = self.config.embedding_size, nn.initializers.zeros
        self.lexicon = spans.lexicon_of(self)
        self.word_input, self.word_gate = Dense(size, zeros), Dense(1, zeros)
        self.progress = self.param("progress", zeros, (spans.LONGEST, size))

    def reminder(self, span: spans.Span, said: Array) -> Float[Array, "... embedding"]:
        """Joins each input until the span is said."""
        meaning = self.word_input(masked_mean(self.embed(span), span != PAD))
        how_far = self.progress[jnp.minimum(said, spans.LONGEST - 1)]
        return (meaning + how_far) * (spans.due(span, said) != PAD)[..., None]

    def bonus(self, features: Array, reminder: Array, due: Array) -> Float[Array, "..."]:
        """For the due token's log-odds. The decoder's own odds still say where it fits."""
        gate = self.word_gate(jnp.concatenate([features, reminder], axis=-1))[..., 0]
        return jnp.minimum(_GATE_SCALE * nn.softplus(gate), _MOST_BONUS) * (due != PAD)

    def loss(self, batch: Batch) -> Terms:
        """Which replies get a word is left to chance, so the rest teach FRG's own distribution.

        Validation gives words too, or it would keep a checkpoint that cannot use them yet.
        """
        keys = pair_keys(self.make_rng("latent"), batch)[:, 0]
        luck, chance = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(keys).T
        batch = self.prepared(batch)
        source, target = self.sizes.known(batch.source), self.sizes.known(batch.target)
        repeated = spans.repeated(source, target, self.lexicon)
        takes_up = repeated.any((1, 2))
        taken = spans.draw(source, spans.flat(repeated, ~takes_up), luck)
        own = jnp.where(takes_up[:, None], taken, spans.own_word(target, self.lexicon, luck))
        span = jnp.where(chance[:, None] < self.config.rehearsal, own, PAD)
        return self.guided_terms(batch, span)

    def guided_terms(self, batch: Batch, span: Int[Array, "batch longest"]) -> Terms:
        encoding, said = self.encode(batch.source), spans.progress(span, batch.target)
        due, reminder = spans.due(span[:, None], said), self.reminder(span[:, None], said)
        reading = self.read_reply(batch, encoding, self.reply_inputs(batch) + reminder)
        features = self.output_dropout(reading.features)
        of_target, of_due = (
            self.log_likelihoods(own, reading, self.generated(features, own))
            for own in (batch, batch._replace(target=due))
        )
        bonus = self.bonus(reading.features, reminder, due)
        return self.terms(batch, encoding, favoured(of_target, of_due, batch.target == due, bonus))

    def start(self, given: Given) -> Start:
        """The guide is the last marked phrase, as far as it fits. The rest is steered as in FRG."""
        source = self.sizes.known(given.source)
        marks = jnp.broadcast_to(given.emphasis, source[:, None].shape)[:, 0] > 0
        stretches = spans.windows(marks).all(-1)
        marks &= ~jnp.pad(stretches, ((0, 0), (spans.LONGEST, 0)))[:, : -spans.LONGEST]
        source, marked = spans.marked(source, marks, self.lexicon)
        open_to = spans.flat(marked, ~marked.any((1, 2)))
        place = (open_to * jnp.arange(open_to.shape[1])).argmax(-1)
        span = spans.tokens_of(source)[jnp.arange(len(source)), place]
        others = (source[:, :, None] != span[:, None]).all(-1)
        memory, state = self.opening(given)
        guide = span[:, None, None], others[:, None, None]
        nothing = jnp.zeros(given.keys.shape)
        return Start((memory, *guide), (state, nothing.astype(int)), nothing)

    def step(self, memory: Any, state: Any, tokens: Beams, emphasis: Emphasis) -> Step:
        (memory, span, others), (carry, said) = memory, state
        said = spans.advance(span, said, tokens)
        due, reminder = spans.due(span, said), self.reminder(span, said)
        inputs = self.embed(self.sizes.known(tokens)) + reminder
        (next_token, carry, attention), reading = self.read_token(
            memory, carry, inputs, emphasis * others
        )
        bonus = self.bonus(reading.features, reminder, due)
        return Step(next_token.favouring(due, bonus), (carry, said), attention)
