"""A paired cluster bootstrap. It resamples conversations, since their examples are correlated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Real

from focusjax.corpus.examples import Example
from focusjax.evaluation.scores import score_of

RESAMPLES = 2000
FEWEST_CONVERSATIONS = 5  # Resampling fewer gives an interval that is far too narrow.
_PERCENTILES = 2.5, 97.5


@dataclass(frozen=True)
class Estimate:
    value: float
    resampled: Float[np.ndarray, " resamples"]

    def __sub__(self, other: Self) -> "Estimate":
        return Estimate(self.value - other.value, self.resampled - other.resampled)

    @property
    def interval(self) -> list[float]:
        return np.percentile(self.resampled, _PERCENTILES).tolist()

    @property
    def p(self) -> float:
        """The two-sided p-value of a difference, from the resamples that lose its sign."""
        rarer = min((self.resampled <= 0).sum(), (self.resampled >= 0).sum())
        return min(1.0, float(2 * (rarer + 1) / (len(self.resampled) + 1)))


def by_conversation(
    examples: Sequence[Example], counts: Real[np.ndarray, "examples counts"]
) -> Float[np.ndarray, "conversations counts"]:
    """Sums the counts within each conversation, in the order of their ids."""
    _, groups = np.unique([example.conversation_id for example in examples], return_inverse=True)
    return np.stack([np.bincount(groups, column) for column in counts.T], axis=1)


class Bootstrap:
    """Gives every system the same resamples, which pairs them."""

    def __init__(self, conversations: int) -> None:
        probs = np.full(conversations, 1 / conversations)
        self._times_drawn = np.random.default_rng(0).multinomial(conversations, probs, RESAMPLES)

    def estimate(self, key: str, counts: Float[np.ndarray, "conversations counts"]) -> Estimate:
        return Estimate(
            float(score_of(key, counts.sum(0))),
            np.asarray(score_of(key, self._times_drawn @ counts)),
        )
