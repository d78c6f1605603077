"""ROUGE, BLEU, Distinct-n and calibration, from 0 to 100.

They read text and not tokens, so any two models can be compared.
"""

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
Counts = Real[np.ndarray, "..."]  # These are sufficient statistics, which add up over examples.
Figures = Real[np.ndarray, "..."] | np.floating  # There is one score for each set of sums.

ROUGE_KINDS = ("rouge1", "rouge2", "rougeL")
_CALIBRATION_BINS = 10
_MAX_SET_ROUGE_TOKENS = 400  # That package recurses once for each token.


def ngrams(text: str, n: int) -> list[tuple[str, ...]]:
    tokens = tokenize(text)
    return [tokens[start : start + n] for start in range(len(tokens) - n + 1)]


def rouge(reply: str, references: Texts, kinds: Texts = ROUGE_KINDS) -> dict[str, float]:
    """Returns F1 against the nearest reference. The package's tokenizer would drop Chinese."""
    scorer = RougeScorer(kinds, tokenizer=SimpleNamespace(tokenize=tokenize))
    scores = scorer.score_multi(references, reply)
    return {kind: 100.0 * score.fmeasure for kind, score in scores.items()}


def rouge_l(reply: str, references: Texts) -> float:
    return rouge(reply, references, ["rougeL"])["rougeL"]


def set_rouge(reply: str, references: Texts) -> dict[str, float]:
    """Returns F1 by the FRG paper's `rouge` package, which counts each distinct n-gram once."""
    hypothesis, *targets = (
        " ".join(tokenize(text)[:_MAX_SET_ROUGE_TOKENS]) for text in (reply, *references)
    )
    # It reads full stops as the ends of sentences, and refuses a text with nothing else.
    scores = [
        Rouge().get_scores(hypothesis, target)[0]
        for target in targets
        if hypothesis.strip(". ") and target.strip(". ")
    ]
    return {
        kind: max((100.0 * s[f"rouge-{kind[-1].lower()}"]["f"] for s in scores), default=0.0)
        for kind in ROUGE_KINDS
    }


def bleu_counts(reply: str, references: Texts, orders: int = 4) -> Counts:
    """Returns the reply's length, the nearest reference's, and each order's matches and total."""
    hypothesis = tokenize(reply)
    targets = [tokenize(text) for text in references]
    precisions = [modified_precision(targets, hypothesis, order) for order in range(1, orders + 1)]
    fractions = (number for p in precisions for number in (p.numerator, p.denominator))
    return np.array([len(hypothesis), closest_ref_length(targets, len(hypothesis)), *fractions])


def bleu_of(sums: Counts) -> Float[np.ndarray, "... orders"]:
    """Returns BLEU-1 and up as NLTK's `corpus_bleu` does, with equal weights and no smoothing."""
    brevity = np.exp(np.minimum(0, 1 - sums[..., 1:2] / np.maximum(sums[..., :1], 1)))
    products = np.cumprod(sums[..., 2::2] / sums[..., 3::2], axis=-1)
    return 100 * brevity * products ** (1 / np.arange(1, products.shape[-1] + 1))


def distinct(texts: Iterable[str], n: int) -> float:
    """Returns Distinct-n, the percentage of distinct n-grams among all n-grams."""
    found = [ngram for text in texts for ngram in ngrams(text, n)]
    return 100.0 * len(set(found)) / max(len(found), 1)


def copy_counts(replies: Texts, turns: Texts) -> tuple[int, int]:
    """Returns how many of the replies' bigrams occur in the input, and how many there are."""
    input_bigrams = {bigram for turn in turns for bigram in ngrams(turn, 2)}
    copied = [bigram in input_bigrams for text in replies for bigram in ngrams(text, 2)]
    return sum(copied), len(copied)


def _in_bins(probabilities: ArrayLike) -> Counts:
    edges = np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS
    return np.eye(_CALIBRATION_BINS)[np.digitize(np.asarray(probabilities), edges)]


def reliability(probabilities: ArrayLike, is_correct: ArrayLike) -> Counts:
    """Returns each bin's examples, summed probability and hits, for a reliability diagram."""
    return np.array([np.ones_like(probabilities), probabilities, is_correct]) @ _in_bins(
        probabilities
    )


def calibration_counts(probabilities: Sequence[float], is_correct: Sequence[bool]) -> Counts:
    """Returns a 1 for each example, and its error in the bin of its probability."""
    errors = _in_bins(probabilities) * np.subtract(probabilities, is_correct)[:, None]
    return np.column_stack([np.ones(len(errors)), errors])


def calibration_error_of(sums: Counts) -> Figures:
    """Returns the expected calibration error (ECE)."""
    return 100 * np.abs(sums[..., 1:]).sum(-1) / np.maximum(sums[..., 0], 1)
