"""A CVAE whose focus is the span of the post that the reply repeats, or none.

The focus is discrete, and its posterior is observed: it is whatever the reply repeats. The decoder
is reminded of the span until it has written it. A small Gaussian latent varies the rest of the
sentence. More replies are written than are shown, and those are kept in which the span reads best.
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
from focusjax.models.cvae.seq2seq import S2S, EncodedText
from focusjax.models.cvae.variational import BagOfWords, VariationalConfig
from focusjax.search.rules import Hypotheses
from focusjax.search.variety import varied_scores
from focusjax.tokens.batches import Batch, Pairs
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import END, PAD

_NONE_EVERY = 6  # One in this many of the searched conditions has no span.
_GATE_SCALE = 4.0  # The pending token's logit must be able to rise by some ten nats, and soon.

# These make up a reply's final score, in nats. They were chosen on the validation split.
_GUIDED_WEIGHT = 0.5  # It weighs the reply's mean log-probability given its span.
_UNGUIDED_WEIGHT = 0.5  # It weighs the mean log-probability without the span.
_FIT_WEIGHT = 0.2  # It weighs how well the span suits its place.
_PRIOR_WEIGHT = 0.1  # It weighs the span's log-prior.
_NO_SPAN_SCORE = -1.1  # This and the next replace those two for a reply without a span.
_NO_SPAN_PRIOR_WEIGHT = 0.5
_UNWRITTEN_SCORE = -10.0  # This replaces them for a reply that never wrote its span.


class WordCVAEConfig(VariationalConfig):
    name: str = "word_cvae"
    latent_size: PositiveInt = 16
    least_idf: NonNegativeFloat = 4.5
    choice_weight: NonNegativeFloat = 0.1
    rehearsal: Rate = 0.6
    draws: Annotated[int, Field(ge=_NONE_EVERY, le=200)] = 12
    latent_scale: NonNegativeFloat = 0.2


class ChosenSpans(NamedTuple):
    span: Int[Array, "batch condition longest"]
    covered: Bool[Array, "batch condition source"]
    log_prior: Float[Array, "batch condition"]


class WordPrior(nn.Module):
    """The log-probability that a reply repeats each allowed span of the post, or none."""

    size: int

    @nn.compact
    def __call__(
        self, post: EncodedText, source: spans.Text, idf: Array, allowed: spans.Spans
    ) -> Float[Array, "batch span"]:
        to_end = post.mask[:, ::-1].cumsum(-1)[:, ::-1]
        counts = (source[:, :, None] == source[:, None]).sum(-1)
        features = jnp.stack([jnp.log1p(to_end) - 2, jnp.log(counts), idf[source] / 2 - 3], -1)
        mean = jnp.broadcast_to(post.mean[:, None], post.states.shape)
        inputs = jnp.concatenate([post.states, mean, features], -1)
        edges = Dense(2 * self.size, name="edges")(inputs)
        first, last = jnp.split(edges, 2, axis=-1)
        lengths = self.param("lengths", nn.initializers.zeros, (spans.MAX_LENGTH, self.size))
        scores = Dense(1, name="span")(jnp.tanh(first[:, :, None] + spans.windows(last) + lengths))
        none = Dense(1, name="none")(post.mean)[:, 0] + 3  # Most replies repeat nothing.
        mask = spans.flatten(allowed, jnp.ones(len(none), bool))
        return masked_log_softmax(spans.flatten(scores[..., 0], none), mask)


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
        config = self.config
        size = config.hidden_size
        self.lexicon = spans.lexicon_of(self)
        self.word_prior = WordPrior(config.attention_size)
        self.prior = latent.GaussianNetwork(config.latent_size)
        self.recognition = latent.GaussianNetwork(config.latent_size)
        self.bag_of_words = BagOfWords(config, self.sizes.vocabulary)
        self.latent_state = Dense(size)
        self.word_state = Dense(size)
        self.gate = Dense(1)
        shape = spans.MAX_LENGTH, size
        self.progress = self.param("progress", nn.initializers.normal(0.3), shape)

    def embed_span(self, span: Int[Array, "*batch longest"]) -> Float[Array, "*batch hidden"]:
        """Uses the embeddings alone, so that a span of the reply and one of the post look alike."""
        embedding = self.word_state(masked_mean(self.embed(span), span != PAD))
        return jnp.where(span[..., :1] != PAD, embedding, 0.0)

    def guided_logits(
        self, pending: Array, outputs: Array, context: Array
    ) -> Float[Array, "... vocab"]:
        """Returns the logits of Eq. 7, with a gated bonus for the span's pending token."""
        pending = pending[..., None]
        is_pending = (jnp.arange(self.sizes.vocabulary) == pending) & (pending != PAD)
        logits = self.logits(outputs, context)
        return logits + jnp.where(is_pending, _GATE_SCALE * self.gate(outputs), 0)

    def reply_logits(
        self, post: EncodedText, span: Array, z: Array, target: Int[Array, "batch target"]
    ) -> Float[Array, "batch target vocab"]:
        """Returns the logits of each step under teacher forcing."""
        matched = spans.matched_lengths(span, target)
        pending = spans.pending_token(span[:, None], matched)
        embedding = self.embed_span(span)
        first = post.mean + embedding + self.latent_state(z)
        reminder = spans.reminder(embedding[:, None], self.progress, matched, pending)
        outputs = self.teacher_force(target, first, reminder)
        memory = self.make_memory(post)
        context = (self.attend(memory, outputs[:, None], 0.0) @ memory.states)[:, 0]
        return self.guided_logits(pending, outputs, context)

    def loss(self, batch: Batch) -> Terms:
        lexicon = self.lexicon
        source, target = self.sizes.known(batch.source), self.sizes.known(batch.target)
        post, reply = self.encode(source), self.encode(target)
        keys = jax.vmap(jax.random.split)(pair_keys(self.make_rng("latent"), batch)[:, 0])
        span_noise, guide_noise = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(keys[:, 1]).T

        repeated = spans.repeated(source, target, lexicon)
        repeats = repeated.any((1, 2))
        observed = spans.flatten(repeated, ~repeats)
        log_prior = self.word_prior(post, source, lexicon.idf, spans.informative(source, lexicon))
        span_kl = -log_prior.mean(-1, where=observed) - jnp.log(observed.sum(-1))
        span = spans.sample(source, observed, span_noise)
        if self.has_rng("dropout"):
            rehearses = ~repeats & (guide_noise < self.config.rehearsal)
            from_reply = spans.sample_from_reply(target, lexicon, span_noise)
            span = jnp.where(rehearses[:, None], from_reply, span)

        summary = jnp.concatenate([post.mean, self.embed_span(span)], axis=-1)
        prior = self.prior(summary)
        posterior = self.recognition(jnp.hstack([summary, reply.mean]))
        kl = latent.kl_divergence(posterior, prior)
        z = posterior.sample(keys[:, :1])[:, 0]
        sequence, nll = self.reply_loss(self.reply_logits(post, span, z, target), target)
        per_example = {
            "choice": span_kl,
            "takes_up": repeats.astype(float),
            "kl_by_unit": kl,
            "kl_penalty": jnp.maximum(kl, self.config.free_bits).sum(-1),
            "bag_of_words": self.bag_of_words(summary, z, target, reply.mask),
        }
        return Terms(per_example, {"sequence": sequence, "bound": nll + kl.sum(-1) + span_kl})

    @nn.nowrap
    def loss_weights(self, step: Any) -> dict[str, Any]:
        return self.config.weights(step) | {"choice": self.config.choice_weight}

    @nn.nowrap
    def summarize(self, means: dict[str, Any]) -> dict[str, float]:
        return super().summarize(means) | latent.kl_summary(means["kl_by_unit"])

    def choose_spans(self, given: Given) -> ChosenSpans:
        """Gives each condition the likeliest span that shares no rare token with an earlier one.

        When none is left, it starts over. If words are marked, only they are chosen.
        """
        source = self.sizes.known(given.source)
        marks = jnp.broadcast_to(given.emphasis, source[:, None].shape)[:, 0] > 0
        source, marked = spans.marked(source, marks, self.lexicon)
        steered = marked.any((1, 2))
        allowed = jnp.where(steered[:, None, None], marked, spans.informative(source, self.lexicon))
        prior = self.word_prior(given.encoding, source, self.lexicon.idf, allowed)
        span_tokens = spans.tokens_of(source)
        covers = jnp.asarray(spans.positions(source.shape[1]))
        rows = jnp.arange(len(source))

        def take(unused: Array, takes_none: Array) -> tuple[Array, Array]:
            unused = jnp.where(unused.any((1, 2), keepdims=True), unused, allowed)
            candidates = spans.flatten(unused, steered) & (steered | ~takes_none)[:, None]
            best = jnp.where(candidates, prior, -jnp.inf)[:, :-1].argmax(-1)
            index = jnp.where(candidates[:, :-1].any(-1), best, span_tokens.shape[1] - 1)
            # A marked word is used up where it stands, and any other wherever it occurs.
            same = (source[:, :, None] == span_tokens[rows, index][:, None]).any(-1)
            same &= self.lexicon.content[source] > 0
            used = jnp.where(steered[:, None], covers[index], same)
            return unused & (spans.windows(used).cumsum(-1) == 0), index

        takes_none = jnp.arange(1, given.keys.shape[1] + 1) % _NONE_EVERY == 0
        index = jax.lax.scan(take, allowed, takes_none)[1].T
        covered = covers[index] & (marks | ~steered[:, None])[:, None]
        return ChosenSpans(span_tokens[rows[:, None], index], covered, prior[rows[:, None], index])

    def start(self, given: Given) -> Start:
        span, covered, log_prior = self.choose_spans(given)
        embedding = self.embed_span(span)
        mean = jnp.broadcast_to(given.encoding.mean[:, None], embedding.shape)
        prior = self.prior(jnp.concatenate([mean, embedding], axis=-1))
        noise = prior.sample(given.keys[..., None])[:, :, 0] - prior.mean
        first = mean + embedding + self.latent_state(prior.mean + self.config.latent_scale * noise)
        copies = (covered[:, :, None] == covered[:, None]).all(-1).sum(-1)
        return Start(
            memory=(self.make_memory(given.encoding), span[:, :, None], embedding[:, :, None]),
            state=((first,) * len(self.decoder), jnp.zeros(log_prior.shape, int)),
            log_prior=log_prior - jnp.log(copies),
            focus=covered / jnp.maximum(covered.sum(-1, keepdims=True), 1),
        )

    def step(self, memory: Any, state: Any, tokens: Beams, emphasis: Emphasis) -> Step:
        post, span, embedding = memory
        layers, matched = state
        matched = spans.advance(span, matched, tokens)
        pending = spans.pending_token(span, matched)
        reminder = spans.reminder(embedding, self.progress, matched, pending)
        output, layers = self.decode_step(tokens, layers, reminder)
        attention = self.attend(post, output, 0.0)
        logits = self.guided_logits(pending, output, attention @ post.states)
        return Step(NextToken.softmax(logits), (layers, matched), attention)

    def rescore(self, given: Given, found: Hypotheses) -> Float[Array, "batch condition n"]:
        """Also scores each reply without its span, since a forced word is then unlikely."""
        batch, conditions, n, _ = found.tokens.shape
        chosen = self.choose_spans(given)
        span, _, log_prior = (jax.lax.collapse(x.repeat(n, axis=1), 0, 2) for x in chosen)
        replies = jnp.pad(jax.lax.collapse(found.tokens, 0, 3), ((0, 0), (0, 1)))
        lengths = (replies != PAD).sum(-1)
        replies = jnp.where(jnp.arange(replies.shape[1]) == lengths[:, None], END, replies)

        post = jax.tree.map(lambda x: x.repeat(conditions * n, axis=0), given.encoding)
        z = self.prior(jnp.hstack([post.mean, jnp.zeros_like(post.mean)])).mean
        unguided = log_softmax_at(self.reply_logits(post, 0 * span, z, replies), replies)
        unguided = jnp.where(replies != PAD, unguided, 0.0)

        scores = _GUIDED_WEIGHT * found.scores.ravel()
        scores += _UNGUIDED_WEIGHT * unguided.sum(-1) / (lengths + 1)
        scores += self._span_score(span, log_prior, replies, unguided)
        pool = jax.tree.map(
            lambda x: x.reshape(batch, conditions * n, *x.shape[1:]), (scores, replies, span)
        )
        return varied_scores(*pool).reshape(found.scores.shape)

    def _span_score(self, span: Array, log_prior: Array, replies: Array, unguided: Array) -> Array:
        """Judges the span's first token against how common it is, and the two after its last."""
        is_written = spans.pending_token(span[:, None], spans.matched_lengths(span, replies)) == PAD
        after = is_written.argmax(-1)
        rows = jnp.arange(len(span))
        begun = unguided[rows, after - (span != PAD).sum(-1)] + self.lexicon.idf[span[:, 0]]
        followed = unguided[rows, after] + jnp.pad(unguided, ((0, 0), (0, 1)))[rows, after + 1]
        score = _FIT_WEIGHT * (begun + followed) + _PRIOR_WEIGHT * log_prior
        score = jnp.where(is_written.any(-1), score, _UNWRITTEN_SCORE)
        without_span = _NO_SPAN_SCORE + _NO_SPAN_PRIOR_WEIGHT * log_prior
        return jnp.where(span[:, 0] == PAD, without_span, score)
