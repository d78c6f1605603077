"""Overlap and diversity of texts, from 0 to 100. They read text, so any two models compare."""

import warnings
from collections.abc import Iterable, Sequence
from statistics import fmean
from types import SimpleNamespace

import numpy as np
from nltk.translate.bleu_score import corpus_bleu
from rouge_score.rouge_scorer import RougeScorer

from focusjax.data.words import tokenize

Texts = Sequence[str]

ROUGE_KINDS = ("rouge1", "rouge2", "rougeL")
_CALIBRATION_BINS = 10


def ngrams(text: str, n: int) -> list[tuple[str, ...]]:
    tokens = tokenize(text)
    return [tokens[start : start + n] for start in range(len(tokens) - n + 1)]


def rouge(reply: str, references: Texts, kinds: Texts = ROUGE_KINDS) -> dict[str, float]:
    """F against the nearest reference. rouge-score's own tokenizer would drop Chinese."""
    scorer = RougeScorer(kinds, tokenizer=SimpleNamespace(tokenize=tokenize))
    scores = scorer.score_multi(references, reply)
    return {kind: 100.0 * score.fmeasure for kind, score in scores.items()}


def bleu(replies: Texts, references: Sequence[Texts], orders: int) -> list[float]:
    """NLTK's corpus BLEU-1 to BLEU-`orders`: cumulative, with equal weights, unsmoothed."""
    weights = [(1 / order,) * order for order in range(1, orders + 1)]
    tokenized = [[tokenize(text) for text in texts] for texts in references]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that an order without matches scores 0
        scores = corpus_bleu(tokenized, [tokenize(reply) for reply in replies], weights)
    return [100.0 * score for score in (scores if orders > 1 else [scores])]


def multi_bleu(replies: Sequence[Texts], references: Sequence[Texts]) -> list[float]:
    """BLEU-1 and BLEU-2 of each of an example's replies against all of its references."""
    pairs = [
        (reply, own) for texts, own in zip(replies, references, strict=True) for reply in texts
    ]
    return bleu([reply for reply, _ in pairs], [own for _, own in pairs], orders=2)


def distinct(texts: Iterable[str], n: int) -> float:
    """Distinct n-grams over all n-grams."""
    found = [ngram for text in texts for ngram in ngrams(text, n)]
    return 100.0 * len(set(found)) / max(len(found), 1)


def intra_distinct(replies: Sequence[Texts], n: int) -> float:
    return fmean(distinct(texts, n) for texts in replies)


def inter_distinct(replies: Sequence[Texts], n: int) -> float:
    return distinct((text for texts in replies for text in texts), n)


def duplicate_rate(replies: Sequence[Texts]) -> float:
    """The share of replies that repeat an earlier one for the same input."""
    return 100.0 * sum(len(texts) - len(set(texts)) for texts in replies) / sum(map(len, replies))


def copy_rate(replies: Sequence[Texts], inputs: Iterable[Texts]) -> float:
    """The share of the replies' bigrams that occur in their own input."""
    copied = []
    for texts, turns in zip(replies, inputs, strict=True):
        seen = {bigram for turn in turns for bigram in ngrams(turn, 2)}
        copied += [bigram in seen for text in texts for bigram in ngrams(text, 2)]
    return 100.0 * sum(copied) / max(len(copied), 1)


def calibration_error(probabilities: Sequence[float], right: Sequence[bool]) -> float:
    """The expected gap between probability and accuracy, over bins of equal width."""
    gaps = np.subtract(probabilities, right)
    by_bin, _ = np.histogram(probabilities, _CALIBRATION_BINS, (0, 1), weights=gaps)
    return 100.0 * float(np.abs(by_bin).sum() / len(gaps))
