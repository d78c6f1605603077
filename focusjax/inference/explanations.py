"""What the model looked at while it wrote a reply."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from focusjax.core.candidates import Candidate
from focusjax.inference.tracing import Trace
from focusjax.inference.wording import Wording
from focusjax.tokens.codec import Codec, Source
from focusjax.tokens.vocabulary import PAD


class Reply(NamedTuple):
    candidate: Candidate
    source: Source
    tokens: Int[np.ndarray, " length"]
    seen: Trace | None


@dataclass(frozen=True)
class Explanation:
    candidate: Candidate
    source: Wording
    reply: Wording
    attention: Float[np.ndarray, "reply+1 source"]  # by token; the last row is the end token's
    copied: Float[np.ndarray, " reply"]  # the pointer's share of each token's probability
    focus: Float[np.ndarray, " source"] | None  # the CVAE's Eq. 3

    @classmethod
    def of(cls, reply: Reply, codec: Codec) -> Self:
        candidate, source, tokens, seen = reply
        assert seen is not None
        ids, width = tokens[tokens != PAD].tolist(), len(source.ids)
        return cls(
            candidate,
            Wording.of(codec, source.ids, source),
            Wording.of(codec, ids, source),
            np.array(seen.attention[: len(ids) + 1, :width], float),
            np.array(seen.copied[: len(ids)], float),
            None if seen.focus is None else np.array(seen.focus[:width], float),
        )

    @property
    def coverage(self) -> Float[np.ndarray, " source"]:
        return self.attention.mean(0)
