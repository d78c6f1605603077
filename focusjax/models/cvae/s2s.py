"""S2S (Bahdanau et al. 2015): the CVAE's encoder and decoder, with attention and no latent."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.layers.attention import AdditiveAttention
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.masking import masked_softmax
from focusjax.models.base import Emphasis, Sizes, Stage, Start, Step, Terms
from focusjax.models.cvae.seq2seq import Encoding, GRUConfig, GRUModel, Layers, ReplyLoss
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD


class S2SConfig(GRUConfig):
    name: str = "s2s"


class Memory(NamedTuple):
    states: Float[Array, "*batch #condition source hidden"]
    keys: Float[Array, "*batch #condition source attention"]
    mask: Bool[Array, "batch 1 1 source"]
    guide: Float[Array, "batch condition 1 hidden"]  # joins the decoder's first state and inputs


class S2S(GRUModel):
    config_class: ClassVar[type[GRUConfig]] = S2SConfig

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        return [Stage(config.name, cls(config, sizes))]

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        return 1

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        return {"sequence": 1.0}

    def setup(self) -> None:
        super().setup()
        self.attention = AdditiveAttention(self.config.attention_size, use_bias=False)

    def remember(
        self, post: Encoding, guide: Float[Array, "batch condition hidden"] | None = None
    ) -> Memory:
        states = post.states[:, None]
        guide = jnp.zeros_like(post.mean[:, None]) if guide is None else guide
        keys = self.attention.keys(states)
        return Memory(states, keys, post.mask[:, None, None], guide[:, :, None])

    def branch(
        self, post: Encoding, keys: Key[Array, "batch condition"]
    ) -> tuple[Memory, Float[Array, "batch condition"]]:
        """The conditions of the search, with their log-probabilities."""
        return self.remember(post), jnp.zeros(keys.shape)

    def attend(
        self,
        memory: Memory,
        outputs: Float[Array, "*batch #condition query hidden"],
        emphasis: Emphasis,
    ) -> Float[Array, "batch condition query source"]:
        scores = self.attention.score(memory.keys, self.attention.queries(outputs))
        return masked_softmax(scores + emphasis, memory.mask)

    def decode(
        self, post: Encoding, memory: Memory, target: Int[Array, "batch target"]
    ) -> ReplyLoss:
        """Of [batch, condition]."""
        first = post.mean[:, None] + memory.guide[:, :, 0]
        target = jnp.repeat(self.sizes.known(target)[:, None], first.shape[1], axis=1)
        outputs = self.read_reply(target, first, memory.guide)
        context = self.attend(memory, outputs, 0.0) @ memory.states
        return self.reply_loss(self.logits(outputs, context), target)

    def loss(self, batch: Batch) -> Terms:
        post = self.encode(batch.source, batch.source != PAD)
        smoothed, surprise = self.decode(post, self.remember(post), batch.target)
        return Terms({}, {"sequence": smoothed[:, 0], "bound": surprise[:, 0]})

    def start(
        self,
        source: Int[Array, "batch source"],
        keys: Key[Array, "batch condition"],
        emphasis: Emphasis = 0.0,
    ) -> Start:
        post = self.encode(source, source != PAD)
        memory, log_prior = self.branch(post, keys)
        first = post.mean[:, None] + memory.guide[:, :, 0]
        first = jnp.broadcast_to(first, (*keys.shape, first.shape[-1]))
        return Start(memory, (first,) * len(self.decoder), log_prior)

    def step(
        self,
        memory: Memory,
        state: Layers,
        tokens: Int[Array, "batch condition beam"],
        emphasis: Emphasis = 0.0,
    ) -> Step:
        output, state = self.read_token(tokens, state, memory.guide)
        attention = self.attend(memory, output, emphasis)
        logits = self.logits(output, attention @ memory.states)
        return Step(NextToken.softmax(logits), state, attention)
