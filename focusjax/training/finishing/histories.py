"""Reads a sample of histories through a frozen backbone, once for the judge and the ranker."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from focusjax.core.console import track
from focusjax.corpus.examples import Example
from focusjax.inference.engine import Prefilled
from focusjax.inference.language_model import LanguageModelEngine
from focusjax.inference.reading import Branch, ReplyStates
from focusjax.tokens.batches import Ragged
from focusjax.tokens.codec import Codec, Source

_LEAST_COST = 128  # However short a history is, it takes as long as so many tokens.


class Stretch(NamedTuple):
    """Consecutive turns, whose histories are all beginnings of the last one's."""

    examples: list[Example]
    sources: list[Source]


class ReadStretch(NamedTuple):
    stretch: Stretch
    codec: Codec
    engine: LanguageModelEngine
    prefilled: Prefilled

    def ranker_inputs(self) -> Float[np.ndarray, "turn state"]:
        lengths = [len(source.ids) for source in self.stretch.sources]
        return self.engine.ranker_inputs(self.prefilled, 0, lengths)

    def reply_states(self, replies: Sequence[Sequence[str]]) -> ReplyStates:
        """Reads some replies after each turn's history."""
        branches = [
            Branch(len(source.ids), self.codec.target(text, source))
            for source, texts in zip(self.stretch.sources, replies, strict=True)
            for text in texts
        ]
        return self.engine.reply_states(self.prefilled, 0, branches)


def sample_stretches(examples: Iterable[Example], codec: Codec, tokens: int) -> list[Stretch]:
    """Takes one stretch of each conversation in turn, until they have so many tokens."""
    rng, sampled = random.Random(0), []
    for _, conversation in groupby(examples, lambda example: example.conversation_id):
        stretches = _stretches(conversation, codec)
        sampled += rng.choices(stretches, [len(stretch.examples) for stretch in stretches])
        if (tokens := tokens - max(_LEAST_COST, len(sampled[-1].sources[-1].ids))) <= 0:
            break
    return sampled


def _stretches(examples: Iterable[Example], codec: Codec) -> list[Stretch]:
    """A conversation has several if it is so long that its history loses its start."""
    stretches: list[Stretch] = []
    for example in examples:
        source = codec.source(example)
        before = stretches[-1].sources[-1].ids if stretches else None
        if before is None or source.ids[: len(before)] != before:
            stretches.append(Stretch([], []))
        stretches[-1].examples.append(example)
        stretches[-1].sources.append(source)
    return stretches


def read_stretches(
    stretches: Sequence[Stretch], codec: Codec, engine: LanguageModelEngine
) -> Iterator[ReadStretch]:
    for stretch in track(stretches, "reading"):
        (prefilled,) = engine.prefill(Ragged.of([stretch.sources[-1].ids]))
        yield ReadStretch(stretch, codec, engine, prefilled)
