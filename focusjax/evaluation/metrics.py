"""Overlap and diversity of texts, from 0 to 100. They read text, so any two models compare."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace

import numpy as np
from jaxtyping import Float, Real
from nltk.translate.bleu_score import closest_ref_length, modified_precision
from numpy.typing import ArrayLike
from rouge import Rouge
from rouge_score.rouge_scorer import RougeScorer

from focusjax.corpus.words import tokenize

Texts = Sequence[str]
Counts = Real[np.ndarray, "..."]  # which add up over examples
Figures = Real[np.ndarray, "..."] | np.floating  # one for each set of sums

ROUGE_KINDS = ("rouge1", "rouge2", "rougeL")
_CALIBRATION_BINS = 10
_LONGEST_FOR_SET_ROUGE = 400  # tokens: that package recurses once for each


def ngrams(text: str, n: int) -> list[tuple[str, ...]]:
    tokens = tokenize(text)
    return [tokens[start : start + n] for start in range(len(tokens) - n + 1)]


def rouge(reply: str, references: Texts, kinds: Texts = ROUGE_KINDS) -> dict[str, float]:
    """F against the nearest reference. rouge-score's own tokenizer would drop Chinese."""
    scorer = RougeScorer(kinds, tokenizer=SimpleNamespace(tokenize=tokenize))
    scores = scorer.score_multi(references, reply)
    return {kind: 100.0 * score.fmeasure for kind, score in scores.items()}


def set_rouge(reply: str, references: Texts) -> dict[str, float]:
    """F by the `rouge` package, which the FRG paper used. It counts each distinct n-gram once."""
    ours, *theirs = (
        " ".join(tokenize(text)[:_LONGEST_FOR_SET_ROUGE]) for text in (reply, *references)
    )
    # It reads full stops as the ends of sentences, and refuses a text with nothing else.
    scores = [
        Rouge().get_scores(ours, own)[0] for own in theirs if ours.strip(". ") and own.strip(". ")
    ]
    return {
        kind: max((100.0 * own[f"rouge-{kind[-1].lower()}"]["f"] for own in scores), default=0.0)
        for kind in ROUGE_KINDS
    }


def bleu_counts(reply: str, references: Texts, orders: int = 4) -> Counts:
    """By NLTK: the reply's length, the nearest reference's, and each order's matches and total."""
    words, wanted = tokenize(reply), [tokenize(text) for text in references]
    shares = [modified_precision(wanted, words, order) for order in range(1, orders + 1)]
    fractions = (number for share in shares for number in (share.numerator, share.denominator))
    return np.array([len(words), closest_ref_length(wanted, len(words)), *fractions])


def bleu_of(sums: Counts) -> Float[np.ndarray, "... orders"]:
    """NLTK's corpus BLEU-1 and up: cumulative, with equal weights, unsmoothed."""
    brevity = np.exp(np.minimum(0, 1 - sums[..., 1:2] / np.maximum(sums[..., :1], 1)))
    products = np.cumprod(sums[..., 2::2] / sums[..., 3::2], axis=-1)
    return 100 * brevity * products ** (1 / np.arange(1, products.shape[-1] + 1))


def distinct(texts: Iterable[str], n: int) -> float:
    """Distinct n-grams over all n-grams."""
    found = [ngram for text in texts for ngram in ngrams(text, n)]
    return 100.0 * len(set(found)) / max(len(found), 1)


def copy_counts(replies: Texts, turns: Texts) -> tuple[int, int]:
    """How many of the replies' bigrams occur in the input, and how many there are."""
    seen = {bigram for turn in turns for bigram in ngrams(turn, 2)}
    copied = [bigram in seen for text in replies for bigram in ngrams(text, 2)]
    return sum(copied), len(copied)


def _in_bins(probabilities: ArrayLike) -> Counts:
    edges = np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS
    return np.eye(_CALIBRATION_BINS)[np.digitize(np.asarray(probabilities), edges)]


def reliability(probabilities: ArrayLike, right: ArrayLike) -> Counts:
    """Each bin's examples, summed probability and hits."""
    return np.array([np.ones_like(probabilities), probabilities, right]) @ _in_bins(probabilities)


def calibration_counts(probabilities: Sequence[float], right: Sequence[bool]) -> Counts:
    """A 1 for each example, and its gap to the truth in the bin of its probability."""
    gaps = _in_bins(probabilities) * np.subtract(probabilities, right)[:, None]
    return np.column_stack([np.ones(len(gaps)), gaps])


def calibration_error_of(sums: Counts) -> Figures:
    return 100 * np.abs(sums[..., 1:]).sum(-1) / np.maximum(sums[..., 0], 1)
