"""The ranker that `frg_lm` answers with. It reads frozen states, and the last turns' words."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Shaped

from focusjax.corpus.examples import Example
from focusjax.corpus.words import fold, tokenize

_TURNS = 2
_LAST_WORDS = 100
_LONGEST_WORD = 30


def terms_of(example: Example) -> list[str]:
    """Returns how far the conversation has come, and what its last turns say."""
    terms = [f"turn {round(3 * np.log2(example.position))}"]
    for back, turn in enumerate(reversed(example.recent(_TURNS))):
        words = [word[:_LONGEST_WORD] for word in tokenize(turn.text)[-_LAST_WORDS:]]
        grams = *words, *map(" ".join, pairwise([f"{fold(turn.speaker)}:", *words, ""]))
        terms += [f"{back} {gram}" for gram in (f"{fold(turn.speaker)}:", *grams)]
    return list(dict.fromkeys(terms))


@dataclass(frozen=True)
class FinalRanker:
    # These two replace the weights of the ranker that was trained with the text.
    kernel: Float[np.ndarray, "state focus"]
    bias: Float[np.ndarray, " focus"]
    terms: Shaped[np.ndarray, " term"]
    by_term: Float[np.ndarray, "term focus"]

    def with_words(
        self, log_ranks: Float[np.ndarray, " focus"], example: Example
    ) -> Float[np.ndarray, " focus"]:
        """Adds what the words say to what the states say."""
        terms = terms_of(example)
        rows = [self._rows[term] for term in terms if term in self._rows]
        scores = log_ranks + self.by_term[rows].sum(0) / np.sqrt(len(terms))
        return scores - np.logaddexp.reduce(scores)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {term: row for row, term in enumerate(self.terms.tolist())}
