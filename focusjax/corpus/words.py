"""Words as the metrics count them, which do not depend on any model's tokenizer."""

from functools import lru_cache

import regex

WORD = regex.compile(r"\p{Han}|[[\p{L}\p{M}\p{N}]--\p{Han}]+|\S", regex.VERSION1)


@lru_cache(maxsize=2**16)
def tokenize(text: str) -> tuple[str, ...]:
    """In lower case: each Han character, each run of other letters or digits, each other mark."""
    return tuple(WORD.findall(text.lower()))


def spans(text: str, phrase: str) -> list[range]:
    """The characters of each place where `text` has the words of `phrase`, in any case."""
    wanted, found = tokenize(phrase), list(WORD.finditer(text))
    words = tuple(match.group().lower() for match in found)
    return [
        range(found[at].start(), found[at + len(wanted) - 1].end())
        for at in range(len(words))
        if wanted and words[at : at + len(wanted)] == wanted
    ]
