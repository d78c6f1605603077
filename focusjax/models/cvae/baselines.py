"""MMI-bidi (Li et al. 2016): S2S's beams, reranked by how well each one predicts the post."""

from typing import Annotated, Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int
from pydantic import Field

from focusjax.models.base import Terms
from focusjax.models.cvae.s2s import S2S
from focusjax.models.cvae.seq2seq import GRUConfig
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD


class MMIConfig(GRUConfig):
    name: str = "mmi"
    candidates: Annotated[int, Field(ge=1, le=1000)] = 20
    backward_weight: Annotated[float, Field(ge=0, le=1)] = 0.5


class MMI(S2S):
    """The two directions share no weights. They are trained side by side, on the same batches."""

    config: MMIConfig

    config_class = MMIConfig

    @property
    def reads_whole_table(self) -> bool:
        return True

    @property
    def shortlist(self) -> int:
        return self.config.candidates

    def setup(self) -> None:
        super().setup()
        self.backward = S2S(self.config, self.sizes)

    def backward_terms(
        self, source: Int[Array, "batch source"], reply: Int[Array, "batch target"]
    ) -> dict[str, Float[Array, " batch"]]:
        lengths = (source != PAD).sum(-1)
        post = jnp.pad(source, ((0, 0), (0, 1))).at[jnp.arange(len(source)), lengths].set(END)
        swapped = Batch(jnp.where(reply == END, PAD, reply), post, jnp.zeros_like(lengths))
        return self.backward.loss(swapped).per_token

    def loss(self, batch: Batch) -> Terms:
        forward, backward = super().loss(batch).per_token, self.backward_terms(*batch[:2])
        # The forward bound alone picks the checkpoint: posts repeat, so the other can overfit.
        return Terms({}, forward | {"backward": backward["sequence"]})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        return {"sequence": 1.0, "backward": 1.0}

    def rescore(
        self,
        source: Int[Array, "batch source"],
        replies: Int[Array, "batch condition n length"],
        scores: Float[Array, "batch condition n"],
    ) -> Float[Array, "batch condition n"]:
        """Both directions count by their mean log-probability, which needs no bonus for length."""
        posts = jnp.repeat(source, scores[0].size, axis=0)
        surprise = self.backward_terms(posts, replies.reshape(len(posts), -1))["bound"]
        backward = (-surprise / ((posts != PAD).sum(-1) + 1)).reshape(scores.shape)
        mixed = scores + self.config.backward_weight * (backward - scores)
        return jnp.where(jnp.isfinite(scores), mixed, scores)
