"""How far to trust a reply: the chance that it fits, by a judge that reads a backbone's states.

A run without a judge gives the ROUGE-L that such replies earned on valid, as a share.

A model is as fluent after nonsense as after sense. So the figure is lowered for an input whose
letters are stranger than those of nearly all of valid's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

from focusjax.core.candidates import Candidate
from focusjax.corpus.words import tokenize

_ORDER = 3  # The letters' n-grams have this order, as three code points fit in one integer.
_CODE_POINT_BITS = 21
_SMOOTHING = 4.0  # The shorter n-gram is worth this many counts.
_UNSEEN = 1e-4  # This is a letter's probability before any count.
_LAST_LETTERS = 200
ECHOED_TURNS = 4  # An echo repeats one of so many of the lead's last turns.
_UNRELATED, _TYPICAL_ECHO = 0.2, 0.7  # Such replies have this likeness to an earlier turn.
LIKELIHOOD = [1, 2]  # These features rise with a reply's probability.
_BELOW_BOUNDS = 0.3  # A reply loses these log-odds for each nat a token below the least seen.


def _grams(text: str) -> Int[np.ndarray, "order letter"]:
    """Returns the 1-, 2- and 3-gram that end at each letter."""
    plain = " ".join(text.casefold().split())[-_LAST_LETTERS:]
    codes = np.array([ord(letter) + 1 for letter in f"{' ' * (_ORDER - 1)}{plain} "], np.int64)
    shifted = [np.roll(codes, back) << (_CODE_POINT_BITS * back) for back in range(_ORDER)]
    return np.cumsum(shifted, axis=0)[:, _ORDER - 1 :]


def count_letters(texts: Iterable[str]) -> Int[np.ndarray, "2 gram"]:
    """Counts each n-gram, and each as a context, which is written as its negative."""
    grams = np.concatenate([_grams(text).ravel() for text in texts])
    return np.array(np.unique([grams, -(grams >> _CODE_POINT_BITS)], return_counts=True))


def strangeness(letters: Int[np.ndarray, "2 gram"], text: str) -> float:
    """Returns the bits per letter, under an n-gram model that backs off."""

    def count(grams: np.ndarray) -> np.ndarray:
        places = np.searchsorted(letters[0], grams).clip(max=letters.shape[1] - 1)
        return letters[1, places] * (letters[0, places] == grams)

    probability = np.float64(_UNSEEN)
    for grams in _grams(text):
        context = count(-(grams >> _CODE_POINT_BITS))
        probability = (count(grams) + _SMOOTHING * probability) / (context + _SMOOTHING)
    return float(-np.log2(probability).mean())


def features(candidate: Candidate, length_penalty: float) -> Float[np.ndarray, " feature"]:
    """They describe this reply alone, so that its confidence is the same in any company."""
    length = len(tokenize(candidate.text)) + 1
    mean = (candidate.score or 0.0) * length ** (length_penalty - 1)
    focus = np.log(max(1e-4, 1.0 if candidate.probability is None else candidate.probability))
    return np.array([1, mean, np.exp(min(0, mean)), np.log(length), np.log(length) ** 2, focus])


@dataclass(frozen=True)
class ConfidenceModel:
    """The defaults serve a run that has not finished, and so has no fitted one."""

    weights: Float[np.ndarray, " feature"] = field(
        default_factory=lambda: np.array([0, 0.8, 0, 0, 0, 0.2])
    )
    letters: Int[np.ndarray, "2 gram"] = field(default_factory=lambda: np.zeros((2, 0), int))
    strange: Sequence[float] = (0.0, 0.0)  # Confidence falls to 0 between these.
    weak_below: float = 0.0
    complete_above: float = 0.35
    step: int | None = None  # It was fitted to the checkpoint of this step.
    # These are the least and the most of each feature in the fit, which says nothing beyond them.
    bounds: Float[np.ndarray, "2 _"] = field(default_factory=lambda: np.array([[-1e9], [1e9]]))
    # These weights turn a reply's states into log-odds. It has none if the run has no judge.
    judge: Float[np.ndarray, " state"] = field(default_factory=lambda: np.zeros(0))
    is_refined: bool = False  # If true, recorded choices have corrected the judge.
    echo: float = 0.0  # A typical echo adds these log-odds.

    def familiarity(self, turn: str) -> float:
        if not self.letters.size:
            return 1.0
        return float(np.interp(strangeness(self.letters, turn), self.strange, [1, 0]))

    def echo_evidence(self, likeness: float) -> float:
        """Half an echo, such as the same opening again, is often wrong too."""
        return self.echo * max(0.0, likeness - _UNRELATED) / (_TYPICAL_ECHO - _UNRELATED)

    def confidence(
        self, candidate: Candidate, length_penalty: float, familiarity: float, evidence: float = 0.0
    ) -> float:
        """`evidence` has the log-odds that the reply's likelihood and length do not tell."""
        values = features(candidate, length_penalty)
        within = values.clip(*self.bounds)
        logit = within @ self.weights + _BELOW_BOUNDS * min(0, (values - within)[LIKELIHOOD[0]])
        return float(familiarity * np.exp(-np.logaddexp(0, -logit - evidence)))
