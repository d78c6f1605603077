"""The scores of an assistant: the keystrokes that it saves, and its risk-coverage curve."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import groupby, islice
from statistics import fmean

import numpy as np

from focusjax.core.console import track
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example
from focusjax.corpus.words import WORD, is_filler
from focusjax.evaluation.metrics import rouge_l
from focusjax.evaluation.scores import Candidates, Scores
from focusjax.inference.completion import Offer
from focusjax.inference.responder import Responder

_COVERAGES = 1 / 10, 1 / 3, 1 / 2, 2 / 3, 9 / 10, 1


def sample_conversations(examples: Iterable[Example], count: int) -> list[Example]:
    """Returns a fixed sample of at most `count` examples.

    It takes whole conversations, whose examples share a language model's prefix cache.
    """
    conversations = (list(group) for _, group in groupby(examples, lambda e: e.conversation_id))
    drawn = sample(conversations, count, seed=0)
    random.Random(0).shuffle(drawn)
    return list(islice((example for conversation in drawn for example in conversation), count))


def type_reply(reply: str, complete: Callable[[str], str]) -> tuple[int, int, int, int]:
    """Simulates a typist who asks for a completion before each word, and takes a right one.

    Returns the keystrokes saved, the reply's characters, the offers taken and the offers made.
    """
    word_ends = [word.end() for word in WORD.finditer(reply)]
    typed = saved = taken = made = 0
    for end in word_ends:
        if end > typed:
            offer = complete(reply[:typed])
            offer_end = typed + len(offer)
            made = made + bool(offer)
            if offer and offer_end in word_ends and reply[typed:offer_end].lower() == offer.lower():
                saved = saved + len(offer) - 1
                taken = taken + 1
                end = offer_end
            typed = end
    return saved, len(reply), taken, made


def typing_scores(
    responder: Responder, examples: Sequence[Example], thresholds: Sequence[float]
) -> list[Scores]:
    """Types each example's first reply, once for each threshold of `decode.complete_above`."""

    def offer_if_above(offer: Callable[[str], Offer], threshold: float, typed: str) -> str:
        return offer(typed).text if offer(typed).probability >= threshold else ""

    sums = np.zeros((len(thresholds), 4))
    for example in track(examples, "typing"):
        offer = cache(partial(responder.completer(example).offer, least=min(thresholds)))
        sums += [
            type_reply(example.replies[0], partial(offer_if_above, offer, t)) for t in thresholds
        ]
    return [
        {"typing_saved": 100 * saved / characters, "offers_taken": 100 * taken / max(1, made)}
        for saved, characters, taken, made in sums.tolist()
    ]


def quality_by_confidence(examples: Sequence[Example], candidates: Candidates) -> list[Scores]:
    """Returns the first reply's ROUGE-L if only the most confident turns were answered."""
    answered = [
        (replies[0].confidence, rouge_l(replies[0].text, example.replies), replies[0].text)
        for example, replies in zip(examples, candidates, strict=True)
        if replies and replies[0].confidence is not None
    ]
    if not answered:
        return []
    confidences, rouges, texts = zip(*sorted(answered, key=lambda row: -row[0]), strict=True)
    substantial = [rouge for rouge, text in zip(rouges, texts, strict=True) if not is_filler(text)]
    curve = []
    for coverage in _COVERAGES:
        count = max(1, round(coverage * len(answered)))
        point = {
            "answered": 100 * count / len(examples),
            "min_confidence": confidences[count - 1],
            "rougeL": fmean(rouges[:count]),
        }
        if substantial:
            count = max(1, round(coverage * len(substantial)))
            point["rougeL_without_fillers"] = fmean(substantial[:count])
        curve.append(point)
    return curve
