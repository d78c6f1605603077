"""TAS2S (Xing et al. 2017): one decoder, which attends to the focus's words and favours them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Int
from pydantic import PositiveInt

from focusjax.layers.attention import AdditiveAttention
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_mean
from focusjax.models.base import Emphasis, Params, Sizes
from focusjax.models.frg.baselines import PGN
from focusjax.models.frg.config import PointerConfig
from focusjax.models.frg.decoder import Reading
from focusjax.models.frg.pointer_generator import Memory
from focusjax.models.word_counts import occurrences
from focusjax.tokens.batches import Pairs

_FIRST_FAVOUR = -2.0  # so that stage 2 starts close to stage 1


class TAS2SConfig(PointerConfig):
    name: str = "tas2s"
    focus_words: PositiveInt = 100


def focus_words(train: Pairs, sizes: Sizes, count: int) -> Int[np.ndarray, "focus count"]:
    """The words that add most to the divergence of a focus's replies from all labelled ones."""
    found = occurrences(train.target, sizes)
    counts = np.array([found[train.focus == focus].sum(0) for focus in range(sizes.focuses)]) + 0.01
    own, overall = counts / counts.sum(1, keepdims=True), counts.sum(0) / counts.sum()
    gains = (own * np.log(own / overall))[:, sizes.first_piece :]
    return sizes.first_piece + np.argsort(-gains, kind="stable")[:, :count]


class TAS2S(PGN):
    config: TAS2SConfig

    config_class = TAS2SConfig

    @property
    def has_focuses(self) -> bool:
        return self.focal

    @property
    def reads_whole_table(self) -> bool:
        return True

    @property
    def word_count(self) -> int:
        return min(self.config.focus_words, self.sizes.vocabulary - self.sizes.first_piece)

    @nn.nowrap
    def counted(self, train: Pairs) -> Params:
        return {"words": focus_words(train, self.sizes, self.word_count)} if self.focal else {}

    def setup(self) -> None:
        super().setup()
        config, zeros = self.config, nn.initializers.zeros
        self.word_attention = AdditiveAttention(config.attention_size, config.kernel_init)
        self.word_features = Dense(config.feature_size, zeros, use_bias=False)
        self.favour = Dense(config.embedding_size, zeros)
        if self.focal:
            first = self.sizes.first_piece + jnp.arange(self.word_count)
            self.words = self.count("words", jnp.tile(first, (self.sizes.focuses, 1)))

    def write(
        self,
        memory: Memory,
        states: Array,
        inputs: Array,
        focus: Int[Array, "#batch condition"],
        emphasis: Emphasis = 0.0,
    ) -> tuple[Reading, Array]:
        if not self.focal:
            return super().write(memory, states, inputs, focus, emphasis)
        reading = self.read(memory, states, inputs, emphasis)
        words = self.words[focus].round().astype(int)
        embedded = self.embed(words)
        history = masked_mean(memory.encoding.states, memory.encoding.mask)[:, None, None]
        history = jnp.broadcast_to(history, (*states.shape[:-1], history.shape[-1]))
        queries = jnp.concatenate([states, history], axis=-1)
        topic = nn.softmax(self.word_attention(embedded, queries)) @ embedded
        logits = self.logits(reading.features + self.word_features(topic))

        # A focus word's weight has a second term: exp(logit) + exp(logit + favour).
        favour = self.favour(jnp.concatenate([states, inputs, topic], axis=-1)) @ embedded.mT
        favour = favour / self.config.embedding_size + _FIRST_FAVOUR
        return reading, logits + nn.softplus(favour) @ jax.nn.one_hot(words, logits.shape[-1])
