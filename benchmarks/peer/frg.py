"""FRG in PyTorch: fused LSTMs, batched attention, and each decoder on its own rows."""

import jax
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peer import layers
from benchmarks.peer.layers import known, linear, masked_softmax, recurrent, run_bidirectional
from benchmarks.peer.search import Decoding, State
from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Params
from focusjax.models.frg.model import FRG
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import BLOCK, PAD, START, UNSEEN_SPEAKER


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
        present, ends_at = (members & is_end[..., None]).max(1)
        rows = torch.arange(len(states), device=index.device)[:, None]
        ends, group = states[rows, ends_at], group[rows, ends_at]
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


def _mixed(logits: Tensor, copy_odds: Tensor, source: Tensor) -> Tensor:
    """Returns Eq. 8 divided by p_gen, which leaves the order of a row's words as it is."""
    return logits.softmax(-1, dtype=copy_odds.dtype).scatter_add_(
        -1, source.expand_as(copy_odds), copy_odds
    )


class PeerFRG(nn.Module):
    penalty: Tensor

    def __init__(self, model: FRG, weights: Params, fuse: layers.Compile, sparse: bool) -> None:
        super().__init__()
        self.model, self.sizes = model, model.sizes
        encoder = weights["encoder"]
        self.embed = layers.Embedding(weights["embed"], sparse and "outputs" in weights)
        self.utterance_lstm = recurrent(nn.LSTM, encoder["utterance_lstm"])
        self.speaker_level = Level(encoder["speaker_attention"], model.sizes.max_turns)
        self.block_level = Level(encoder["block_attention"], model.sizes.max_turns)
        self.conversation_lstm = recurrent(nn.LSTM, encoder["conversation_lstm"])
        self.decoders = nn.ModuleList(Decoder(one, fuse) for one in _unstack(weights["decoders"]))
        outputs = _unstack(weights["outputs"]) if "outputs" in weights else []
        self.outputs = nn.ModuleList(map(linear, outputs))
        self.ranker = linear(weights["ranker"]) if model.focal else None
        self.dropout = nn.Dropout(model.config.dropout)
        self.output_dropout = nn.Dropout(model.config.output_dropout)
        self.register_buffer("penalty", layers.control_penalty(model.sizes))
        self.generated, self.mixed = fuse(_generated), fuse(_mixed)

    def output_layer(self, focus: int) -> tuple[Tensor, Tensor]:
        if not self.outputs:
            return self.embed.table, self.penalty + self.embed.bias
        layer = self.outputs[focus % len(self.outputs)]
        return layer.weight, self.penalty + layer.bias

    def encode(self, source: Tensor, lengths: Tensor) -> tuple[Tensor, State]:
        embedded = self.dropout(self.embed(known(source, self.sizes)))
        tokens, _ = run_bidirectional(self.utterance_lstm, embedded, lengths)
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
        states, last = run_bidirectional(self.conversation_lstm, joined, lengths)
        return states, tuple(half.transpose(0, 1).flatten(1) for half in last)

    def rank(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.ranker is None:
            return states.new_zeros(len(states), 1)
        return self.ranker(states.sum(1) / mask.sum(1, keepdim=True)).log_softmax(-1)

    def loss(self, batch: Batch, weights: dict[str, float]) -> Tensor:
        source, target, focus = (torch.tensor(array).long() for array in batch[:3])
        focus, order = (focus * self.model.focal).sort()
        counts = focus.bincount().tolist()
        lengths = (source[order] != PAD).sum(-1)
        device = self.penalty.device
        source, target, focus = source[order].to(device), target[order].to(device), focus.to(device)
        mask, steps = source != PAD, target != PAD
        states, last = self.encode(source, lengths)
        words = known(target, self.sizes)
        inputs = self.dropout(self.embed(functional.pad(words[:, :-1], (1, 0), value=START)))

        parts = []
        groups = zip(*(x.split(counts) for x in (states, mask, inputs, words, *last)), strict=True)
        for number, (row_states, row_mask, row_inputs, row_words, *row_last) in enumerate(groups):
            if counts[number]:
                decoder = self.decoders[number]
                first = tuple(half[None] for half in decoder.first(row_last))
                outputs, _ = decoder.lstm(row_inputs, first)
                keys = decoder.attention.key(row_states)
                features, *rest = decoder.read(row_states, keys, row_mask, outputs, row_inputs)
                features = self.output_dropout(features)
                logits = functional.linear(features, *self.output_layer(number))
                parts.append((self.generated(logits, row_words), *rest))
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
        lengths = (source != PAD).sum(-1)
        source = source.to(self.penalty.device)
        mask, copyable = source != PAD, (source >= self.sizes.first_piece)[:, None]
        states, last = self.encode(source, lengths)
        decoders = self.decoders[:conditions]  # Like focusjax, it searches only those shown.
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
                inputs = self.embed(known(tokens[focus], self.sizes))
                before = [half[focus].flatten(0, 1) for half in state]
                after = torch.lstm_cell(inputs.flatten(0, 1), before, *decoder.lstm.all_weights[0])
                hidden, cell = (half.unflatten(0, inputs.shape[:2]) for half in after)
                features, gate, scores = decoder.read(states, keys[focus], mask, hidden, inputs)
                copy_odds = masked_softmax(scores.float(), copyable) * (-gate[..., None]).exp()
                logits = functional.linear(features, *output_layers[focus])
                best, words, end = choose(self.mixed(logits, copy_odds, source[:, None]), focus)
                log_p_gen = functional.logsigmoid(gate)
                best, end = best.log() + log_p_gen[..., None], end.log() + log_p_gen
                results.append((hidden, cell, best, words, end))
            hidden, cell, *shortlist = (torch.stack(c) for c in zip(*results, strict=True))
            return (hidden, cell), tuple(shortlist)

        return Decoding(first, step, impossible=0.0)
