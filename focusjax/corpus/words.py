"""How names are compared, and how a text is split into words apart from any model's tokens."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import regex


@lru_cache(maxsize=4096)
def fold(name: str | None) -> str | None:
    """Speakers, focuses and columns are the same name whatever their letter case or width."""
    return name and " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def count_names(names: Iterable[str | None]) -> dict[str, int]:
    """In alphabetical order, each under its commonest spelling."""
    spelling: dict[str | None, str] = {}
    counts: Counter[str] = Counter()
    for name, count in Counter(names).most_common():
        if name is not None:
            counts[spelling.setdefault(fold(name), name)] += count
    return dict(sorted(counts.items(), key=lambda item: fold(item[0]) or ""))


def find_name(name: str, names: Iterable[str]) -> str | None:
    return next((known for known in names if fold(known) == fold(name)), None)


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
