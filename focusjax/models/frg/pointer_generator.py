"""The pointer-generator and the two training stages, which FRG shares with its baselines.

"Eq." numbers are the FRG paper's.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int, Key

from focusjax.layers import pointer
from focusjax.layers.dropout import Dropout, hashed_bernoulli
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
    """What each step of a search reads."""

    source: Int[Array, "batch source"]
    first: Int[Array, "batch source"]  # This is where each token first occurs.
    encoding: Encoding  # It has an axis for the conditions.
    keys: Float[Array, "*batch #condition source attention"]
    of_focus: Tree  # This is the focus's weights in FRG, and its id in the baselines.

    @classmethod
    def of(cls, source: Array, encoding: Encoding, keys: Array, of_focus: Tree) -> "Memory":
        return cls(source, pointer.first_positions(source), encoding, keys, of_focus)


class PointerGenerator(Model):
    config: PointerConfig
    focal: bool  # This is true in stage 2, which learns from the labels.

    stacked: ClassVar[tuple[str, ...]] = ()  # These weights have a first axis of focuses.

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        """Returns the stages of section 4.4. Stage 1's one decoder is copied to every focus."""
        warm_up = cls(config, sizes, focal=False)
        if not config.ranker:
            return [Stage("warm-up", warm_up)]
        if not sizes.focuses:
            notice = "no focus labels: training stage 1 alone, with one decoder and no ranker"
            return [Stage("warm-up", warm_up, notice=notice)]
        focal = cls(config, sizes, focal=True)
        scale = config.focal_learning_rate_scale
        return [
            Stage("warm-up", warm_up),
            Stage("focal", focal, labelled_only=True, learning_rate_scale=scale),
        ]

    @property
    def traits(self) -> Traits:
        focuses = self.sizes.focuses if self.focal else 0
        return Traits(focuses, self.config.copying, self.config.tied, sparse=not self.config.tied)

    @nn.nowrap
    def mix_focuses(self, params: Params, shares: Float[np.ndarray, "new old"]) -> Params:
        stacks = {name: params[name] for name in self.stacked if name in params}
        mixed = jax.tree.map(lambda x: np.tensordot(shares, x, 1) if len(x) > 1 else x, stacks)
        return params | mixed | {"ranker": ranker.mixed(params["ranker"], shares)}

    def setup(self) -> None:
        config = self.config
        shape = self.sizes.vocabulary, config.embedding_size
        self.embed = Embedding(*shape, config.kernel_init, config.tied)
        self.dropout = Dropout(config.dropout)
        self.output_dropout = Dropout(config.output_dropout)
        self.ranker = ranker.Ranker(self.sizes.focuses, kernel_init=config.kernel_init)

    def rank(self, encoding: Encoding) -> Float[Array, "batch focus"]:
        return self.ranker.log_scores(masked_mean(encoding.states, encoding.mask))

    def copyable(self, source: Int[Array, "..."]) -> Array:
        """Marks the tokens that the pointer may copy, which control tokens are not."""
        return (source >= self.sizes.first_piece) & self.config.copying

    def preprocess(self, batch: Batch) -> Batch:
        if not self.config.copying:
            batch = batch._replace(target=self.sizes.known(batch.target))
        elif self.config.hide_words and self.has_rng("dropout"):
            batch = hide_words(batch, self.config.hide_words, self.sizes, self.make_rng("dropout"))
        last_focus = self.sizes.focuses - 1 if self.focal else 0
        return batch._replace(focus=jnp.clip(batch.focus, 0, last_focus))

    def embed_previous(self, batch: Batch) -> Float[Array, "batch target embedding"]:
        return self.dropout(self.embed(self.sizes.known(previous_tokens(batch.target))))

    def log_likelihoods(
        self, batch: Batch, readout: Readout, generated: Float[Array, "batch target"]
    ) -> Float[Array, "batch target"]:
        """Returns the log of Eq. 8 at each word of the reply, from the log of Eq. 6 there."""
        generated = jnp.where(batch.target < self.sizes.vocabulary, generated, LOG_ZERO)
        mixture = pointer.mixture(readout.gate_logit, readout.scores, self.copyable(batch.source))
        return pointer.target_log_probability(mixture, generated, batch.source, batch.target)

    def terms(
        self, batch: Batch, encoding: Encoding, log_likelihoods: Float[Array, "batch target"]
    ) -> Terms:
        """Returns the generation loss of Eq. 9 and 10, and in stage 2 the ranking loss."""
        mask = batch.target != PAD
        nll = -jnp.where(mask, log_likelihoods, 0.0).sum(-1)  # Eq. 9
        generation = nll / jnp.maximum(mask.sum(-1), 1)  # Eq. 10
        if not self.focal:
            return Terms({"generation": generation}, {"bound": nll})
        ranking = ranker.terms(self.rank(encoding), batch.focus)
        return Terms({"generation": generation} | ranking, {"bound": nll + ranking["rank"]})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        """Returns the weights of Eq. 13, where lambda grows with the number of focuses."""
        if not self.focal:
            return {"generation": 1.0}
        return {"generation": 1.0, "rank": self.config.rank_weight * self.sizes.focuses}

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        return super().summarize(means) | (ranker.figures(means) if self.focal else {})

    def next_token_step(
        self,
        memory: Memory,
        readout: Readout,
        logits: Float[Array, "batch condition beam vocab"],
        state: Tree,
        emphasis: Emphasis,
    ) -> Step:
        """Returns Eq. 8 over all words, as one step of a search."""
        next_token = NextToken.softmax(logits)
        if self.config.copying:
            copyable = self.copyable(memory.source[:, None])
            gate = readout.gate_logit
            if isinstance(emphasis, Array):
                gate = pointer.emphasised_gate(gate, readout.scores, emphasis, copyable)
            mixture = pointer.mixture(gate, readout.scores, copyable)
            next_token = pointer.next_token(mixture, next_token, memory.source, memory.first)
        attention = masked_softmax(readout.scores, memory.encoding.mask[:, :, None])
        return Step(next_token, state, attention)


def hide_words(batch: Batch, rate: float, sizes: Sizes, key: Key[Array, ""]) -> Batch:
    """Makes some of each source's words unknown, in its reply too, so that they must be copied.

    This is not in the paper. Subword training text has few unknown words to learn copying from.
    """
    source, target = batch.source, batch.target
    shift = sizes.vocabulary + source.shape[1]  # This is past every id in use.
    rows = jnp.arange(len(source))[:, None]
    in_source = hashed_bernoulli(key, rows * shift + source, rate) & (source >= sizes.first_piece)
    in_target = ((target[:, :, None] == source[:, None]) & in_source[:, None]).any(-1)
    return batch._replace(
        source=jnp.where(in_source, source + shift, source),
        target=jnp.where(in_target, target + shift, target),
    )
