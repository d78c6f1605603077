"""Speakers, focuses and columns are the same name whatever their letter case or width."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=4096)
def fold(name: str | None) -> str | None:
    """What is compared. What is shown is the user's own spelling."""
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
