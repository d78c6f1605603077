"""This module recases turns typed in capitals, in which every word would pass for a name."""

import regex

from focusjax.facts.checker import FactChecker, masked
from focusjax.facts.english import is_english, is_only_a_name
from focusjax.facts.names import CASED_WORD, begins_a_sentence
from focusjax.facts.patterns import Kind, find_patterns

_FEWEST_IN_TITLE_CASE = 5  # Fewer words may well be one name.


def _stem(word: str) -> str:
    return word.lower().replace("’", "'").removesuffix("n't").partition("'")[0]


def in_ordinary_case(text: str, checker: FactChecker) -> str:
    """Returns the text with capitals only for names and first words. Codes stay as they were."""
    if not (text.isupper() or text.istitle()):
        return text
    patterns = list(find_patterns(text))
    words = list(CASED_WORD.finditer(masked(text, (v for v in patterns if v.kind == Kind.CODE))))
    ordinary = {word.start() for word in words if is_english(_stem(word.group()))}
    fewest = 2 if text.isupper() else _FEWEST_IN_TITLE_CASE
    if len(words) < fewest or 2 * len(ordinary) < len(words) or regex.search(r"\p{Han}", text):
        return text

    named = [value for value in patterns if value.kind in (Kind.DAY, Kind.NAME)]
    spans = [*checker.usage.find_names(text.lower()), *(value[:2] for value in named)]
    letters = list(text)
    for word in words:
        lower = word.group().lower()
        is_name = any(start <= word.start() < end for start, end in spans)
        is_name |= lower not in checker.usage.ordinary and (
            is_only_a_name(lower) or word.start() not in ordinary
        )
        is_first = begins_a_sentence(text, word.start()) or regex.fullmatch(r"i(?:['’]\w+)?", lower)
        if len(lower) == len(word.group()):
            letters[word.start() : word.end()] = (
                lower.title() if is_name else lower.capitalize() if is_first else lower
            )
    return "".join(letters)
