"""The scores of an assistant: the typing that it saves, and the worth of its confidence."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import groupby, islice

import numpy as np
from jaxtyping import Float

from focusjax.core.console import track
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example
from focusjax.corpus.words import WORD, bare_words
from focusjax.evaluation import metrics
from focusjax.evaluation.scores import Candidates, Scores
from focusjax.inference.completion import Offer
from focusjax.inference.responder import Responder

_ANSWERED = 1 / 10, 1 / 3, 1 / 2, 2 / 3, 9 / 10, 1
_FILLER = 3  # words, or so many pairs of Han characters


def some_conversations(examples: Iterable[Example], count: int) -> list[Example]:
    """At most `count` examples, and always the same. A causal model reads neighbours cheaply."""
    whole = (list(own) for _, own in groupby(examples, lambda example: example.conversation_id))
    drawn = sample(whole, count, seed=0)
    random.Random(0).shuffle(drawn)
    return list(islice((example for own in drawn for example in own), count))


def type_reply(reply: str, complete: Callable[[str], str]) -> tuple[int, int, int, int]:
    """The keys saved, the characters, the offers taken and the offers made, before each word."""
    ends = [word.end() for word in WORD.finditer(reply)]
    typed = saved = taken = made = 0
    for end in ends:
        if end > typed:
            offer = complete(reply[:typed])
            reach, made = typed + len(offer), made + bool(offer)
            if offer and reach in ends and reply[typed:reach].lower() == offer.lower():
                saved, taken, end = saved + len(offer) - 1, taken + 1, reach
            typed = end
    return saved, len(reply), taken, made


def typing_scores(
    responder: Responder, examples: Sequence[Example], thresholds: Sequence[float]
) -> list[Scores]:
    """For each threshold of `decode.complete_above`, on each example's first reply."""

    def sure(offer: Callable[[str], Offer], least: float, typed: str) -> str:
        return offer(typed).text if offer(typed).probability >= least else ""

    sums = np.zeros((len(thresholds), 4))
    for example in track(examples, "typing"):
        offer = cache(partial(responder.completer(example).offer, least=min(thresholds)))
        sums += [type_reply(example.replies[0], partial(sure, offer, own)) for own in thresholds]
    return [
        {"typing_saved": 100 * saved / characters, "offers_taken": 100 * taken / max(1, made)}
        for saved, characters, taken, made in sums.tolist()
    ]


def is_filler(text: str) -> bool:
    """Such as "Okay, thank you.", which is easy to be sure of."""
    return sum(0.5 if "\u4e00" <= word <= "\u9fff" else 1 for word in bare_words(text)) <= _FILLER


def overlap(text: str, example: Example) -> float:
    return metrics.rouge(text, example.replies, ["rougeL"])["rougeL"]


def quality_by_confidence(examples: Sequence[Example], candidates: Candidates) -> list[Scores]:
    """The first reply's ROUGE-L, if only the most confident share of the turns were answered."""
    rows = [
        (own[0].confidence, overlap(own[0].text, example), is_filler(own[0].text))
        for example, own in zip(examples, candidates, strict=True)
        if own and own[0].confidence is not None
    ]
    if not rows:
        return []
    ranked = np.array(sorted(rows, key=lambda row: -row[0]))
    substantial = ranked[ranked[:, 2] == 0]

    def best(rows: Float[np.ndarray, "turn 3"], share: float) -> Float[np.ndarray, "_ 3"]:
        return rows[: max(1, round(share * len(rows)))]

    return [
        {
            "answered": 100 * len(best(ranked, share)) / len(examples),
            "min_confidence": float(best(ranked, share)[-1, 0]),
            "rougeL": float(best(ranked, share)[:, 1].mean()),
        }
        | (
            {"rougeL_without_fillers": float(best(substantial, share)[:, 1].mean())}
            if len(substantial)
            else {}
        )
        for share in _ANSWERED
    ]
