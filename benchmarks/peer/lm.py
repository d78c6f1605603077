"""`frg_lm` on transformers and PEFT, for one conversation, with the savings that focusjax makes.

The history is prefilled once. Replies branch from it as one sequence under a mask, so no KV
cache is copied. In training they start at the adapted layers; in answering LoRA is merged.
A line ends by one token alone, as in the made-up backbones that it is timed on.
"""

import os
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM, DynamicCache, StaticCache

from benchmarks.peer.layers import Compile, linear, parameter
from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Params, Variables
from focusjax.models.lm import lora, trunks
from focusjax.models.lm.backbone import TENSORS
from focusjax.models.lm.model import LanguageFRG
from focusjax.models.lm.packing import Format
from focusjax.models.protocols import BACKBONE
from focusjax.tokens.batches import UNLABELLED, Batch
from focusjax.tokens.vocabulary import END

os.environ["TRANSFORMERS_SDPA_FORCE_GQA"] = "1"  # Otherwise a mask repeats the keys for each head.


def _adapted(model: LanguageFRG, variables: Variables) -> Any:
    """Loads the LoRA weights into PEFT, which keeps apart the matrices that focusjax joins."""
    rank = model.config.adapter_rank
    base = AutoModelForCausalLM.from_pretrained(model.config.backbone, dtype=torch.float32)
    targets = [name for matrix in model.architecture.projections for name in TENSORS[matrix]]
    settings = {"target_modules": targets, "layers_to_transform": [*model.adapted]}
    peft_model = get_peft_model(base, LoraConfig(r=rank, lora_alpha=rank, **settings))
    frozen = variables[BACKBONE]
    ours = lora.attach_lora(frozen["weights"], frozen["scales"], variables["params"]["adapters"])
    for number in model.adapted:
        for matrix in model.architecture.projections:
            adapter = ours["layers"][str(number)][matrix]
            parts = [base.model.layers[number].get_submodule(name) for name in TENSORS[matrix]]
            ups = np.split(adapter["up"], [*accumulate(p.out_features for p in parts)], axis=1)
            for part, up in zip(parts, ups, strict=False):
                part.lora_A["default"].weight = parameter(adapter["down"].T)
                part.lora_B["default"].weight = parameter(up.T)
    return peft_model


def _rms(states: Tensor) -> Tensor:
    return (states.square().mean(-1, keepdim=True) + 1e-6).sqrt()


class Focal(nn.Module):
    """A low-rank adapter for each focus, all in one product."""

    def __init__(self, weights: Params) -> None:
        super().__init__()
        self.down = parameter(np.concatenate(weights["down"], axis=1))
        self.up, self.bias = parameter(np.concatenate(weights["up"])), parameter(weights["bias"])

    def forward(self, states: Tensor, focus: Tensor) -> Tensor:
        chosen, size = functional.one_hot(focus, len(self.bias)), _rms(states)
        low = (states / size @ self.down).unflatten(-1, (len(self.bias), -1)) * chosen[..., None]
        return (states + size * (low.flatten(-2) @ self.up + self.bias[focus])).to(states.dtype)


class PeerLM(nn.Module):
    def __init__(
        self, model: LanguageFRG, variables: Variables, fuse: Compile, merged: bool
    ) -> None:
        super().__init__()
        self.model, self.tokens = model, jax.device_get(variables[BACKBONE]["tokens"])
        peft_model = _adapted(model, variables)
        self.base = peft_model.merge_and_unload() if merged else peft_model.get_base_model()
        focal = variables["params"]["focal"]
        self.focal = nn.ModuleDict({number: Focal(weights) for number, weights in focal.items()})
        self.ranker = linear(variables["params"]["ranker"])
        self.speakable = torch.tensor(np.where(self.tokens["speakable"], 0.0, LOG_ZERO)).float()
        self.allowed = self.speakable.index_fill(0, torch.tensor(int(self.tokens["end"])), 0.0)
        # The peer rounds wherever focusjax does. Its frozen weights then need no cast in a call.
        self.rounds = Format.of(model.config.precision, True, True).dtype == jnp.bfloat16
        for weights in self.base.parameters():
            if self.rounds and (merged or not weights.requires_grad):
                weights.data = weights.data.bfloat16()
        self.nll = fuse(functional.cross_entropy)
        self.layers = self.base.model.layers
        for layer in self.layers:
            for part in (layer.input_layernorm, layer.post_attention_layernorm, layer.mlp):
                part.forward = fuse(part.forward)

    def autocast(self) -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, enabled=self.rounds)

    def ids(self, tokens: Any) -> Tensor:
        first = self.model.sizes.first_piece
        control = np.where(tokens == END, self.tokens["end"], self.tokens["start"])
        return torch.tensor(np.where(tokens >= first, tokens - first, control)).long()

    def run(
        self,
        layers: Iterable[int],
        states: Tensor,
        positions: Tensor,
        cache: Any = None,
        visible: Tensor | None = None,
        focus: Tensor | None = None,
    ) -> Tensor:
        """Runs some layers of the backbone. Without `visible`, attention is causal."""
        angles = self.base.model.rotary_emb(states[None], positions[None])
        mask = None if visible is None else torch.where(visible, 0.0, LOG_ZERO)[None, None]
        for number in layers:
            if focus is not None and str(number) in self.focal:
                states = self.focal[str(number)](states, focus)
            options = {"attention_mask": mask, "position_embeddings": angles, "cache": cache}
            states = self.layers[number](states[None], **options)[0]
        return states

    def logits(self, states: Tensor, penalty: Tensor) -> Tensor:
        return functional.linear(self.base.model.norm(states), self.base.lm_head.weight, penalty)

    def rank(self, source: Any, states: Tensor, forks: Tensor) -> Tensor:
        ends = torch.tensor(source == END).long()
        turns = ends.cumsum(0) - ends
        states = trunks.STATE_SCALE * states / _rms(states)
        last = (turns == turns[forks, None] - 1) & (torch.arange(len(source)) > 0)
        pooled = last / last.sum(-1, keepdim=True).clamp(1) @ states
        stage = (turns[forks, None] - torch.tensor(trunks.TURNS) + 0.5).tanh()
        return self.ranker(torch.cat([states[forks], pooled, stage], -1))

    def loss(self, batch: Batch) -> Tensor:
        """Returns the loss of a row that one conversation fills, whose replies all have labels."""
        source, target, _, marks, _ = jax.tree.map(lambda rows: rows[0], batch)
        marks, positions = torch.tensor(marks).long(), torch.arange(len(source))
        reply_positions = marks.nonzero()[:, 0]
        begins = reply_positions.diff(prepend=torch.tensor([-2])) > 1
        forks, focus = (
            (reply_positions * begins).cummax(0).values,
            marks[reply_positions] - UNLABELLED - 1,
        )
        causal = (forks[:, None] == forks).tril()
        visible = torch.cat([positions < forks[:, None], causal], -1)

        adapted, cache = self.model.adapted, DynamicCache()
        with torch.no_grad():
            embedded = self.base.model.embed_tokens(self.ids(source))
            below = self.run(range(adapted.start), embedded, positions)
        trunk = self.run(adapted, below, positions, cache)
        branches = self.run(adapted, below[reply_positions], reply_positions, cache, visible, focus)
        generation = self.nll(self.logits(branches, self.allowed), self.ids(target))
        ranks = self.rank(source, trunk, reply_positions[begins])
        ranking = functional.cross_entropy(ranks, focus[begins], reduction="sum") / len(
            reply_positions
        )
        return generation + self.model.config.rank_weight * ranking


class CachedConversation:
    """One conversation's KV cache, which is kept from turn to turn."""

    def __init__(self, peer: PeerLM, room: int) -> None:
        self.peer, self.room, self.layers = peer, room, range(len(peer.layers))
        self.cache = StaticCache(peer.base.config, max_cache_len=room)
        self.states = torch.zeros(room, peer.base.config.hidden_size)

    def _truncate(self, length: int) -> None:
        if surplus := int(self.cache.get_seq_length()) - length:
            self.cache.crop(-surplus)

    @torch.inference_mode()
    def answer(self, source: Any, known: int, count: int, length: int) -> tuple[Tensor, Tensor]:
        """Returns the likeliest focuses and their greedy replies. `known` tokens are cached."""
        peer = self.peer
        embed = peer.base.model.embed_tokens
        ids = peer.ids(source)
        fork = len(source) - 1
        slots = torch.arange(self.room)
        new = slots[known : fork + 1]
        self._truncate(known)
        visible = slots <= new[:, None] if known else None
        self.states[new] = peer.run(self.layers, embed(ids[new]), new, self.cache, visible).float()
        ranks = peer.rank(source, self.states[: fork + 1], torch.tensor([fork]))
        focus = ranks[0].topk(count).indices

        self._truncate(fork)
        in_reply = (slots - fork) % count == torch.arange(count)[:, None]
        words = [ids[fork].repeat(count)]
        for step in range(length + 1):  # The last step is the one that finds a reply's end.
            visible = (slots < fork) | in_reply & (slots < fork + (step + 1) * count)
            inputs = embed(words[-1]), torch.tensor([fork + step]), self.cache, visible, focus
            words.append(peer.logits(peer.run(self.layers, *inputs), peer.speakable).argmax(-1))
        return focus, torch.stack(words[1:-1], 1) + peer.model.sizes.first_piece
