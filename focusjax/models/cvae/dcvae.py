"""DCVAE (Gao et al. 2019), whose latent is a word: it samples a cluster, and then a word in it.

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
from focusjax.models.cvae.seq2seq import S2S, EncodedText, PostMemory
from focusjax.models.cvae.variational import BagOfWords, VariationalConfig
from focusjax.tokens.batches import Batch, Pairs
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import UNK

_VECTOR_SIZE = 64


class DCVAEConfig(VariationalConfig):
    name: str = "dcvae"
    clusters: PositiveInt = 10


def word_statistics(train: Pairs, sizes: Sizes, clusters: int) -> Params:
    """Returns each word's IDF, and its cluster by k-means over latent semantic vectors."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    replies = occurrences(train.target, sizes)
    idf = np.log((1 + len(train)) / (1 + replies.sum(0))) + 1
    weighted = (replies + occurrences(train.source, sizes)).T.multiply(idf[:, None])
    left, scales, _ = randomized_svd(weighted.tocsr(), _VECTOR_SIZE, random_state=0)
    kmeans = KMeans(min(clusters, sizes.vocabulary), n_init=1, random_state=0)
    return {"idf": idf, "cluster": kmeans.fit_predict(normalize(left * scales))}


class WordNetwork(nn.Module):
    """A prior or recognition network, which gives log p(cluster) + log p(word | cluster)."""

    size: int

    @nn.compact
    def __call__(
        self, summary: Float[Array, "batch input"], members: Bool[Array, "cluster vocab"]
    ) -> Float[Array, "batch vocab"]:
        hidden = jnp.tanh(Dense(self.size, name="hidden")(summary))
        cluster_logits = Dense(len(members), name="cluster")(hidden)
        word_logits = Dense(members.shape[1], name="word")(hidden)
        of_cluster = masked_log_softmax(cluster_logits, members.any(1))
        of_word = masked_log_softmax(word_logits[:, None], members)
        return jnp.where(members, of_cluster[..., None] + of_word, LOG_ZERO).max(1)


def _kl(
    posterior: Float[Array, "batch vocab"], prior: Float[Array, "batch vocab"]
) -> Float[Array, " batch"]:
    return (jnp.exp(posterior) * (posterior - prior)).sum(-1)


def _gumbel(keys: Key[Array, "batch sample"], size: int) -> Float[Array, "batch sample size"]:
    return jax.vmap(jax.vmap(lambda key: jax.random.gumbel(key, (size,))))(keys)


class DCVAE(S2S):
    config: DCVAEConfig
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
        config = self.config
        ids = jnp.arange(self.sizes.vocabulary)
        self.idf = count(self, "idf", jnp.ones(len(ids)))
        cluster = count(self, "cluster", ids % config.clusters).round()
        self.members = (cluster == jnp.arange(config.clusters)[:, None]) & self.sizes.speakable()
        self.prior = WordNetwork(config.hidden_size)
        self.recognition = WordNetwork(config.hidden_size)
        self.latent = Dense(config.hidden_size)
        self.bag_of_words = BagOfWords(config, self.sizes.vocabulary)

    def conditioning(
        self, words: Float[Array, "batch sample vocab"]
    ) -> Float[Array, "batch sample hidden"]:
        """Embeds a one-hot word together with its cluster."""
        table = self.embed(jnp.arange(self.sizes.vocabulary))
        return self.latent(matmul(words, jnp.concatenate([table, self.members.T], axis=-1)))

    def keyword(self, reply: Int[Array, "batch target"]) -> Int[Array, " batch"]:
        """Returns each reply's word with the highest tf-idf, or UNK if it has no known word."""
        counts = (reply[:, :, None] == reply[:, None]).sum(-1)
        pieces = reply >= self.sizes.first_piece
        best = jnp.where(pieces, counts * self.idf[reply], 0.0).argmax(-1)
        return jnp.where(pieces.any(-1), reply[jnp.arange(len(reply)), best], UNK)

    def loss(self, batch: Batch) -> Terms:
        size = self.sizes.vocabulary
        target = self.sizes.known(batch.target)
        post, reply = self.encode(batch.source), self.encode(target)
        prior = self.prior(post.mean, self.members)
        posterior = self.recognition(jnp.concatenate([post.mean, reply.mean], -1), self.members)
        if self.pretraining:
            keyword = self.keyword(target)
            z = jax.nn.one_hot(keyword[:, None], size)
            cost = -pick(prior, keyword)
            per_example = {"keyword": cost - pick(posterior, keyword)}
        else:  # This is the straight-through Gumbel softmax.
            noisy = posterior[:, None] + _gumbel(pair_keys(self.make_rng("latent"), batch), size)
            soft = nn.softmax(noisy)
            z = jax.nn.one_hot(noisy.argmax(-1), size) + (soft - jax.lax.stop_gradient(soft))
            cost = _kl(posterior, prior)
            # Free bits spare only the posterior: replies are drawn from the prior.
            prior_only = _kl(jax.lax.stop_gradient(posterior), prior)
            penalty = jnp.where(cost > self.config.free_bits, cost, prior_only)
            per_example = {"kl": cost, "kl_penalty": penalty}
        code = self.conditioning(z)
        sequence, nll = self.decode(post, self.make_memory(post, code), target)
        per_example["bag_of_words"] = self.bag_of_words(post.mean, code[:, 0], target, reply.mask)
        return Terms(per_example, {"sequence": sequence[:, 0], "bound": nll[:, 0] + cost})

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        weights = self.config.weights(step)
        if self.pretraining:
            del weights["kl_penalty"]
            weights["keyword"] = self.config.kl_weight
        return weights

    def make_conditions(
        self, post: EncodedText, keys: Key[Array, "batch sample"]
    ) -> tuple[PostMemory, Float[Array, "batch sample"]]:
        """Samples words from the joint distribution, which equals sampling in two stages."""
        size = self.sizes.vocabulary
        words = (self.prior(post.mean, self.members)[:, None] + _gumbel(keys, size)).argmax(-1)
        memory = self.make_memory(post, self.conditioning(jax.nn.one_hot(words, size)))
        return memory, jnp.full(keys.shape, -jnp.log(keys.shape[1]))
