"""PyTorch's layers with focusjax's weights, and the few operations that are worth compiling."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Params, Sizes
from focusjax.tokens.vocabulary import UNK

# This is `torch.compile` or the identity. The models pass it their memory-bound functions.
Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


def eager(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function)


def fuse(name: str) -> Compile:
    """Returns the named `Compile`, and resets it, or earlier shapes would make these dynamic."""
    torch.compiler.reset()
    forms: dict[str, Compile] = {"eager": eager, "compiled": compiled}
    return forms[name]


def parameter(values: Any) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.ascontiguousarray(values)))


def linear(weights: Params) -> nn.Linear:
    layer = nn.Linear(*weights["kernel"].shape, bias="bias" in weights, device="meta")
    layer.weight = parameter(weights["kernel"].T)
    if "bias" in weights:
        layer.bias = parameter(weights["bias"])
    return layer


def recurrent(kind: type[nn.LSTM] | type[nn.GRU], weights: Params) -> nn.RNNBase:
    both = "forward" in weights
    directions = {"": weights["forward"] if both else weights}
    if both:
        directions["_reverse"] = weights["backward"]
    inputs, size = len(directions[""]["input"]["kernel"]), len(directions[""]["kernel"])
    layer = kind(inputs, size, batch_first=True, bidirectional=both)
    for suffix, direction in directions.items():
        for side, side_weights in (("ih", direction["input"]), ("hh", direction)):
            setattr(layer, f"weight_{side}_l0{suffix}", parameter(side_weights["kernel"].T))
            setattr(layer, f"bias_{side}_l0{suffix}", parameter(side_weights["bias"]))
    return layer


def run_bidirectional(layer: nn.Module, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Any]:
    """Packs the rows only if their `lengths`, which are on the host, differ."""
    if (lengths == inputs.shape[1]).all():
        return layer(inputs)
    outputs, last = layer(pack_padded_sequence(inputs, lengths, True, enforce_sorted=False))
    return pad_packed_sequence(outputs, True, total_length=inputs.shape[1])[0], last


class Embedding(nn.Module):
    def __init__(self, weights: Params, sparse: bool) -> None:
        super().__init__()
        self.table = parameter(weights["table"])
        self.bias = parameter(weights["bias"]) if "bias" in weights else None
        self.sparse = sparse

    def forward(self, tokens: Tensor) -> Tensor:
        rows = nn.functional.embedding(tokens, self.table, sparse=self.sparse)
        return rows if self.bias is None else rows * self.table.shape[1] ** 0.5


class AdditiveAttention(nn.Module):
    def __init__(self, weights: Params) -> None:
        super().__init__()
        self.key, self.query = linear(weights["key"]), linear(weights["query"])
        self.vector = parameter(weights["vector"][:, 0])


def additive_scores(keys: Tensor, queries: Tensor, vector: Tensor) -> Tensor:
    summed = keys.unsqueeze(-3) + queries.unsqueeze(-2)
    if torch.compiler.is_compiling():  # This form fuses, and the other is faster in eager mode.
        return (summed.tanh() * vector).sum(-1)
    return summed.tanh_() @ vector


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return scores.masked_fill(~mask, LOG_ZERO).softmax(-1)


def known(tokens: Tensor, sizes: Sizes) -> Tensor:
    return tokens.masked_fill(tokens >= sizes.vocabulary, UNK)


def control_penalty(sizes: Sizes) -> Tensor:
    """Returns a bias that rules out control tokens, without another pass over the logits."""
    return torch.tensor(np.where(sizes.speakable(), 0, LOG_ZERO), dtype=torch.float32)
