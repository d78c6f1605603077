"""The CVAE paper's baselines that have no sampled latent: MMI, MARM and CMHAM."""

from typing import Annotated, Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field, PositiveInt

from focusjax.core.config import Rate
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_mean
from focusjax.models.base import Given, Terms, Traits
from focusjax.models.cvae.seq2seq import S2S, EncodedText, GRUConfig, PostMemory
from focusjax.search.rules import Hypotheses
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD


class MMIConfig(GRUConfig):
    name: str = "mmi"
    candidates: Annotated[int, Field(ge=1, le=1000)] = 20
    backward_weight: Annotated[float, Field(ge=0, le=1)] = 0.5


class MMI(S2S):
    """S2S, whose beams are reranked by how well each one predicts the post (Li et al. 2016).

    The two directions share no weights. They are trained side by side, on the same batches.
    """

    config: MMIConfig

    config_class = MMIConfig

    @property
    def traits(self) -> Traits:
        return super().traits._replace(sparse=False, shortlist=self.config.candidates)

    def setup(self) -> None:
        super().setup()
        self.backward = S2S(self.config, self.sizes)

    def backward_terms(
        self, source: Int[Array, "batch source"], reply: Int[Array, "batch target"]
    ) -> dict[str, Float[Array, " batch"]]:
        lengths = (source != PAD).sum(-1)
        post = jnp.pad(source, ((0, 0), (0, 1))).at[jnp.arange(len(source)), lengths].set(END)
        swapped = Batch(reply, post, jnp.zeros_like(lengths))
        return self.backward.loss(swapped).per_token

    def loss(self, batch: Batch) -> Terms:
        forward = super().loss(batch).per_token
        backward = self.backward_terms(batch.source, batch.target)
        # The forward bound alone picks the checkpoint: posts repeat, so the other can overfit.
        return Terms({}, forward | {"backward": backward["sequence"]})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        return {"sequence": 1.0, "backward": 1.0}

    def rescore(self, given: Given, found: Hypotheses) -> Float[Array, "batch condition n"]:
        """Mixes the mean log-probabilities of both directions, which need no length bonus."""
        replies, scores = found
        posts = jnp.repeat(given.source, scores[0].size, axis=0)
        nll = self.backward_terms(posts, replies.reshape(len(posts), -1))["bound"]
        backward = (-nll / ((posts != PAD).sum(-1) + 1)).reshape(scores.shape)
        mixed = scores + self.config.backward_weight * (backward - scores)
        return jnp.where(jnp.isfinite(scores), mixed, scores)


class MARMConfig(GRUConfig):
    name: str = "marm"
    mechanisms: PositiveInt = 5


class MARM(S2S):
    """A mixture of latent mechanisms, whose weights come from a diverter (Zhou et al. 2017)."""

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

    def make_conditions(
        self, post: EncodedText, keys: Array | None = None
    ) -> tuple[PostMemory, Float[Array, "batch mechanism"]]:
        summary = jnp.maximum(*jnp.split(self.maxout(post.mean), 2, axis=-1))
        log_prior = nn.log_softmax(self.diverter(summary) @ self.mechanisms.T)
        conditioning = jnp.broadcast_to(
            self.mechanisms, (*log_prior.shape, self.config.hidden_size)
        )
        return self.make_memory(post, conditioning), log_prior

    def loss(self, batch: Batch) -> Terms:
        """Marginalises the likelihood of the whole reply over the mechanisms."""
        post = self.encode(batch.source)
        memory, log_prior = self.make_conditions(post)
        losses = self.decode(post, memory, batch.target)
        sequence, bound = (-nn.logsumexp(log_prior - loss, axis=-1) for loss in losses)
        return Terms({}, {"sequence": sequence, "bound": bound})


class CMHAMConfig(GRUConfig):
    name: str = "cmham"
    heads: PositiveInt = 5
    penalty_weight: Rate = 0.05


def overlap_penalty(
    attention: Float[Array, "batch head time source"], steps: Bool[Array, "batch time"]
) -> Float[Array, " batch"]:
    """Returns |A A' - I|^2, where a row of A is one head's mean attention over the steps."""
    means = masked_mean(attention, steps[:, None])
    return ((means @ means.mT - jnp.eye(means.shape[1])) ** 2).sum((1, 2))


class CMHAM(S2S):
    """Several attention heads, which a penalty sends to different words (Tao et al. 2018).

    Training mixes the heads' contexts. The search writes one reply with each head alone.
    """

    config: CMHAMConfig

    config_class = CMHAMConfig

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return self.config.heads

    def setup(self) -> None:
        super().setup()
        self.spaces = Dense(self.config.heads * self.config.hidden_size, use_bias=False)
        self.head_weights = Dense(self.config.heads)

    def make_conditions(
        self, post: EncodedText, keys: Array | None = None
    ) -> tuple[PostMemory, Float[Array, "batch head"]]:
        # Each head's projection is I + W, which keeps the embeddings that a tied output reads.
        offsets = self.spaces(post.states).reshape(*post.mask.shape, self.config.heads, -1)
        states = post.states[:, None] + offsets.swapaxes(1, 2)
        memory = self.make_memory(post)._replace(states=states, keys=self.attention.keys(states))
        return memory, nn.log_softmax(self.head_weights(post.mean))

    def loss(self, batch: Batch) -> Terms:
        post = self.encode(batch.source)
        target = self.sizes.known(batch.target)
        memory, log_weights = self.make_conditions(post)
        outputs = self.teacher_force(target, post.mean)
        attention = self.attend(memory, outputs[:, None], 0.0)
        context = (jnp.exp(log_weights)[..., None, None] * (attention @ memory.states)).sum(1)
        sequence, bound = self.reply_loss(self.logits(outputs, context), target)
        penalty = overlap_penalty(attention, target != PAD)
        # Its weight is against a whole reply's loss, so both are divided by the tokens.
        return Terms({}, {"sequence": sequence, "penalty": penalty, "bound": bound})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        return {"sequence": 1 - self.config.penalty_weight, "penalty": self.config.penalty_weight}
