"""One of FRG's focal decoders (section 4.2, Eq. 5-7). Its methods take any batch axes, or none."""

from functools import partial
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from focusjax.layers.attention import AdditiveAttention
from focusjax.layers.kernels.products import Dense
from focusjax.layers.masking import masked_softmax
from focusjax.layers.rnn import LSTM, Carry
from focusjax.models.base import Emphasis
from focusjax.models.frg.config import PointerConfig
from focusjax.models.frg.encoder import Encoding

AttentionKeys = Float[Array, "... source attention"]


class Readout(NamedTuple):
    """A decoder's outputs before the output layer, at each step or for each beam."""

    features: Float[Array, "... query features"]  # This is V [s; h*] + b of Eq. 6.
    gate_logit: Float[Array, "... query"]  # This is Eq. 7, before its sigmoid.
    scores: Float[Array, "... query source"]  # This is e of Eq. 5.


class FocalDecoder(nn.Module):
    config: PointerConfig

    attention_class: ClassVar[type[AdditiveAttention]] = AdditiveAttention

    def setup(self) -> None:
        config = self.config
        dense = partial(Dense, kernel_init=config.kernel_init)
        self.reduce = [dense(config.decoder_size) for _ in range(LSTM.carry_length)]
        self.lstm = LSTM(config.decoder_size, config.lstm_init)
        self.attention = self.attention_class(config.attention_size, config.kernel_init)
        self.features = dense(config.feature_size)
        self.gate = dense(1)

    def __call__(
        self,
        encoding: Encoding,
        inputs: Float[Array, "... target embedding"],
        mask: Bool[Array, "... target"],
    ) -> Readout:
        """Runs all steps by teacher forcing. No context feeds the LSTM, so all attend at once."""
        keys, first = self.start(encoding)
        states, _ = self.lstm(inputs, mask, first)
        return self.read(encoding, self.scores(keys, states), states, inputs)

    def start(self, encoding: Encoding) -> tuple[AttentionKeys, Carry]:
        """Returns the attention's keys, and a first carry made from the encoder's last."""
        pairs = zip(self.reduce, encoding.last, strict=True)
        first = tuple(nn.relu(reduce(last)) for reduce, last in pairs)
        return self.attention.keys(encoding.states), first

    def step(
        self,
        encoding: Encoding,
        keys: AttentionKeys,
        inputs: Float[Array, "... beam embedding"],
        carry: Carry,
        emphasis: Emphasis,
    ) -> tuple[Readout, Carry]:
        carry = self.lstm.step(inputs, carry)
        return self.read(encoding, self.scores(keys, carry[0]) + emphasis, carry[0], inputs), carry

    def scores(
        self, keys: AttentionKeys, states: Float[Array, "... query hidden"]
    ) -> Float[Array, "... query source"]:
        """Returns Eq. 5 before its softmax: e = v' tanh(W h + W' s + b)."""
        return self.attention.score(keys, self.attention.queries(states))

    def read(
        self,
        encoding: Encoding,
        scores: Float[Array, "... query source"],
        states: Float[Array, "... query hidden"],
        inputs: Float[Array, "... query embedding"],
    ) -> Readout:
        """Computes the context h*, the first layer of Eq. 6, and the gate of Eq. 7."""
        context = masked_softmax(scores, encoding.mask[..., None, :]) @ encoding.states
        features = self.features(jnp.concatenate([states, context], axis=-1))  # Eq. 6
        gate_logit = self.gate(jnp.concatenate([context, states, inputs], axis=-1))  # Eq. 7
        return Readout(features, gate_logit[..., 0], scores)
