"""A CVAE whose focus is the word or phrase of the post that the reply takes up, or none.

The focus is discrete, and its posterior is counted: it is whatever the reply repeats. The decoder
is told of it until it has said it. A small Gaussian latent varies the rest of the sentence. More
replies are written than are shown, and those are kept in which the words read best.
"""

from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field, NonNegativeFloat, PositiveInt

from focusjax.core.config import Rate
from focusjax.layers import latent
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.kernels.output import log_softmax_at
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_log_softmax, masked_mean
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
    Traits,
    pair_keys,
)
from focusjax.models.cvae.seq2seq import S2S, TextStates
from focusjax.models.cvae.variational import BagOfWords, VariationalConfig
from focusjax.search.rules import Hypotheses
from focusjax.search.variety import varied_scores
from focusjax.tokens.batches import Batch, Pairs
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import END, PAD

_NONE_EVERY = 6  # of the conditions that are searched, one in so many takes up nothing
_GATE_SCALE = 4.0  # a due token's logit must rise by some ten nats, and soon

# What a written reply's worth is made of, in nats. These were chosen on valid.
_GUIDED, _UNGUIDED = 0.5, 0.5  # its mean log-probability with its focus, and without
_FIT, _PRIOR = 0.2, 0.1  # how well its word suits its place; how likely it is to be taken up
_NO_WORD, _NO_WORDS_PRIOR = -1.1, 0.5  # in their place, for a reply that takes up nothing
_UNSAID = -10.0


class WordCVAEConfig(VariationalConfig):
    name: str = "word_cvae"
    latent_size: PositiveInt = 16
    least_idf: NonNegativeFloat = 4.5
    choice_weight: NonNegativeFloat = 0.1
    rehearsal: Rate = 0.6
    draws: Annotated[int, Field(ge=_NONE_EVERY, le=200)] = 12
    latent_scale: NonNegativeFloat = 0.2


class Drawn(NamedTuple):
    span: Int[Array, "batch condition longest"]
    covered: Bool[Array, "batch condition source"]
    log_prior: Float[Array, "batch condition"]


class WordPrior(nn.Module):
    """How likely a reply is to take up each allowed span of the post, or none."""

    size: int

    @nn.compact
    def __call__(
        self, post: TextStates, source: spans.Text, idf: Array, allowed: spans.Spans
    ) -> Float[Array, "batch span"]:
        to_the_end = post.mask[:, ::-1].cumsum(-1)[:, ::-1]
        times = (source[:, :, None] == source[:, None]).sum(-1)
        facts = jnp.stack([jnp.log1p(to_the_end) - 2, jnp.log(times), idf[source] / 2 - 3], -1)
        mean = jnp.broadcast_to(post.mean[:, None], post.states.shape)
        edges = Dense(2 * self.size, name="edges")(jnp.concatenate([post.states, mean, facts], -1))
        first, last = jnp.split(edges, 2, axis=-1)
        lengths = self.param("lengths", nn.initializers.zeros, (spans.LONGEST, self.size))
        scores = Dense(1, name="span")(jnp.tanh(first[:, :, None] + spans.windows(last) + lengths))
        none = Dense(1, name="none")(post.mean)[:, 0] + 3  # which is the commonest by far
        always = jnp.ones(len(none), bool)
        return masked_log_softmax(spans.flat(scores[..., 0], none), spans.flat(allowed, always))


class WordCVAE(S2S):
    config: WordCVAEConfig

    config_class = WordCVAEConfig

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        return [Stage("cvae", cls(config, sizes), annealing_steps=config.annealing_steps)]

    @property
    def traits(self) -> Traits:
        return super().traits._replace(shortlist=1)

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return max(self.config.draws, 2 * wanted)

    @nn.nowrap
    def counted(self, train: Pairs, codec: Codec) -> Params:
        return spans.count_lexicon(train.target, codec, self.sizes, self.config.least_idf)

    def setup(self) -> None:
        super().setup()
        config, size = self.config, self.config.hidden_size
        self.lexicon = spans.lexicon_of(self)
        self.word_prior = WordPrior(config.attention_size)
        self.prior = latent.GaussianNetwork(config.latent_size)
        self.recognition = latent.GaussianNetwork(config.latent_size)
        self.bag_of_words = BagOfWords(size, self.sizes.vocabulary, config.bag_of_words)
        self.latent_state, self.word_state, self.gate = Dense(size), Dense(size), Dense(1)
        self.progress = self.param("progress", nn.initializers.normal(0.3), (spans.LONGEST, size))

    # The decoder

    def meaning(self, span: Int[Array, "*batch longest"]) -> Float[Array, "*batch hidden"]:
        """From the embeddings alone, so that a rehearsed word and one of the post look alike."""
        return self.word_state(masked_mean(self.embed(span), span != PAD)) * (span[..., :1] != PAD)

    def reminder(self, meaning: Array, said: Array, due: Array) -> Float[Array, "... hidden"]:
        """Joins each input until the span is said."""
        how_far = self.progress[jnp.minimum(said, spans.LONGEST - 1)]
        return (meaning + how_far) * (due != PAD)[..., None]

    def favouring(self, due: Array, outputs: Array, context: Array) -> Float[Array, "... vocab"]:
        """Eq. 7, with a gated bonus for the token that is due."""
        is_due = (jnp.arange(self.sizes.vocabulary) == due[..., None]) & (due != PAD)[..., None]
        return self.logits(outputs, context) + jnp.where(
            is_due, _GATE_SCALE * self.gate(outputs), 0
        )

    def reply_logits(
        self, post: TextStates, span: Array, z: Array, target: Int[Array, "batch target"]
    ) -> Float[Array, "batch target vocab"]:
        said, meaning = spans.progress(span, target), self.meaning(span)
        due, first = spans.due(span[:, None], said), post.mean + meaning + self.latent_state(z)
        outputs = self.read_reply(target, first, self.reminder(meaning[:, None], said, due))
        memory = self.remember(post)
        context = (self.attend(memory, outputs[:, None], 0.0) @ memory.states)[:, 0]
        return self.favouring(due, outputs, context)

    # Training

    def loss(self, batch: Batch) -> Terms:
        source, target = self.sizes.known(batch.source), self.sizes.known(batch.target)
        post, reply, lexicon = self.encode(source), self.encode(target), self.lexicon
        keys = jax.vmap(jax.random.split)(pair_keys(self.make_rng("latent"), batch)[:, 0])
        luck = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(keys[:, 1])

        repeated = spans.repeated(source, target, lexicon)
        takes_up = repeated.any((1, 2))
        taken = spans.flat(repeated, ~takes_up)
        word_prior = self.word_prior(post, source, lexicon.idf, spans.telling(source, lexicon))
        choice = -word_prior.mean(-1, where=taken) - jnp.log(taken.sum(-1))  # the focus's KL
        span = spans.draw(source, taken, luck[:, 0])
        if self.has_rng("dropout"):
            rehearsing = ~takes_up & (luck[:, 1] < self.config.rehearsal)
            span = jnp.where(rehearsing[:, None], spans.own_word(target, lexicon, luck[:, 0]), span)

        known = jnp.concatenate([post.mean, self.meaning(span)], axis=-1)
        prior, posterior = self.prior(known), self.recognition(jnp.hstack([known, reply.mean]))
        kl, z = latent.kl_divergence(posterior, prior), posterior.sample(keys[:, :1])[:, 0]
        sequence, nll = self.reply_loss(self.reply_logits(post, span, z, target), target)
        own = {
            "choice": choice,
            "takes_up": takes_up.astype(float),
            "kl_by_unit": kl,
            "kl_penalty": jnp.maximum(kl, self.config.free_bits).sum(-1),
            "bag_of_words": self.bag_of_words(known, z, target, reply.mask),
        }
        return Terms(own, {"sequence": sequence, "bound": nll + kl.sum(-1) + choice})

    @nn.nowrap
    def loss_weights(self, step: Any) -> dict[str, Any]:
        return self.config.weights(step) | {"choice": self.config.choice_weight}

    @nn.nowrap
    def summarize(self, means: dict[str, Any]) -> dict[str, float]:
        return super().summarize(means) | latent.usage(means["kl_by_unit"])

    # The search

    def choose(self, given: Given) -> Drawn:
        """The likeliest spans that share no telling token, over and over; or the marked words."""
        source, lexicon = self.sizes.known(given.source), self.lexicon
        marks = jnp.broadcast_to(given.emphasis, source[:, None].shape)[:, 0] > 0
        source, marked = spans.marked(source, marks, lexicon)
        steered = marked.any((1, 2))
        allowed = jnp.where(steered[:, None, None], marked, spans.telling(source, lexicon))
        prior = self.word_prior(given.encoding, source, lexicon.idf, allowed)
        every, rows = spans.tokens_of(source), jnp.arange(len(source))
        none, covers = every.shape[1] - 1, jnp.asarray(spans.places(source.shape[1]))

        def take(left: Array, rests: Array) -> tuple[Array, Array]:
            left = jnp.where(left.any((1, 2), keepdims=True), left, allowed)
            open_to = spans.flat(left, steered) & (steered | ~rests)[:, None]
            best = jnp.where(open_to, prior, -jnp.inf)[:, :-1].argmax(-1)
            place = jnp.where(open_to[:, :-1].any(-1), best, none)
            # A marked word is used up where it stands, and any other wherever it occurs.
            same = (source[:, :, None] == every[rows, place][:, None]).any(-1)
            used = jnp.where(steered[:, None], covers[place], same & (lexicon.content[source] > 0))
            return left & (spans.windows(used).cumsum(-1) == 0), place

        turns = jnp.arange(1, given.keys.shape[1] + 1)
        place = jax.lax.scan(take, allowed, turns % _NONE_EVERY == 0)[1].T
        shown = covers[place] & (marks | ~steered[:, None])[:, None]
        return Drawn(every[rows[:, None], place], shown, prior[rows[:, None], place])

    def start(self, given: Given) -> Start:
        post, (span, covered, log_prior) = given.encoding, self.choose(given)
        meaning = self.meaning(span)
        mean = jnp.broadcast_to(post.mean[:, None], meaning.shape)
        prior = self.prior(jnp.concatenate([mean, meaning], axis=-1))
        noise = prior.sample(given.keys[..., None])[:, :, 0] - prior.mean
        first = mean + meaning + self.latent_state(prior.mean + self.config.latent_scale * noise)
        return Start(
            (self.remember(post), span[:, :, None], meaning[:, :, None]),
            ((first,) * len(self.decoder), jnp.zeros(log_prior.shape, int)),
            log_prior - jnp.log((covered[:, :, None] == covered[:, None]).all(-1).sum(-1)),
            covered / jnp.maximum(covered.sum(-1, keepdims=True), 1),
        )

    def step(self, memory: Any, state: Any, tokens: Beams, emphasis: Emphasis) -> Step:
        (post, span, meaning), (layers, said) = memory, state
        said = spans.advance(span, said, tokens)
        due = spans.due(span, said)
        output, layers = self.read_token(tokens, layers, self.reminder(meaning, said, due))
        attention = self.attend(post, output, 0.0)
        logits = self.favouring(due, output, attention @ post.states)
        return Step(NextToken.softmax(logits), (layers, said), attention)

    def rescore(self, given: Given, found: Hypotheses) -> Float[Array, "batch condition n"]:
        """A forced word is unlikely in its place, to a decoder that was not told of it."""
        drawn, (batch, conditions, n, _) = self.choose(given), found.tokens.shape
        span, _, log_prior = (jax.lax.collapse(x.repeat(n, axis=1), 0, 2) for x in drawn)
        replies = jnp.pad(jax.lax.collapse(found.tokens, 0, 3), ((0, 0), (0, 1)))
        lengths = (replies != PAD).sum(-1)
        replies = jnp.where(jnp.arange(replies.shape[1]) == lengths[:, None], END, replies)

        post = jax.tree.map(lambda x: x.repeat(conditions * n, axis=0), given.encoding)
        z = self.prior(jnp.hstack([post.mean, jnp.zeros_like(post.mean)])).mean
        unguided = log_softmax_at(self.reply_logits(post, 0 * span, z, replies), replies)
        unguided = jnp.where(replies != PAD, unguided, 0.0)

        # The word's first token, against how common it is; and the two tokens after its last.
        is_said = spans.due(span[:, None], spans.progress(span, replies)) == PAD
        after, rows = is_said.argmax(-1), jnp.arange(len(span))
        begun = unguided[rows, after - (span != PAD).sum(-1)] + self.lexicon.idf[span[:, 0]]
        followed = unguided[rows, after] + jnp.pad(unguided, ((0, 0), (0, 1)))[rows, after + 1]
        of_word = _FIT * (begun + followed) + _PRIOR * log_prior
        of_word = jnp.where(is_said.any(-1), of_word, _UNSAID)
        of_word = jnp.where(span[:, 0] == PAD, _NO_WORD + _NO_WORDS_PRIOR * log_prior, of_word)
        worth = (
            _GUIDED * found.scores.ravel() + _UNGUIDED * unguided.sum(-1) / (lengths + 1) + of_word
        )
        pool = jax.tree.map(
            lambda x: x.reshape(batch, conditions * n, *x.shape[1:]), (worth, replies, span)
        )
        return varied_scores(*pool).reshape(found.scores.shape)
