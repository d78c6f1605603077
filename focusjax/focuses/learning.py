"""The focuses of a training split, and the labeller that `data.discover` or `label_rest` needs."""

from collections.abc import Iterable
from itertools import count, islice
from typing import NamedTuple, Self

import numpy as np

from focusjax.core.config import Config
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example
from focusjax.corpus.names import find_name
from focusjax.focuses.discovery import discover
from focusjax.focuses.few_labels import learn_from_few
from focusjax.focuses.labeller import DISCOVERED, Labeller, Labels
from focusjax.focuses.terms import Terms, Vectors
from focusjax.tokens.vocabulary import Vocabulary

_MOST_REPLIES = 30_000  # labelled ones, and as many without a label


class Replies(NamedTuple):
    """A sample of the examples, with the first reply of each as a vector."""

    examples: list[Example]
    terms: Terms
    vectors: Vectors
    labels: Labels

    @classmethod
    def of(cls, examples: Iterable[Example], focuses: tuple[str, ...], seed: int) -> Self:
        drawn = sample((e for e in examples if e.focus is not None), _MOST_REPLIES, seed)
        drawn += sample((e for e in examples if e.focus is None), _MOST_REPLIES, seed)
        # A focus too rare to be drawn still needs an example.
        drawn += {e.focus: e for e in examples if e.focus is not None}.values()
        drawn = list({example.id: example for example in drawn}.values())
        texts = [example.replies[0] for example in drawn]
        terms, number = Terms.learn(texts), Vocabulary((), (), focuses).focus_id
        return cls(drawn, terms, terms.vectors(texts), np.array([number(e.focus) for e in drawn]))


def learn_labeller(
    examples: Iterable[Example], focuses: tuple[str, ...], config: Config
) -> tuple[Labeller, tuple[str, ...]]:
    """With the focuses that it tells apart: the labelled ones, and then any that it found."""
    wanted = config.data.discover or len(focuses)
    if wanted < 2:
        raise InputError(
            "data.label_rest needs labels of at least two focuses; add some, or use data.discover"
        )
    if wanted < len(focuses):
        raise InputError(
            f"train has labels of {len(focuses)} focuses, which count among "
            f"data.discover={wanted}; raise it, or hide the labels with data.max_labels=0"
        )
    replies = Replies.of(examples, focuses, config.seed)
    if wanted == len(focuses):
        return Labeller(replies.terms, learn_from_few(replies.vectors, replies.labels)), focuses

    linear = discover(replies.vectors, replies.labels, wanted, config.seed)
    guesses = linear.scores(replies.vectors).argmax(1)
    sizes = np.bincount(np.where(replies.labels < 0, guesses, replies.labels), minlength=wanted)
    if not sizes.all():
        raise InputError(
            f"the unlabelled replies are too few or too alike for data.discover={wanted}; "
            "lower it" + ", or hide the labels with data.max_labels=0" * bool(focuses)
        )
    console.print(f"found {wanted - len(focuses)} focuses; `focusjax focuses show` describes them")
    free = (name for name in map(DISCOVERED.format, count(1)) if not find_name(name, focuses))
    return Labeller(replies.terms, linear), (*focuses, *islice(free, wanted - len(focuses)))
