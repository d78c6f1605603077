"""CMHAM (Tao et al. 2018): several attention heads, which a penalty sends to different words.

Training mixes the heads' contexts. The search writes one reply with each head alone.
"""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int
from pydantic import PositiveInt

from focusjax.core.config import Rate
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_mean
from focusjax.models.base import Terms
from focusjax.models.cvae.s2s import S2S, Memory
from focusjax.models.cvae.seq2seq import Encoding, GRUConfig
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD


class CMHAMConfig(GRUConfig):
    name: str = "cmham"
    heads: PositiveInt = 5
    penalty_weight: Rate = 0.05


def overlap_penalty(
    attention: Float[Array, "batch head time source"], steps: Bool[Array, "batch time"]
) -> Float[Array, " batch"]:
    """|A A' - I|^2, where a row of A is one head's mean attention. 0 if each has its own word."""
    means = masked_mean(attention, steps[:, None])
    return ((means @ means.mT - jnp.eye(means.shape[1])) ** 2).sum((1, 2))


class CMHAM(S2S):
    config: CMHAMConfig

    config_class = CMHAMConfig

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return self.config.heads

    def setup(self) -> None:
        super().setup()
        self.spaces = Dense(self.config.heads * self.config.hidden_size, use_bias=False)
        self.head_weights = Dense(self.config.heads)

    def branch(
        self, post: Encoding, keys: Array | None = None
    ) -> tuple[Memory, Float[Array, "batch head"]]:
        # Each head's projection is I + W, which keeps the embeddings that a tied output reads.
        moved = self.spaces(post.states).reshape(*post.mask.shape, self.config.heads, -1)
        states = post.states[:, None] + moved.swapaxes(1, 2)
        memory = self.remember(post)._replace(states=states, keys=self.attention.keys(states))
        return memory, nn.log_softmax(self.head_weights(post.mean))

    def loss(self, batch: Batch) -> Terms:
        post, target = (
            self.encode(batch.source, batch.source != PAD),
            self.sizes.known(batch.target),
        )
        memory, log_weights = self.branch(post)
        outputs = self.read_reply(target, post.mean)
        attention = self.attend(memory, outputs[:, None], 0.0)
        context = (jnp.exp(log_weights)[..., None, None] * (attention @ memory.states)).sum(1)
        sequence, bound = self.reply_loss(self.logits(outputs, context), target)
        penalty = overlap_penalty(attention, target != PAD)
        # Its weight is against a whole reply's loss, so both are divided by the tokens.
        return Terms({}, {"sequence": sequence, "penalty": penalty, "bound": bound})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        return {"sequence": 1 - self.config.penalty_weight, "penalty": self.config.penalty_weight}
