"""Finding a sheet's trigger phrases in what the other speakers have just said.

A phrase does not match across punctuation or in the lead's own words. In any other doubt it
matches, since a trigger that is missed costs more than one too many.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

import regex

from focusjax.corpus.records import Turn
from focusjax.corpus.words import UNSPACED, fold, loosely

_THOUSANDS = regex.compile(r"(?<=\d),(?=\d{3}\b)")
_ACRONYM_DOT = regex.compile(r"(?<=\b\p{LC})\.(?=\p{LC}\b)")
_IGNORED = regex.compile(r"['\p{DI}\p{Diacritic}&&[^\p{L}]]", regex.VERSION1)
_CONTRACTION = regex.compile(
    r"\b(ca|wo|do|does|did|is|are|was|were|has|have|had|could|would|should)nt\b"
)
_INNER_PLURAL = regex.compile(r"(?<=\p{Ll}{3})(?<!s)s(?= \p{L})")
_IRREGULAR = {"ca": "can", "wo": "will"}
_PART = regex.compile(
    rf"""(?<word> \d+(?:[.,:]\d+)* | {UNSPACED} | [[\p{{L}}\p{{M}}]--{UNSPACED}]+ )
    | [\p{{Terminal_Punctuation}}()\[\]—–] | \s-+\s | --""",
    regex.VERSION1 | regex.VERBOSE,
)


class _Letters(NamedTuple):
    """A text without its spaces and marks, and the places in it where those were."""

    text: str
    word_starts: set[int]
    stops: set[int]  # Punctuation ends a clause at these.

    def holds(self, phrase: "_Letters") -> bool:
        """The phrase must begin where a word does. It may end within a word, but not a number."""
        start = -1
        while (start := self.text.find(phrase.text, start + 1)) >= 0:
            end = start + len(phrase.text)
            crossed = {at - start for at in range(start + 1, end) if at in self.stops}
            cuts_a_number = end not in self.word_starts and self.text[end : end + 1].isdigit()
            if start in self.word_starts and crossed <= phrase.stops and not cuts_a_number:
                return True
        return False


def _letters(text: str) -> _Letters:
    words, length, word_starts, stops = [], 0, set(), set()
    for part in _PART.finditer(text):
        if word := part["word"]:
            words.append(word.replace(",", ".").replace(":", "."))
            word_starts.add(length)
            length += len(word)
        else:
            stops.add(length)
    return _Letters("".join(words), word_starts, stops)


def _spellings(text: str) -> tuple[_Letters, ...]:
    """Spells the text without accents, then with "can't" as "can not", and then in the singular."""
    plain = _IGNORED.sub("", unicodedata.normalize("NFD", loosely(text)))
    plain = _ACRONYM_DOT.sub("", _THOUSANDS.sub("", unicodedata.normalize("NFC", plain)))
    spelt_out = _CONTRACTION.sub(lambda verb: f"{_IRREGULAR.get(verb[1], verb[1])} not", plain)
    return _letters(plain), _letters(spelt_out), _letters(_INNER_PLURAL.sub("", spelt_out))


def unanswered(history: Sequence[Turn], lead: str | None) -> list[str]:
    """Returns what was said since the lead last spoke. A speaker's turns in a row are joined."""
    turns = [*takewhile(lambda turn: fold(turn.speaker) != fold(lead), reversed(history))][::-1]
    runs = groupby(turns, lambda turn: fold(turn.speaker))
    return [" ".join(turn.text for turn in run) for _, run in runs]


class Triggers:
    def __init__(self, phrases_by_row: Iterable[Sequence[str]]) -> None:
        self._phrases = [
            (row, loosely(phrase), _spellings(phrase))
            for row, phrases in enumerate(phrases_by_row)
            for phrase in phrases
        ]

    def __len__(self) -> int:
        return len(self._phrases)

    def rows_for(self, texts: Sequence[str]) -> list[int]:
        """Returns the rows that have a phrase in one of the texts, in the sheet's order."""
        if not self._phrases:
            return []
        heard, whole = [*map(_spellings, texts)], loosely(" ".join(texts))

        def is_heard(phrase: str, spellings: tuple[_Letters, ...]) -> bool:
            if not spellings[0].text:  # It is only marks, such as an emoji.
                return phrase.replace("\ufe0f", "") in whole
            return any(
                spelling.holds(wanted)
                for text in heard
                for spelling, wanted in zip(text, spellings, strict=True)
            )

        return sorted({row for row, phrase, spelt in self._phrases if is_heard(phrase, spelt)})
