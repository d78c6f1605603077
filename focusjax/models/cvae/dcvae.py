"""DCVAE (Gao et al. 2019): the latent is a word, drawn by cluster and then within the cluster.

Stage 1 takes each reply's keyword as the latent. Stage 2 draws it from the posterior.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key
from pydantic import PositiveInt

from focusjax.layers.kernels.products import Dense, matmul
from focusjax.layers.masking import LOG_ZERO, masked_log_softmax, pick
from focusjax.models.base import Params, Sizes, Stage, Terms, Traits, count, occurrences, pair_keys
from focusjax.models.cvae.seq2seq import S2S, PostMemory, TextStates
from focusjax.models.cvae.variational import BagOfWords, VariationalConfig
from focusjax.tokens.batches import Batch, Pairs
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import UNK

_VECTOR_SIZE = 64


class DCVAEConfig(VariationalConfig):
    name: str = "dcvae"
    clusters: PositiveInt = 10


def word_statistics(train: Pairs, sizes: Sizes, clusters: int) -> Params:
    """Each word's idf, and its cluster by k-means over latent semantic vectors."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    replies = occurrences(train.target, sizes)
    idf = np.log((1 + len(train)) / (1 + replies.sum(0))) + 1
    together = (replies + occurrences(train.source, sizes)).T.multiply(idf[:, None])
    left, scales, _ = randomized_svd(together.tocsr(), _VECTOR_SIZE, random_state=0)
    means = KMeans(min(clusters, sizes.vocabulary), n_init=1, random_state=0)
    return {"idf": idf, "cluster": means.fit_predict(normalize(left * scales))}


class WordNetwork(nn.Module):
    """log p(cluster) + log p(word | cluster): the prior network, and likewise the posterior."""

    size: int

    @nn.compact
    def __call__(
        self, summary: Float[Array, "batch input"], members: Bool[Array, "cluster vocab"]
    ) -> Float[Array, "batch vocab"]:
        hidden = jnp.tanh(Dense(self.size, name="hidden")(summary))
        of_cluster = masked_log_softmax(Dense(len(members), name="cluster")(hidden), members.any(1))
        within = masked_log_softmax(Dense(members.shape[1], name="word")(hidden)[:, None], members)
        return jnp.where(members, of_cluster[..., None] + within, LOG_ZERO).max(1)


def _kl(
    posterior: Float[Array, "batch vocab"], prior: Float[Array, "batch vocab"]
) -> Float[Array, " batch"]:
    return (jnp.exp(posterior) * (posterior - prior)).sum(-1)


def _gumbel(keys: Key[Array, "batch sample"], size: int) -> Float[Array, "batch sample size"]:
    return jax.vmap(jax.vmap(lambda key: jax.random.gumbel(key, (size,))))(keys)


class DCVAE(S2S):
    config: DCVAEConfig
    sizes: Sizes
    pretraining: bool = False

    config_class = DCVAEConfig

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        return [
            Stage("keywords", cls(config, sizes, pretraining=True)),
            Stage("dcvae", cls(config, sizes), annealing_steps=config.annealing_steps),
        ]

    @property
    def traits(self) -> Traits:
        return super().traits._replace(sparse=False)

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return wanted

    @nn.nowrap
    def counted(self, train: Pairs, codec: Codec) -> Params:
        return word_statistics(train, self.sizes, self.config.clusters)

    def setup(self) -> None:
        super().setup()
        config, ids = self.config, jnp.arange(self.sizes.vocabulary)
        self.idf = count(self, "idf", jnp.ones(len(ids)))
        cluster = count(self, "cluster", ids % config.clusters).round()
        self.members = (cluster == jnp.arange(config.clusters)[:, None]) & self.sizes.speakable()
        self.prior = WordNetwork(config.hidden_size)
        self.recognition = WordNetwork(config.hidden_size)
        self.latent = Dense(config.hidden_size)
        self.bag_of_words = BagOfWords(
            config.hidden_size, self.sizes.vocabulary, config.bag_of_words
        )

    def guide(
        self, words: Float[Array, "batch sample vocab"]
    ) -> Float[Array, "batch sample hidden"]:
        """From the embeddings of a one-hot word and of its cluster."""
        table = self.embed(jnp.arange(self.sizes.vocabulary))
        return self.latent(matmul(words, jnp.concatenate([table, self.members.T], axis=-1)))

    def keyword(self, reply: Int[Array, "batch target"]) -> Int[Array, " batch"]:
        """By tf-idf. A reply with no known word has UNK."""
        counts = (reply[:, :, None] == reply[:, None]).sum(-1)
        pieces = reply >= self.sizes.first_piece
        best = jnp.where(pieces, counts * self.idf[reply], 0.0).argmax(-1)
        return jnp.where(pieces.any(-1), reply[jnp.arange(len(reply)), best], UNK)

    def loss(self, batch: Batch) -> Terms:
        target, size = self.sizes.known(batch.target), self.sizes.vocabulary
        post, reply = self.encode(batch.source), self.encode(target)
        prior = self.prior(post.mean, self.members)
        posterior = self.recognition(jnp.concatenate([post.mean, reply.mean], -1), self.members)
        if self.pretraining:
            keyword = self.keyword(target)
            z, cost = jax.nn.one_hot(keyword[:, None], size), -pick(prior, keyword)
            own = {"keyword": cost - pick(posterior, keyword)}
        else:  # a true sample, with the gradient of its Gumbel softmax
            noisy = posterior[:, None] + _gumbel(pair_keys(self.make_rng("latent"), batch), size)
            soft = nn.softmax(noisy)
            z = jax.nn.one_hot(noisy.argmax(-1), size) + (soft - jax.lax.stop_gradient(soft))
            cost = _kl(posterior, prior)
            # Free bits spare only the posterior: replies are drawn from the prior.
            spared = _kl(jax.lax.stop_gradient(posterior), prior)
            own = {"kl": cost, "kl_penalty": jnp.where(cost > self.config.free_bits, cost, spared)}
        guide = self.guide(z)
        sequence, nll = self.decode(post, self.remember(post, guide), target)
        own["bag_of_words"] = self.bag_of_words(post.mean, guide[:, 0], target, reply.mask)
        return Terms(own, {"sequence": sequence[:, 0], "bound": nll[:, 0] + cost})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        weights = self.config.weights(step)
        if self.pretraining:
            del weights["kl_penalty"]
            weights["keyword"] = self.config.kl_weight
        return weights

    def branch(
        self, post: TextStates, keys: Key[Array, "batch sample"]
    ) -> tuple[PostMemory, Float[Array, "batch sample"]]:
        """One draw from the product of the two distributions is a draw in two stages."""
        size = self.sizes.vocabulary
        words = (self.prior(post.mean, self.members)[:, None] + _gumbel(keys, size)).argmax(-1)
        memory = self.remember(post, self.guide(jax.nn.one_hot(words, size)))
        return memory, jnp.full(keys.shape, -jnp.log(keys.shape[1]))
