"""The weights of Eq. 9 and the bag-of-words loss, which the CVAEs share."""

from typing import Any, Literal

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int
from pydantic import NonNegativeFloat, PositiveInt

from focusjax.layers import latent
from focusjax.layers.kernels.products import Dense
from focusjax.models.cvae.seq2seq import GRUConfig


class VariationalConfig(GRUConfig):
    sequence_weight: NonNegativeFloat = 0.8
    bag_of_words: Literal["sigmoid", "softmax"] = "sigmoid"
    sigmoid_bow_weight: NonNegativeFloat = 0.2
    softmax_bow_weight: NonNegativeFloat = 0.03
    kl_weight: NonNegativeFloat = 0.2
    max_gamma: NonNegativeFloat = 0.25
    annealing: Literal["tanh", "linear"] = "tanh"
    annealing_steps: PositiveInt = 200_000
    free_bits: NonNegativeFloat = 0.0

    def weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        """Returns the weights of Eq. 9, but for the focus constraint's."""
        gamma = self.max_gamma * latent.annealing(step / self.annealing_steps, self.annealing)
        softmax = self.bag_of_words == "softmax"
        return {
            "sequence": self.sequence_weight,
            "kl_penalty": self.kl_weight * gamma,
            "bag_of_words": self.softmax_bow_weight if softmax else self.sigmoid_bow_weight,
        }


class BagOfWords(nn.Module):
    """Predicts a reply's words from the post and the latent, so that the latent is used."""

    config: VariationalConfig
    vocabulary: int

    @nn.compact
    def __call__(
        self,
        post: Float[Array, "batch hidden"],
        z: Float[Array, "batch latent"],
        reply: Int[Array, "batch target"],
        words: Bool[Array, "batch target"],
    ) -> Float[Array, " batch"]:
        hidden = Dense(self.config.hidden_size, name="hidden")(jnp.concatenate([post, z], -1))
        logits = Dense(self.vocabulary, name="output")(jnp.tanh(hidden))
        if self.config.bag_of_words == "softmax":
            return latent.softmax_bag_of_words(logits, reply, words)
        return latent.sigmoid_bag_of_words(logits, reply, words)
