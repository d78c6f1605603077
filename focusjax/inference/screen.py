"""The one place where a model's text leaves: blanks, repeats, duplicates and confidence.

Each verdict is a pure function of the text and of the whole conversation.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from focusjax.core.candidates import Candidate
from focusjax.core.config import Config
from focusjax.corpus.examples import Example
from focusjax.corpus.words import BLANK, bare_words, likeness, near_copies, stutters
from focusjax.facts.checker import FactChecker, Known
from focusjax.inference.confidence import ECHOED_TURNS, ConfidenceModel

_OPENS_WITH_A_STOP = re.compile(r"[.,;:?!。，；：？！] ?\w")


@dataclass(frozen=True)
class Screen:
    """The screen for one conversation. With `decode.raw`, all text passes as it is."""

    example: Example
    config: Config
    checker: FactChecker
    confidence_model: ConfidenceModel

    @cached_property
    def known(self) -> Known:
        """What the whole conversation holds, and not only the part that the model reads."""
        return self.checker.known_in(self.example.history)

    def suggestion(self, text: str, prefix: str = "") -> str | None:
        """Returns the text with a blank for each made-up value, or None if it is garbled."""
        if self.config.decode.raw:
            return text
        text = self.checker.blanked(text, self.known, len(prefix))
        lacks_a_start = not prefix and bool(_OPENS_WITH_A_STOP.match(text))
        return None if lacks_a_start or stutters(text[len(prefix) :]) else text

    def completion(self, typed: str, text: str) -> str:
        """Returns as much of a completion as comes before any blank, or nothing if it stutters."""
        if self.config.decode.raw or not text:
            return text
        safe = self.checker.safe_completion(typed, text, self.known)
        return "" if stutters(safe) else safe

    def is_empty_talk(self, text: str, dwell_on: Sequence[str] = ()) -> bool:
        """Tells whether the text is only a blank, the lead's last turn, or the steered words."""
        if self.config.decode.raw:
            return False
        words = bare_words(text)
        marked = {word for phrase in dwell_on for word in bare_words(phrase)}
        is_blank = BLANK in text and not any(map(str.isalnum, text))
        is_repeat = words in map(bare_words, self._last_said[:1])
        return is_blank or is_repeat or (bool(marked) and marked.issuperset(words))

    def is_duplicate(self, text: str, others: Sequence[str], prefix: str = "") -> bool:
        """Tells whether the text is nearly one of the others, apart from their common prefix."""
        if self.config.decode.raw or not others:
            return False
        words, *other_words = (bare_words(each.removeprefix(prefix)) for each in (text, *others))
        return bool(near_copies([words], other_words).any())

    def confidence(self, candidate: Candidate, fit: float) -> float:
        """`fit` has the judge's log-odds."""
        model, penalty = self.confidence_model, self.config.decode.length_penalty
        echo = model.echo_evidence(likeness(candidate.text, self._last_said))
        return model.confidence(candidate, penalty, self._familiarity, fit + echo)

    def with_confidence(self, candidate: Candidate, fit: float = 0.0) -> Candidate | None:
        """Returns the candidate with its confidence, or None if it has too little."""
        if (confidence := candidate.confidence) is None:
            confidence = self.confidence(candidate, fit)
        if confidence < (self.config.decode.min_confidence or 0):
            return None
        return candidate.model_copy(update={"confidence": confidence})

    @cached_property
    def _last_said(self) -> list[str]:
        return self.example.said_by(self.config.data.lead, ECHOED_TURNS)

    @cached_property
    def _familiarity(self) -> float:
        return self.confidence_model.familiarity(self.example.recent(1)[0].text)
