"""This module finds proper names by their capitals, a dictionary and the corpus's own usage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import regex

from focusjax.facts.chinese import find_chinese_names
from focusjax.facts.english import NEVER_NAMES, is_english, is_only_a_name, may_be_a_name
from focusjax.facts.patterns import phrase_key

Span = tuple[int, int]

CASED_WORD = regex.compile(
    r"(?<![\p{LC}\d])\p{LC}[\p{LC}\p{M}]*(?:['’-]\p{Lu}[\p{LC}\p{M}]*|(?<=\b\p{Lu})\.\p{Lu}\b)*+(?!\d)"
)
_SENTENCE_START = regex.compile(
    r"""(?<=(?:^|(?<!\b(?i:mr|mrs|ms|dr|prof|st))[.!?…。！？]|[:"“\p{So}]|\s-)[\s"“‘(*]{0,5})"""
)
_AFTER_A_TITLE = regex.compile(
    r"(?i)(?<=\b(?:mr|mrs|ms|dr|prof|(?:my|your|his|her) (?:sur)?name is)\.? )"
)
_GREETED = regex.compile(r"(?i)(?<=\b(?:hi|hello|dear|thanks|thank you|ring|ask for|tell),? )")
_SUBJECT = regex.compile(r",|['’]s\b| (?:will|is|has|was|from|said|can)\b")
_IN_A_CONTRACTION = regex.compile(r"(?<=\p{LC} ?['’])|\p{LC}+ ?['’]t\b")
_BETWEEN_NAME_WORDS = regex.compile(r"(?: ?['’]s?)?(?: | & |-| (?:of|of the|de|del|van|von|vs) )")
_PAUSE = regex.compile(r"[,;!?|_]|\w{3} ?\.")
_MAX_NAME_WORDS = 8


def begins_a_sentence(text: str, offset: int) -> bool:
    return bool(_SENTENCE_START.match(text, offset))


@dataclass(frozen=True)
class Usage:
    """This is how several conversations use words. Without it, capitals alone tell a name."""

    ordinary: frozenset[str] = frozenset()  # These words are no names here.
    names: frozenset[str] = frozenset()  # These names are found in lower case too.
    is_english: bool = False  # A word that the dictionary lacks is then taken for a name.

    def find_names(self, text: str) -> list[Span]:
        """Returns the spans of the names, which may overlap."""
        words = list(CASED_WORD.finditer(text))
        chinese = () if text.isascii() else find_chinese_names(text, self.ordinary)
        return [*self._name_runs(text, words), *self._listed_names(words), *chinese]

    def _name_runs(self, text: str, words: Sequence[regex.Match]) -> Iterator[Span]:
        """Yields each run of words whose weights come to 1, as one name."""
        runs: list[list[tuple[Span, float]]] = []
        for word in words:
            if (weight := self._weight(text, word)) is None:
                continue
            if runs and _BETWEEN_NAME_WORDS.fullmatch(text, runs[-1][-1][0][1], word.start()):
                runs[-1].append((word.span(), weight))
            elif weight:
                runs.append([(word.span(), weight)])
        for run in runs:
            if sum(weight for _, weight in run) >= 1:
                spans = [span for span, weight in run if weight]
                yield spans[0][0], spans[-1][1]

    def _weight(self, text: str, match: regex.Match) -> float | None:
        """Returns 1 for a name, less for a part of one, and None for a word that ends one."""
        word = match.group()
        start = match.start()
        lower = word.lower()
        has_capital = word[0].isupper()
        is_first = begins_a_sentence(text, start)
        is_rare = lower not in self.ordinary
        if lower in NEVER_NAMES or len(word) == 1:
            return 0.0 if has_capital and not is_first and word != "I" else None
        if _IN_A_CONTRACTION.match(text, start):
            return None
        if _AFTER_A_TITLE.match(text, start) and (has_capital or is_rare):
            return 1.0
        is_unknown = self.is_english and (is_only_a_name(lower) or not is_english(lower))
        if is_rare and (is_unknown or lower in self.names):
            return 1.0
        is_doubtful = self.is_english and is_rare and may_be_a_name(lower)
        if (is_doubtful or has_capital) and _GREETED.match(text, start):
            return 1.0
        if not has_capital:
            return 0.5 if is_doubtful or is_unknown else None
        if not is_first:
            is_stressed = word.isupper() and is_english(lower)
            return 1.0 if is_rare and not is_stressed else 0.5
        if is_doubtful and _SUBJECT.match(text, match.end()):
            return 1.0
        if not (self.ordinary or is_english(lower)):
            return 1.0
        return 0.25 if is_rare else None

    @cached_property
    def _name_prefixes(self) -> set[str]:
        parts = (name.split() for name in self.names)
        return {" ".join(words[:end]) for words in parts for end in range(1, len(words) + 1)}

    def _listed_names(self, words: Sequence[regex.Match]) -> Iterator[Span]:
        for first, start in enumerate(words):
            if start.group().lower() not in self._name_prefixes:
                continue
            for word in words[first : first + _MAX_NAME_WORDS]:
                spelt = start.string[start.start() : word.end()]
                if (phrase := phrase_key(spelt)) not in self._name_prefixes or _PAUSE.search(spelt):
                    break
                if phrase in self.names and word.group() != "and":
                    yield start.start(), word.end()
