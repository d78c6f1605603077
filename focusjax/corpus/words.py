"""How names are compared, and how a text is split into words apart from any model's tokens."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import regex
from jaxtyping import Bool
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

_NEAR = 0.799  # four words of five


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


# Scripts that put no space between words. Line_Break=SA has Thai, Lao, Khmer and Burmese.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Bopomofo}\p{Yi}\p{Line_Break=SA}]"
WORD = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]+|(?=\S)\X", regex.VERSION1)
# Such as soft hyphens and an emoji's style. A joiner stays where it makes one emoji of several.
_INVISIBLE = regex.compile(r"(?!\u200d\p{ExtPict}|[\U000e0020-\U000e007f])\p{DI}")


@lru_cache(maxsize=2**16)
def tokenize(text: str) -> tuple[str, ...]:
    """Each run of letters or digits, each character of an unspaced script, and each other mark.

    They are alike in any letter case, width or Unicode form.
    """
    if not text.isascii():
        folded = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()
        text = unicodedata.normalize("NFKC", folded)
    return tuple(WORD.findall(text.lower()))


def bare_words(text: str) -> tuple[str, ...]:
    """Without punctuation, unless that is all."""
    tokens = tokenize(text)
    return tuple(token for token in tokens if token[0].isalnum()) or tokens


def language_of(text: str) -> str:
    """Its tag, if a browser needs that to choose the glyphs, and else "", which is "unknown"."""
    scripts = {"ja": r"[\p{Hiragana}\p{Katakana}]", "ko": r"\p{Hangul}", "zh": r"\p{Han}"}
    common = (tag for tag, own in scripts.items() if 10 * len(regex.findall(own, text)) > len(text))
    return next(common, "")


def near_copies(
    texts: Sequence[tuple[str, ...]], others: Sequence[tuple[str, ...]]
) -> Bool[np.ndarray, "text other"]:
    """By ROUGE-L, of their `bare_words`."""
    return cdist(texts, others, scorer=Indel.normalized_similarity, dtype=np.float64) > _NEAR


def spans(text: str, phrase: str) -> list[range]:
    """The characters of each place where `text` has the words of `phrase`, in any case."""
    wanted = tokenize(phrase)
    found = [match for match in WORD.finditer(text) for _ in tokenize(match.group())]
    words = tuple(word for match in WORD.finditer(text) for word in tokenize(match.group()))
    return [
        range(found[at].start(), found[at + len(wanted) - 1].end())
        for at in range(len(words))
        if wanted and words[at : at + len(wanted)] == wanted
    ]
