"""What FRG shares with its paper's baselines: the pointer-generator's loss and next word, and
the two stages. "Eq." numbers are that paper's."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int, Key

from focusjax.layers import pointer
from focusjax.layers.dropout import Dropout, drawn
from focusjax.layers.embedding import Embedding
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.masking import LOG_ZERO, masked_mean, masked_softmax
from focusjax.models import ranker
from focusjax.models.base import (
    Emphasis,
    Model,
    Params,
    Sizes,
    Stage,
    Step,
    Terms,
    Traits,
    Tree,
    previous_tokens,
)
from focusjax.models.frg.config import PointerConfig
from focusjax.models.frg.decoder import Readout
from focusjax.models.frg.encoder import Encoding
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD


class Memory(NamedTuple):
    source: Int[Array, "batch source"]
    first: Int[Array, "batch source"]  # where each token first occurs
    encoding: Encoding  # with an axis for the conditions
    keys: Float[Array, "*batch #condition source attention"]
    own: Tree  # what belongs to the focus that is written for

    @classmethod
    def of(cls, source: Array, encoding: Encoding, keys: Array, own: Tree) -> "Memory":
        return cls(source, pointer.first_positions(source), encoding, keys, own)


class PointerGenerator(Model):
    config: PointerConfig
    sizes: Sizes
    focal: bool  # stage 2, which learns from the labels

    stacked: ClassVar[tuple[str, ...]] = ()  # the weights whose first axis is the focus

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        """Section 4.4. What stage 1 has one of is broadcast to every focus in stage 2."""
        shared, focal = cls(config, sizes, focal=False), cls(config, sizes, focal=True)
        if not config.ranker:
            return [Stage("warm-up", shared)]
        if not sizes.focuses:
            notice = "no focus labels: training stage 1 alone, with one decoder and no ranker"
            return [Stage("warm-up", shared, notice=notice)]
        scale = config.focal_learning_rate_scale
        return [
            Stage("warm-up", shared),
            Stage("focal", focal, labelled_only=True, learning_rate_scale=scale),
        ]

    @property
    def traits(self) -> Traits:
        tied = self.config.tied
        return Traits(self.sizes.focuses * self.focal, self.config.copying, tied, sparse=not tied)

    @nn.nowrap
    def mix_focuses(self, params: Params, shares: Float[np.ndarray, "new old"]) -> Params:
        stacks = {name: params[name] for name in self.stacked if name in params}
        mixed = jax.tree.map(lambda x: np.tensordot(shares, x, 1) if len(x) > 1 else x, stacks)
        return params | mixed | {"ranker": ranker.mixed(params["ranker"], shares)}

    def setup(self) -> None:
        config, vocabulary = self.config, self.sizes.vocabulary
        self.embed = Embedding(vocabulary, config.embedding_size, config.kernel_init, config.tied)
        self.dropout = Dropout(config.dropout)
        self.output_dropout = Dropout(config.output_dropout)
        self.ranker = ranker.Ranker(self.sizes.focuses, kernel_init=config.kernel_init)

    def rank(self, encoding: Encoding) -> Float[Array, "batch focus"]:
        return self.ranker.log_scores(masked_mean(encoding.states, encoding.mask))

    def copyable(self, source: Int[Array, "..."]) -> Array:
        """Control tokens are not copied."""
        return (source >= self.sizes.first_piece) & self.config.copying

    def prepared(self, batch: Batch) -> Batch:
        if not self.config.copying:
            batch = batch._replace(target=self.sizes.known(batch.target))
        elif self.config.hide_words and self.has_rng("dropout"):
            batch = hide_words(batch, self.config.hide_words, self.sizes, self.make_rng("dropout"))
        most = self.sizes.focuses - 1 if self.focal else 0
        return batch._replace(focus=jnp.clip(batch.focus, 0, most))

    def reply_inputs(self, batch: Batch) -> Float[Array, "batch target embedding"]:
        return self.dropout(self.embed(self.sizes.known(previous_tokens(batch.target))))

    def log_likelihoods(
        self, batch: Batch, reading: Readout, generated: Float[Array, "batch target"]
    ) -> Float[Array, "batch target"]:
        """Eq. 8. `generated` is the log of Eq. 6 at each word of the reply, or at UNK for it."""
        generated = jnp.where(batch.target < self.sizes.vocabulary, generated, LOG_ZERO)
        mixture = pointer.mixture(reading.gate_logit, reading.scores, self.copyable(batch.source))
        return pointer.target_log_probability(mixture, generated, *batch[:2])

    def terms(
        self, batch: Batch, encoding: Encoding, log_likelihoods: Float[Array, "batch target"]
    ) -> Terms:
        focus, mask = batch.focus, batch.target != PAD
        nll = -jnp.where(mask, log_likelihoods, 0.0).sum(-1)  # Eq. 9
        generation = nll / jnp.maximum(mask.sum(-1), 1)  # Eq. 10
        if not self.focal:
            return Terms({"generation": generation}, {"bound": nll})
        ranking = ranker.terms(self.rank(encoding), focus)
        return Terms({"generation": generation} | ranking, {"bound": nll + ranking["rank"]})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        """Eq. 13."""
        if not self.focal:
            return {"generation": 1.0}
        return {"generation": 1.0, "rank": self.config.rank_weight * self.sizes.focuses}

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        return super().summarize(means) | (ranker.figures(means) if self.focal else {})

    def next_step(
        self,
        memory: Memory,
        reading: Readout,
        logits: Float[Array, "batch condition beam vocab"],
        state: Tree,
        emphasis: Emphasis,
    ) -> Step:
        next_token = NextToken.softmax(logits)
        if self.config.copying:
            copyable, gate = self.copyable(memory.source[:, None]), reading.gate_logit
            if isinstance(emphasis, Array):
                gate = pointer.emphasised_gate(gate, reading.scores, emphasis, copyable)
            mixture = pointer.mixture(gate, reading.scores, copyable)
            next_token = pointer.next_token(mixture, next_token, memory.source, memory.first)
        attention = masked_softmax(reading.scores, memory.encoding.mask[:, :, None])
        return Step(next_token, state, attention)


def hide_words(batch: Batch, rate: float, sizes: Sizes, key: Key[Array, ""]) -> Batch:
    """Make some of each source's words unknown, in its reply too, so that they must be copied.

    Not in the paper. Subword training text has few unknown words to learn copying from.
    """
    source, target = batch.source, batch.target
    shift = sizes.vocabulary + source.shape[1]  # past every id in use
    rows = jnp.arange(len(source))[:, None]
    in_source = drawn(key, rows * shift + source, rate) & (source >= sizes.first_piece)
    in_target = ((target[:, :, None] == source[:, None]) & in_source[:, None]).any(-1)
    return batch._replace(source=source + shift * in_source, target=target + shift * in_target)
