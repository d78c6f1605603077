"""MARM (Zhou et al. 2017): a reply comes from one of a few latent mechanisms, by a diverter."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float
from pydantic import PositiveInt

from focusjax.layers.kernels.products import Dense
from focusjax.models.base import Terms
from focusjax.models.cvae.s2s import S2S, Memory
from focusjax.models.cvae.seq2seq import Encoding, GRUConfig
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD


class MARMConfig(GRUConfig):
    name: str = "marm"
    mechanisms: PositiveInt = 5


class MARM(S2S):
    config: MARMConfig

    config_class = MARMConfig

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return self.config.mechanisms

    def setup(self) -> None:
        super().setup()
        size = self.config.hidden_size
        shape = self.config.mechanisms, size
        self.mechanisms = self.param("mechanisms", nn.initializers.normal(0.2), shape)
        self.maxout = Dense(2 * size)
        self.diverter = Dense(size, use_bias=False)

    def branch(
        self, post: Encoding, keys: Array | None = None
    ) -> tuple[Memory, Float[Array, "batch mechanism"]]:
        summary = jnp.maximum(*jnp.split(self.maxout(post.mean), 2, axis=-1))
        log_prior = nn.log_softmax(self.diverter(summary) @ self.mechanisms.T)
        guide = jnp.broadcast_to(self.mechanisms, (*log_prior.shape, self.config.hidden_size))
        return self.remember(post, guide), log_prior

    def loss(self, batch: Batch) -> Terms:
        """The likelihood of the whole reply, averaged over the mechanisms by the diverter."""
        post = self.encode(batch.source, batch.source != PAD)
        memory, log_prior = self.branch(post)
        each = self.decode(post, memory, batch.target)
        sequence, bound = (-nn.logsumexp(log_prior - loss, axis=-1) for loss in each)
        return Terms({}, {"sequence": sequence, "bound": bound})
