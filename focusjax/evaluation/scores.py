"""Every score of one system's candidates on a set of examples."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from focusjax.candidates import Candidate
from focusjax.data.examples import Example
from focusjax.data.names import fold
from focusjax.evaluation import metrics
from focusjax.evaluation.metrics import Texts

Scores = dict[str, float]

TOP = 3  # both papers score three candidates
_DEALS = 3  # how many wrong dealings the context gain averages


def score_candidates(
    examples: Sequence[Example], candidates: Sequence[Sequence[Candidate]]
) -> Scores:
    # An example without a candidate counts as an empty reply; it is never dropped.
    replies = [[candidate.text for candidate in own[:TOP]] or [""] for own in candidates]
    references = [example.replies for example in examples]
    scores = _overlap(replies, references)
    scores["multi_bleu1"], scores["multi_bleu2"] = metrics.multi_bleu(replies, references)
    for n in (1, 2):
        scores[f"intra_dist{n}"] = metrics.intra_distinct(replies, n)
        scores[f"inter_dist{n}"] = metrics.inter_distinct(replies, n)
    scores["duplicate_rate"] = metrics.duplicate_rate(replies)
    scores["copy_rate"] = copy_rate(replies, examples)
    return (
        scores | _context_gain(scores, replies, references) | _focus_accuracy(examples, candidates)
    )


def copy_rate(replies: Sequence[Texts], examples: Sequence[Example]) -> float:
    return metrics.copy_rate(replies, ([turn.text for turn in e.history] for e in examples))


def _overlap(replies: Sequence[Texts], references: Sequence[Texts]) -> Scores:
    """ROUGE and BLEU of the first reply, and of the best of three."""
    rouges = [
        [metrics.rouge(text, own) for text in texts]
        for texts, own in zip(replies, references, strict=True)
    ]
    scores = {}
    for prefix, count in (("", 1), ("best3_", TOP)):
        for kind in metrics.ROUGE_KINDS:
            scores[prefix + kind] = fmean(max(each[kind] for each in own[:count]) for own in rouges)
        # Corpus BLEU has no best for one example, so ROUGE-L chooses.
        chosen = [
            texts[int(np.argmax([each["rougeL"] for each in own[:count]]))]
            for texts, own in zip(replies, rouges, strict=True)
        ]
        bleus = metrics.bleu(chosen, references, orders=4)
        scores[prefix + "bleu1"], scores[prefix + "bleuN"] = bleus[0], fmean(bleus)
    return scores


def _context_gain(scores: Scores, replies: Sequence[Texts], references: Sequence[Texts]) -> Scores:
    """What is lost when each example's replies are dealt to another example."""
    if len(replies) < 2:
        return {}
    rouge_l, bleu2 = [], []
    for deal in range(_DEALS):
        order = np.random.default_rng(deal).permutation(len(replies))
        dealt = [replies[row] for row in np.roll(order, 1)]  # one cycle: none keeps its own
        wanted = [references[row] for row in order]
        rouge_l += [
            metrics.rouge(texts[0], own, ["rougeL"])["rougeL"]
            for texts, own in zip(dealt, wanted, strict=True)
        ]
        bleu2.append(metrics.multi_bleu(dealt, wanted)[1])
    return {
        "context_gain_rougeL": scores["rougeL"] - fmean(rouge_l),
        "context_gain_multi_bleu2": scores["multi_bleu2"] - fmean(bleu2),
    }


def _focus_accuracy(
    examples: Sequence[Example], candidates: Sequence[Sequence[Candidate]]
) -> Scores:
    """Over the labelled examples, for a system whose focuses have the labels' names."""
    judged = [(fold(e.focus), own) for e, own in zip(examples, candidates, strict=True) if e.focus]
    named = {fold(candidate.focus) for _, own in judged for candidate in own}
    if named.isdisjoint(focus for focus, _ in judged):
        return {}
    hits = [[fold(candidate.focus) == focus for candidate in own] for focus, own in judged]
    scores = {
        f"focus_accuracy_at_{count}": 100.0 * fmean(any(own[:count]) for own in hits)
        for count in (1, TOP)
    }
    shown = [own[0].probability for _, own in judged if own and own[0].probability is not None]
    if len(shown) == len(judged):
        scores["calibration_error"] = metrics.calibration_error(shown, [own[0] for own in hits])
    return scores
