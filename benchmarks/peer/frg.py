"""FRG in PyTorch: fused LSTMs, batched attention, and each decoder on its own rows."""

import jax
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peer import layers
from benchmarks.peer.layers import linear, masked_softmax, read_both_ways, recurrent
from benchmarks.peer.search import Decoding, State
from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Params
from focusjax.models.frg.model import FRG
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import BLOCK, PAD, START, UNK, UNSEEN_SPEAKER


def _unstack(weights: Params) -> list[Params]:
    count = len(jax.tree.leaves(weights)[0])
    return [jax.tree.map(lambda stacked, n=n: stacked[n], weights) for n in range(count)]


class Level(nn.Module):
    """Attention among utterances or blocks, spread back over their tokens."""

    def __init__(self, weights: Params, count: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (linear(weights[n]) for n in ("query", "key", "value"))
        self.count = count

    def forward(self, states: Tensor, is_end: Tensor, index: Tensor, group: Tensor) -> Tensor:
        members = index[..., None] == torch.arange(self.count, device=index.device)
        present, at = (members & is_end[..., None]).max(1)
        rows = torch.arange(len(states), device=index.device)[:, None]
        ends, group = states[rows, at], group[rows, at]
        visible = present[:, None] & (group[:, None] == group[..., None])
        attended = functional.scaled_dot_product_attention(
            self.query(ends), self.key(ends), self.value(ends), visible
        )
        return members.to(attended.dtype) @ attended


class Decoder(nn.Module):
    def __init__(self, weights: Params, fuse: layers.Compile) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(linear(weights[f"reduce_{n}"]) for n in range(2))
        self.lstm = recurrent(nn.LSTM, weights["lstm"])
        self.attention = layers.AdditiveAttention(weights["attention"])
        self.features, self.gate = linear(weights["features"]), linear(weights["gate"])
        self.scores = fuse(layers.additive_scores)

    def first(self, last: State) -> State:
        return tuple(reduce(half).relu() for reduce, half in zip(self.reduce, last, strict=True))

    def read(
        self, states: Tensor, keys: Tensor, mask: Tensor, outputs: Tensor, inputs: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        scores = self.scores(keys, self.attention.query(outputs), self.attention.vector)
        context = masked_softmax(scores, mask[:, None]) @ states
        gate = self.gate(torch.cat([context, outputs, inputs], -1))[..., 0]
        return self.features(torch.cat([outputs, context], -1)), gate, scores


def _generated(logits: Tensor, target: Tensor) -> Tensor:
    return -functional.cross_entropy(logits.flatten(0, 1), target.flatten(), reduction="none")


def _mixed(logits: Tensor, odds: Tensor, source: Tensor) -> Tensor:
    """Eq. 8 over the gate, which is one factor for a row and so leaves its order alone."""
    return logits.softmax(-1, dtype=odds.dtype).scatter_add_(-1, source.expand_as(odds), odds)


class PeerFRG(nn.Module):
    penalty: Tensor

    def __init__(self, model: FRG, weights: Params, fuse: layers.Compile, sparse: bool) -> None:
        super().__init__()
        self.model, self.sizes, encoder = model, model.sizes, weights["encoder"]
        self.embed = layers.Embedding(weights["embed"], sparse and "outputs" in weights)
        self.utterance_lstm = recurrent(nn.LSTM, encoder["utterance_lstm"])
        self.speaker_level = Level(encoder["speaker_attention"], model.sizes.max_turns)
        self.block_level = Level(encoder["block_attention"], model.sizes.max_turns)
        self.conversation_lstm = recurrent(nn.LSTM, encoder["conversation_lstm"])
        self.decoders = nn.ModuleList(Decoder(own, fuse) for own in _unstack(weights["decoders"]))
        self.outputs = nn.ModuleList(
            map(linear, _unstack(weights["outputs"])) if "outputs" in weights else ()
        )
        self.ranker = linear(weights["ranker"]) if model.focal else None
        self.dropout = nn.Dropout(model.config.dropout)
        self.output_dropout = nn.Dropout(model.config.output_dropout)
        self.register_buffer("penalty", layers.control_penalty(model.sizes))
        self.generated, self.mixed = fuse(_generated), fuse(_mixed)

    def known(self, tokens: Tensor) -> Tensor:
        return tokens.masked_fill(tokens >= self.sizes.vocabulary, UNK)

    def output_layer(self, focus: int) -> tuple[Tensor, Tensor]:
        if not self.outputs:
            return self.embed.table, self.penalty + self.embed.bias
        layer = self.outputs[focus % len(self.outputs)]
        return layer.weight, self.penalty + layer.bias

    def encode(self, source: Tensor, lengths: Tensor) -> tuple[Tensor, State]:
        embedded = self.dropout(self.embed(self.known(source)))
        tokens, _ = read_both_ways(self.utterance_lstm, embedded, lengths)
        is_end = (source >= UNSEEN_SPEAKER) & (source < self.sizes.first_piece)
        is_block = source == BLOCK
        turn = is_end.cumsum(-1) - is_end.long() - is_block.long()
        block = is_block.cumsum(-1) - is_block.long()
        levels = [
            tokens,
            self.speaker_level(tokens, is_end, turn, source),
            self.block_level(tokens, is_block, block, torch.zeros_like(source)),
        ]
        joined = self.dropout(torch.cat(levels, -1))
        states, last = read_both_ways(self.conversation_lstm, joined, lengths)
        return states, tuple(half.transpose(0, 1).flatten(1) for half in last)

    def rank(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.ranker is None:
            return states.new_zeros(len(states), 1)
        return self.ranker(states.sum(1) / mask.sum(1, keepdim=True)).log_softmax(-1)

    def loss(self, batch: Batch, weights: dict[str, float]) -> Tensor:
        source, target, focus = (torch.tensor(array).long() for array in batch[:3])
        focus, order = (focus * self.model.focal).sort()
        counts, lengths = focus.bincount().tolist(), (source[order] != PAD).sum(-1)
        device = self.penalty.device
        source, target, focus = source[order].to(device), target[order].to(device), focus.to(device)
        mask, steps = source != PAD, target != PAD
        states, last = self.encode(source, lengths)
        words = self.known(target)
        inputs = self.dropout(self.embed(functional.pad(words[:, :-1], (1, 0), value=START)))

        parts = []
        groups = zip(*(x.split(counts) for x in (states, mask, inputs, words, *last)), strict=True)
        for number, (own_states, own_mask, own_inputs, own_words, *own_last) in enumerate(groups):
            if counts[number]:
                decoder = self.decoders[number]
                first = tuple(half[None] for half in decoder.first(own_last))
                outputs, _ = decoder.lstm(own_inputs, first)
                keys = decoder.attention.key(own_states)
                features, *rest = decoder.read(own_states, keys, own_mask, outputs, own_inputs)
                logits = functional.linear(
                    self.output_dropout(features), *self.output_layer(number)
                )
                parts.append((self.generated(logits, own_words), *rest))
        generated, gate, scores = (torch.cat(column).float() for column in zip(*parts, strict=True))

        generated = generated.view_as(gate).masked_fill(target != words, LOG_ZERO)
        copyable = (source >= self.sizes.first_piece)[:, None]
        copied = scores.masked_fill(~copyable, LOG_ZERO).log_softmax(-1)
        copied = copied.masked_fill(target[..., None] != source[:, None], LOG_ZERO).logsumexp(-1)
        mixed = torch.logaddexp(
            generated + functional.logsigmoid(gate), copied + functional.logsigmoid(-gate)
        )
        generation = -(mixed.masked_fill(~steps, 0).sum(-1) / steps.sum(-1)).mean()
        rank = functional.nll_loss(self.rank(states, mask), focus)
        return weights["generation"] * generation + weights.get("rank", 0) * rank

    def start(self, source: Tensor, conditions: int, width: int) -> Decoding:
        lengths, source = (source != PAD).sum(-1), source.to(self.penalty.device)
        mask, copyable = source != PAD, (source >= self.sizes.first_piece)[:, None]
        states, last = self.encode(source, lengths)
        decoders = self.decoders[:conditions]  # like ours, it searches only those that are shown
        keys = [decoder.attention.key(states) for decoder in decoders]
        firsts = zip(*(decoder.first(last) for decoder in decoders), strict=True)
        first = tuple(torch.stack(half)[:, :, None].repeat(1, 1, width, 1) for half in firsts)
        # Rows of padding make room for the source's own words, so no step has to concatenate.
        extra = source.shape[1]
        output_layers = [
            (functional.pad(kernel, (0, 0, 0, extra)), functional.pad(bias, (0, extra), value=-1e9))
            for kernel, bias in map(self.output_layer, range(conditions))
        ]

        def step(state: State, tokens: Tensor, choose: Decoding.Choose) -> tuple[State, State]:
            results = []
            for focus, decoder in enumerate(decoders):
                inputs = self.embed(self.known(tokens[focus]))
                before = [half[focus].flatten(0, 1) for half in state]
                after = torch.lstm_cell(inputs.flatten(0, 1), before, *decoder.lstm.all_weights[0])
                hidden, cell = (half.unflatten(0, inputs.shape[:2]) for half in after)
                features, gate, scores = decoder.read(states, keys[focus], mask, hidden, inputs)
                odds = masked_softmax(scores.float(), copyable) * (-gate[..., None]).exp()
                logits = functional.linear(features, *output_layers[focus])
                best, words, end = choose(self.mixed(logits, odds, source[:, None]), focus)
                share = functional.logsigmoid(gate)
                results.append(
                    (hidden, cell, best.log() + share[..., None], words, end.log() + share)
                )
            hidden, cell, *shortlist = (torch.stack(c) for c in zip(*results, strict=True))
            return (hidden, cell), tuple(shortlist)

        return Decoding(first, step, impossible=0.0)
