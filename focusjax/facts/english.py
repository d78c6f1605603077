"""This module asks an English dictionary whether a word in lower case is ordinary or a name."""

from collections.abc import Mapping
from functools import cache

# These are function words, and those that take a capital though they tell no fact.
NEVER_NAMES = frozenset(
    """a about an and any anything are as at be but by can could did do does for from had has have
    he her here hi hello his how i if im in is it its ive let lets me my no not of oh ok okay on or
    our please she should so sorry sure thank thanks that thats the their them then there they this
    to was we were what whats when where which who why will with would yes you your youre am pm mr
    mrs ms dr prof true false none null hmm mm mhm gonna wanna covid god christmas gbp usd eur
    may us job nice open tv wifi wi-fi""".split()
)


@cache
def _english() -> Mapping[str, str]:
    """Returns the dictionary. Ordinary words are in lower case, and common names have a capital."""
    from simplemma.strategies import DefaultDictionaryFactory

    return DefaultDictionaryFactory().get_dictionary("en")


def is_english(word: str) -> bool:
    return word in NEVER_NAMES or word in _english()


def may_be_a_name(word: str) -> bool:
    """Tells whether the dictionary has this word with a capital too, as it has "Mark"."""
    return word not in NEVER_NAMES and word.title() in _english()


def is_only_a_name(word: str) -> bool:
    return may_be_a_name(word) and _english().get(word, word.title()) == word.title()
