"""Computes every score from tallies: sufficient statistics that add up over examples.

A score can therefore be taken on any subset or bootstrap resample at little cost.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jaxtyping import Real

from focusjax.core.candidates import TOP, Candidate, in_rankers_order
from focusjax.corpus.examples import Example
from focusjax.corpus.words import BLANK, fold, spans
from focusjax.evaluation import metrics
from focusjax.evaluation.metrics import Counts, Figures, Texts
from focusjax.facts.checker import FactChecker, Known

Scores = dict[str, float]
Tallies = dict[str, Real[np.ndarray, "examples _"]]  # The keys are those of the scores.
Candidates = Sequence[Sequence[Candidate]]

_SHUFFLES = 3  # The context gain is averaged over this many shuffles.
_PATTERNS = FactChecker()
_FIRST_OR_BEST = {"": 1, "best3_": TOP}


def _ratio(sums: Counts) -> Figures:
    return sums[..., 0] / np.maximum(sums[..., 1], 1)


def _bleu_gain(sums: Counts) -> Figures:
    bleu2 = metrics.bleu_of(sums.reshape(*sums.shape[:-1], 1 + _SHUFFLES, -1))[..., 1]
    return bleu2[..., 0] - bleu2[..., 1:].mean(-1)


_SCORE_FROM_SUMS: dict[str, Callable[[Counts], Figures]] = {
    "bleu1": lambda sums: metrics.bleu_of(sums)[..., 0],
    "bleuN": lambda sums: metrics.bleu_of(sums).mean(-1),
    "multi_bleu1": lambda sums: metrics.bleu_of(sums)[..., 0],
    "multi_bleu2": lambda sums: metrics.bleu_of(sums)[..., 1],
    "context_gain_multi_bleu2": _bleu_gain,
    "calibration_error": metrics.calibration_error_of,
}


def score_of(key: str, sums: Counts) -> Figures:
    return _SCORE_FROM_SUMS.get(key.removeprefix("best3_"), _ratio)(sums)


def replies_of(candidates: Candidates) -> list[Texts]:
    """Returns the top texts. An example without a candidate counts as an empty reply."""
    return [[candidate.text for candidate in row[:TOP]] or [""] for row in candidates]


def total_scores(tallies: Tallies) -> Scores:
    return {key: float(score_of(key, counts.sum(0))) for key, counts in tallies.items()}


def score_candidates(examples: Sequence[Example], candidates: Candidates) -> Scores:
    return total_scores(tally(examples, candidates)) | whole_split_scores(candidates)


def whole_split_scores(candidates: Candidates) -> Scores:
    """Returns the scores that do not add up over examples."""
    texts = [text for replies in replies_of(candidates) for text in replies]
    return {f"inter_dist{n}": metrics.distinct(texts, n) for n in (1, 2)}


def tally(examples: Sequence[Example], candidates: Candidates) -> Tallies:
    replies, references = replies_of(candidates), [example.replies for example in examples]
    tallies = _rouge_and_bleu(replies, references)
    tallies["multi_bleu1"] = tallies["multi_bleu2"] = _multi_bleu(replies, references)
    for n in (1, 2):
        tallies[f"intra_dist{n}"] = _mean_of(metrics.distinct(texts, n) for texts in replies)
    tallies["duplicate_rate"] = np.array([(100 * (len(t) - len(set(t))), len(t)) for t in replies])
    tallies["copy_rate"] = _copied(replies, examples)
    tallies["invented"] = np.array(list(map(_invented, replies, examples)))
    tallies["blank_rate"] = np.array([(100 * sum(BLANK in t for t in r), len(r)) for r in replies])
    if any(candidate.focus_words for row in candidates for candidate in row):
        tallies["focus_word_held"] = np.array([_focus_word_held(row[:TOP]) for row in candidates])
    tallies |= _context_gain(tallies, replies, references)
    return tallies | tally_ranker(examples, candidates)


def reference_copy_rate(examples: Sequence[Example]) -> float:
    return float(_ratio(_copied([example.replies for example in examples], examples).sum(0)))


def _invented(texts: Texts, example: Example) -> tuple[int, int]:
    """Counts replies with a fact that the input lacks. Patterns judge every system alike."""
    with_values = [text for text in texts if _PATTERNS.values(text)]
    known = _PATTERNS.known_in(example.history) if with_values else Known()
    return 100 * sum(bool(_PATTERNS.made_up(text, known)) for text in with_values), len(texts)


def _focus_word_held(candidates: Sequence[Candidate]) -> tuple[int, int]:
    """Counts the replies that hold their top focus word. One without such a word does not."""
    held = (bool(c.focus_words and spans(c.text, c.focus_words[0])) for c in candidates)
    return 100 * sum(held), len(candidates)


def _mean_of(values: Iterable[float]) -> Counts:
    return np.array([(value, 1) for value in values])


def _copied(replies: Sequence[Texts], examples: Sequence[Example]) -> Counts:
    inputs = ([turn.text for turn in example.history] for example in examples)
    return np.array(list(map(metrics.copy_counts, replies, inputs))) * (100, 1)


def score_each_reply(
    measure: Callable[[str, Texts], Scores], replies: Sequence[Texts], references: Sequence[Texts]
) -> list[list[Scores]]:
    return [
        [measure(text, targets) for text in texts]
        for texts, targets in zip(replies, references, strict=True)
    ]


def best_of(per_reply: list[list[Scores]], family: str = "") -> Tallies:
    """Tallies the first reply's scores, and the best of three."""
    return {
        prefix + family + kind: _mean_of(max(s[kind] for s in row[:count]) for row in per_reply)
        for prefix, count in _FIRST_OR_BEST.items()
        for kind in per_reply[0][0]
    }


def _rouge_and_bleu(replies: Sequence[Texts], references: Sequence[Texts]) -> Tallies:
    rouges = score_each_reply(metrics.rouge, replies, references)
    tallies = best_of(rouges)
    for prefix, count in _FIRST_OR_BEST.items():
        # Corpus BLEU has no best for one example, so ROUGE-L chooses.
        chosen = [
            texts[int(np.argmax([scores["rougeL"] for scores in row[:count]]))]
            for texts, row in zip(replies, rouges, strict=True)
        ]
        counts = np.array(list(map(metrics.bleu_counts, chosen, references)))
        tallies[prefix + "bleu1"] = tallies[prefix + "bleuN"] = counts
    return tallies


def _multi_bleu(replies: Sequence[Texts], references: Sequence[Texts]) -> Counts:
    """Counts each of an example's replies against all of its references."""
    pairs = zip(replies, references, strict=True)
    return np.array([sum(metrics.bleu_counts(t, refs, 2) for t in texts) for texts, refs in pairs])


def _context_gain(
    tallies: Tallies, replies: Sequence[Texts], references: Sequence[Texts]
) -> Tallies:
    """Tallies what a score loses when the replies are shuffled among the inputs."""
    if len(replies) < 2:
        return {}
    rouge_gain = tallies["rougeL"].copy()
    bleus = [tallies["multi_bleu2"]]
    for seed in range(_SHUFFLES):
        order = np.random.default_rng(seed).permutation(len(replies))
        donors = np.roll(order, 1)[np.argsort(order)]  # One cycle moves every reply.
        shuffled = [replies[row] for row in donors]
        rouge_gain[:, 0] -= [
            metrics.rouge_l(texts[0], targets) / _SHUFFLES
            for texts, targets in zip(shuffled, references, strict=True)
        ]
        bleus.append(_multi_bleu(shuffled, references))
    return {"context_gain_rougeL": rouge_gain, "context_gain_multi_bleu2": np.hstack(bleus)}


def tally_ranker(examples: Sequence[Example], candidates: Candidates) -> Tallies:
    """Tallies the ranker on the labelled examples, if its focuses have the labels' names."""
    candidates = list(map(in_rankers_order, candidates))
    labels = [fold(example.focus) for example in examples]
    predicted = [[fold(candidate.focus) for candidate in row] for row in candidates]
    if {focus for row in predicted for focus in row}.isdisjoint(filter(None, labels)):
        return {}
    is_labelled = np.array([[label is not None] for label in labels])
    hits = {n: [x in row[:n] for x, row in zip(labels, predicted, strict=True)] for n in (1, TOP)}
    tallies = {f"focus_accuracy_at_{n}": _mean_of(hits[n]) * (100, 1) for n in hits}
    top_probs = [row[0].probability for row in candidates if row and row[0].probability is not None]
    if len(top_probs) == len(examples):
        tallies["calibration_error"] = metrics.calibration_counts(top_probs, hits[1])
    return {key: np.where(is_labelled, counts, 0) for key, counts in tallies.items()}
