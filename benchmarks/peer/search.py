"""Batched beam search over [condition, batch, beam], with the rules of focusjax's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from focusjax.search.rules import Rules
from focusjax.tokens.vocabulary import END, PAD, START, UNK

State = tuple[Tensor, ...]


@dataclass
class Decoding:
    """A model's first state and step function for one batch.

    `step` hands `choose` the scores of some conditions, in any scale that keeps their order, and
    gets back each beam's best scores, their words, and the score of the end token.
    """

    Choose = Callable[[Tensor, int | slice], State]

    first: State
    step: Callable[[State, Tensor, Choose], tuple[State, State]]
    impossible: float


def _banned_by_ngrams(tokens: Tensor, n: int) -> Tensor:
    ngrams = tokens.unfold(-1, n, 1)
    same = (ngrams[..., :-1] == tokens[..., None, tokens.shape[-1] - n + 1 :]).all(-1)
    return ngrams[..., -1].masked_fill(~same, PAD)


def _take(values: Tensor, beams: Tensor) -> Tensor:
    return values.take_along_dim(beams[..., None], 2)


@torch.no_grad()
def beam_search(
    model: Any, source: Tensor, conditions: int, width: int, rules: Rules, block_ngrams: int
) -> tuple[Tensor, Tensor]:
    """Returns the best reply for each [condition, batch], and its score."""
    decoding: Decoding = model.start(source, conditions, width)
    state = decoding.first
    shape = conditions, len(source), width
    tokens = torch.full((*shape, 1), START, device=state[0].device)
    scores = torch.full(shape, -torch.inf, device=tokens.device)
    scores[..., 0] = 0
    best_scores = torch.full_like(scores[..., 0], -torch.inf)
    best = tokens.new_full((*shape[:2], rules.max_length), PAD)

    def choose(values: Tensor, part: int | slice) -> State:
        end = values[..., END].clone()
        values[..., [END, UNK] if rules.ban_unknown else END] = decoding.impossible
        if 0 < block_ngrams < tokens.shape[-1]:
            repeats = _banned_by_ngrams(tokens[part][..., 1:], block_ngrams)
            values.scatter_(-1, repeats, decoding.impossible)
        return *(values.max(-1, keepdim=True) if width == 1 else values.topk(width)), end

    for length in range(rules.max_length + 1):
        state, (values, words, end) = decoding.step(state, tokens[..., -1], choose)
        endings = scores + end
        scores, choices = (scores[..., None] + values).flatten(2).topk(width)
        if length >= rules.min_length:
            if length < rules.max_length:
                endings = endings.masked_fill(endings < scores[..., -1:], -torch.inf)
            ending, beam = (endings / (length + 1) ** rules.length_penalty).max(-1, keepdim=True)
            reply = _take(tokens, beam)[:, :, 0, 1:]
            better = ending > best_scores[..., None]
            best[..., :length] = torch.where(better, reply, best[..., :length])
            best_scores = torch.maximum(best_scores, ending[..., 0])
        if width > 1:
            tokens, *rest = (_take(x, choices // width) for x in (tokens, *state))
            state = tuple(rest)
        tokens = torch.cat([tokens, words.flatten(2).gather(2, choices)[..., None]], -1)
    return best, best_scores
