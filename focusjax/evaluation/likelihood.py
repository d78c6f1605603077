"""Measures how likely a model finds the references, and how much of them it cannot write."""

from collections.abc import Sequence

import numpy as np

from focusjax.core.candidates import TOP
from focusjax.corpus.examples import Example
from focusjax.inference.responder import Responder
from focusjax.tokens.values import ValuePiece


def likelihood_scores(responder: Responder, examples: Sequence[Example]) -> dict[str, float]:
    """Returns the perplexity, and the bits per character, which compare across tokenizers."""
    nll = -responder.score(examples, TOP).sum()
    tokens = responder.run.codec.pairs(examples, cut=False).target.lengths.sum()
    replies = (reply for example in examples for reply in example.replies)
    characters = sum(len(" ".join(reply.split())) for reply in replies)
    return {
        "perplexity": float(np.exp(nll / tokens)),
        "bits_per_character": float(nll / np.log(2) / characters),
    }


def unknown_rate(responder: Responder, examples: Sequence[Example]) -> float:
    """Returns the percentage of the references' characters that cannot be written or copied."""
    codec = responder.run.codec
    unknown = total = 0
    for example in examples:
        copyable = codec.source(example).unknown if responder.engine.model.traits.copies else {}
        encoded = codec.encode(example.replies)
        for reply in example.replies:
            # A value that cannot be copied is rightly a blank.
            pieces = (t for t in encoded[reply] if not isinstance(t, int | ValuePiece))
            lost = (piece for piece in pieces if piece not in copyable)
            unknown += sum(len(codec.spell(piece).strip()) for piece in lost)
            total += sum(map(len, reply.split()))
    return 100 * unknown / total
