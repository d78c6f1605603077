"""Every score of one system's candidates, from counts that add up over examples.

So a score can be taken on any part of the examples, or on a resample of them, at little cost.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jaxtyping import Real

from focusjax.core.candidates import TOP, Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.words import BLANK, fold, spans
from focusjax.evaluation import metrics
from focusjax.evaluation.metrics import Counts, Figures, Texts
from focusjax.facts.checker import FactChecker, Known

Scores = dict[str, float]
Tallies = dict[str, Real[np.ndarray, "examples _"]]  # by score
Candidates = Sequence[Sequence[Candidate]]

_DEALS = 3  # how many wrong dealings the context gain averages
_PATTERNS = FactChecker()
_FIRST_OR_BEST = {"": 1, "best3_": TOP}


def _ratio(sums: Counts) -> Figures:
    return sums[..., 0] / np.maximum(sums[..., 1], 1)


def _bleu_gain(sums: Counts) -> Figures:
    bleu2 = metrics.bleu_of(sums.reshape(*sums.shape[:-1], 1 + _DEALS, -1))[..., 1]
    return bleu2[..., 0] - bleu2[..., 1:].mean(-1)


_FINISH: dict[str, Callable[[Counts], Figures]] = {
    "bleu1": lambda sums: metrics.bleu_of(sums)[..., 0],
    "bleuN": lambda sums: metrics.bleu_of(sums).mean(-1),
    "multi_bleu1": lambda sums: metrics.bleu_of(sums)[..., 0],
    "multi_bleu2": lambda sums: metrics.bleu_of(sums)[..., 1],
    "context_gain_multi_bleu2": _bleu_gain,
    "calibration_error": metrics.calibration_error_of,
}


def score_of(key: str, sums: Counts) -> Figures:
    return _FINISH.get(key.removeprefix("best3_"), _ratio)(sums)


def replies_of(candidates: Candidates) -> list[Texts]:
    """An example without a candidate counts as an empty reply; it is never dropped."""
    return [[candidate.text for candidate in own[:TOP]] or [""] for own in candidates]


def score_candidates(examples: Sequence[Example], candidates: Candidates) -> Scores:
    tallies = tally(examples, candidates)
    scores = {key: float(score_of(key, counts.sum(0))) for key, counts in tallies.items()}
    return scores | whole_split_scores(candidates)


def ranker_scores(examples: Sequence[Example], candidates: Candidates) -> Scores:
    tallies = _ranking(examples, candidates)
    return {key: float(score_of(key, counts.sum(0))) for key, counts in tallies.items()}


def whole_split_scores(candidates: Candidates) -> Scores:
    """Those that do not add up over examples."""
    texts = [text for own in replies_of(candidates) for text in own]
    return {f"inter_dist{n}": metrics.distinct(texts, n) for n in (1, 2)}


def tally(examples: Sequence[Example], candidates: Candidates) -> Tallies:
    replies, references = replies_of(candidates), [example.replies for example in examples]
    tallies = _overlap(replies, references)
    tallies["multi_bleu1"] = tallies["multi_bleu2"] = _multi_bleu(replies, references)
    for n in (1, 2):
        tallies[f"intra_dist{n}"] = _mean_of(metrics.distinct(texts, n) for texts in replies)
    tallies["duplicate_rate"] = np.array([(100 * (len(t) - len(set(t))), len(t)) for t in replies])
    tallies["copy_rate"] = _copied(replies, examples)
    tallies["invented"] = np.array(list(map(_invented, replies, examples)))
    tallies["blank_rate"] = np.array([(100 * sum(BLANK in t for t in r), len(r)) for r in replies])
    if any(candidate.focus_words for own in candidates for candidate in own):
        tallies["focus_word_held"] = np.array([_held(own[:TOP]) for own in candidates])
    return tallies | _context_gain(tallies, replies, references) | _ranking(examples, candidates)


def reference_copy_rate(examples: Sequence[Example]) -> float:
    return float(_ratio(_copied([example.replies for example in examples], examples).sum(0)))


def _invented(texts: Texts, example: Example) -> tuple[int, int]:
    """By patterns alone, which judge every system alike."""
    doubtful = [text for text in texts if _PATTERNS.values(text)]
    known = _PATTERNS.known_in(example.history) if doubtful else Known()
    return 100 * sum(bool(_PATTERNS.made_up(text, known)) for text in doubtful), len(texts)


def _held(candidates: Sequence[Candidate]) -> tuple[int, int]:
    """A reply that names no word counts as one that does not hold it."""
    held = (bool(own.focus_words and spans(own.text, own.focus_words[0])) for own in candidates)
    return 100 * sum(held), len(candidates)


def _mean_of(values: Iterable[float]) -> Counts:
    return np.array([(value, 1) for value in values])


def _copied(replies: Sequence[Texts], examples: Sequence[Example]) -> Counts:
    inputs = ([turn.text for turn in example.history] for example in examples)
    return np.array(list(map(metrics.copy_counts, replies, inputs))) * (100, 1)


def each_reply(
    measure: Callable[[str, Texts], Scores], replies: Sequence[Texts], references: Sequence[Texts]
) -> list[list[Scores]]:
    return [
        [measure(text, own) for text in texts]
        for texts, own in zip(replies, references, strict=True)
    ]


def best_of(each: list[list[Scores]], family: str = "") -> Tallies:
    return {
        prefix + family + kind: _mean_of(max(one[kind] for one in own[:count]) for own in each)
        for prefix, count in _FIRST_OR_BEST.items()
        for kind in each[0][0]
    }


def _overlap(replies: Sequence[Texts], references: Sequence[Texts]) -> Tallies:
    """ROUGE and BLEU of the first reply, and of the best of three."""
    rouges = each_reply(metrics.rouge, replies, references)
    tallies = best_of(rouges)
    for prefix, count in _FIRST_OR_BEST.items():
        # Corpus BLEU has no best for one example, so ROUGE-L chooses.
        chosen = [
            texts[int(np.argmax([each["rougeL"] for each in own[:count]]))]
            for texts, own in zip(replies, rouges, strict=True)
        ]
        counts = np.array(list(map(metrics.bleu_counts, chosen, references)))
        tallies[prefix + "bleu1"] = tallies[prefix + "bleuN"] = counts
    return tallies


def _multi_bleu(replies: Sequence[Texts], references: Sequence[Texts]) -> Counts:
    """Each of an example's replies against all of its references."""
    pairs = zip(replies, references, strict=True)
    return np.array([sum(metrics.bleu_counts(t, own, 2) for t in texts) for texts, own in pairs])


def _context_gain(own: Tallies, replies: Sequence[Texts], references: Sequence[Texts]) -> Tallies:
    """What is lost when each example's replies are dealt to another example."""
    if len(replies) < 2:
        return {}
    rouge_l, bleus = own["rougeL"].copy(), [own["multi_bleu2"]]
    for deal in range(_DEALS):
        order = np.random.default_rng(deal).permutation(len(replies))
        givers = np.roll(order, 1)[np.argsort(order)]  # one cycle: none keeps its own
        dealt = [replies[row] for row in givers]
        rouge_l[:, 0] -= [
            metrics.rouge(texts[0], wanted, ["rougeL"])["rougeL"] / _DEALS
            for texts, wanted in zip(dealt, references, strict=True)
        ]
        bleus.append(_multi_bleu(dealt, references))
    return {"context_gain_rougeL": rouge_l, "context_gain_multi_bleu2": np.hstack(bleus)}


def _ranking(examples: Sequence[Example], candidates: Candidates) -> Tallies:
    """Over the labelled examples, for a system whose focuses have the labels' names."""
    labels = [fold(example.focus) for example in examples]
    guesses = [[fold(candidate.focus) for candidate in own] for own in candidates]
    if {guess for own in guesses for guess in own}.isdisjoint(filter(None, labels)):
        return {}
    labelled = np.array([[label is not None] for label in labels])
    hits = {n: [x in own[:n] for x, own in zip(labels, guesses, strict=True)] for n in (1, TOP)}
    tallies = {f"focus_accuracy_at_{n}": _mean_of(own) * (100, 1) for n, own in hits.items()}
    shown = [own[0].probability for own in candidates if own and own[0].probability is not None]
    if len(shown) == len(examples):
        tallies["calibration_error"] = metrics.calibration_counts(shown, hits[1])
    return {key: counts * labelled for key, counts in tallies.items()}
