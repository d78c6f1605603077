"""FRG's multi-level encoder (section 4.1, Eq. 1-4)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.attention import SelfAttention, same_speaker
from focusjax.layers.dropout import Dropout
from focusjax.layers.rnn import LSTM, Bidirectional, Carry
from focusjax.models.base import Sizes
from focusjax.models.frg.config import FRGConfig
from focusjax.tokens.vocabulary import BLOCK, PAD, UNSEEN_SPEAKER


class Encoding(NamedTuple):
    states: Float[Array, "*batch source hidden"]  # This is h.
    last: Carry
    mask: Bool[Array, "*batch source"]

    def with_condition_axis(self) -> "Encoding":
        """Adds an axis of size 1 after the batch's."""
        return jax.tree.map(lambda array: array[:, None], self)


class Segments(NamedTuple):
    """The utterances or the blocks of each source."""

    ends: Int[Array, "batch segment"]  # These are the positions of their last tokens.
    token_segment: Int[Array, "batch source"]
    visible: Bool[Array, "batch 1 segment"]


def _gather(values: Array, positions: Int[Array, "batch n"]) -> Array:
    return jax.vmap(partial(jnp.take, axis=0, mode="clip"))(values, positions)


def segments(
    is_end: Bool[Array, "batch source"], index: Int[Array, "batch source"], count: int
) -> Segments:
    length = is_end.shape[1]
    ends = jnp.sort(jnp.where(is_end, jnp.arange(length), length))[:, :count]
    return Segments(ends, index, ends[:, None] < length)


def utterances(source: Int[Array, "batch source"], sizes: Sizes) -> Segments:
    """Finds x(i) of Eq. 4. A speaker token ends its utterance, and a <b> joins the one before."""
    is_end = (source >= UNSEEN_SPEAKER) & (source < sizes.first_piece)
    index = is_end.cumsum(-1) - is_end - (source == BLOCK)
    return segments(is_end, index, sizes.max_turns)


def blocks(source: Int[Array, "batch source"], sizes: Sizes) -> Segments:
    """Finds y(i) of Eq. 4. A <b> belongs to the block that it closes."""
    is_end = source == BLOCK
    return segments(is_end, is_end.cumsum(-1) - is_end, sizes.max_turns)


class MultiLevelEncoder(nn.Module):
    config: FRGConfig
    sizes: Sizes
    speaker_attention_class: type[SelfAttention] = SelfAttention
    block_attention_class: type[SelfAttention] = SelfAttention

    def setup(self) -> None:
        config = self.config
        self.dropout = Dropout(config.dropout)
        self.utterance_lstm = Bidirectional(LSTM, config.encoder_size, config.lstm_init)
        self.speaker_attention = self.speaker_attention_class(config.level_size, config.kernel_init)
        self.block_attention = self.block_attention_class(config.level_size, config.kernel_init)
        self.conversation_lstm = Bidirectional(LSTM, config.encoder_size, config.lstm_init)

    def __call__(
        self, source: Int[Array, "batch source"], embedded: Float[Array, "batch source embedding"]
    ) -> Encoding:
        """Joins the three levels as in Eq. 4, and reads them with the second Bi-LSTM."""
        mask = source != PAD
        tokens, _ = self.utterance_lstm(self.dropout(embedded), mask)
        levels = [tokens]
        if self.config.speaker_level:
            levels.append(self.speaker_level(source, tokens))
        if self.config.block_level:
            levels.append(self.block_level(source, tokens))
        joined = jnp.concatenate(levels, axis=-1)
        return Encoding(*self.conversation_lstm(self.dropout(joined), mask), mask)

    def speaker_level(
        self, source: Int[Array, "batch source"], tokens: Float[Array, "batch source hidden"]
    ) -> Float[Array, "batch source level"]:
        """Computes Eq. 1 and 2, in which each utterance attends to those of its own speaker."""
        turns = utterances(source, self.sizes)
        same = same_speaker(_gather(source, turns.ends))
        ends = _gather(tokens, turns.ends)
        if self.config.speaker_mask == "exclude":
            attended, weights = self.speaker_attention(ends, turns.visible & same)
        else:  # As Eq. 2 is printed, other speakers get a score of 0, and so keep some weight.
            attended, weights = self.speaker_attention(ends, turns.visible, same)
        self.sow("intermediates", "speaker", (turns.ends, weights))
        return _gather(attended, turns.token_segment)

    def block_level(
        self, source: Int[Array, "batch source"], tokens: Float[Array, "batch source hidden"]
    ) -> Float[Array, "batch source level"]:
        """Computes Eq. 3, in which each block attends to all blocks."""
        spans = blocks(source, self.sizes)
        attended, weights = self.block_attention(_gather(tokens, spans.ends), spans.visible)
        self.sow("intermediates", "block", (spans.ends, weights))
        return _gather(attended, spans.token_segment)
