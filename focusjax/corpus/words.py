"""This module compares names, and splits a text into words apart from any model's tokens."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, wraps
from typing import TypeVar

import numpy as np
import regex
from jaxtyping import Bool
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

Text = TypeVar("Text", bound=str | None)
Result = TypeVar("Result")

BLANK = "___"  # It stands for a value that a person must fill in.

_MIN_SIMILARITY = 0.799  # Four words of five must match.
_MAX_FILLER_WORDS = 3  # Two Han characters count as one word.
# Chinese questions often lack their mark.
_ASKS_OR_TELLS = regex.compile(rf"[?？¿؟吗嗎呢么麼啥哪几幾\d]|多[久大少长長]|有没有|{BLANK}")
_MAX_CACHED_LENGTH = 160
_CACHE_SIZE = 4096
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("‘’‛ʼʻʹ′´`＇", "'") | dict.fromkeys("“”„", '"') | dict.fromkeys("‐‑", "-")
)
# The "t" is that of "can't". "One" and 一 are left out, as they are seldom numbers.
_DECISIVE = regex.compile(
    r"""no|not|t|cannot|never|none|nor|neither|nobody|nothing|nowhere|without
    | (?:ca|wo|do|does|did|is|are|was|were|has|have|could|would|should)nt
    | zero|half|once|twice|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve
    | \w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|[mb]illion
    | .*\d.* | [不没沒无無未别別非否勿莫禁零〇半二两兩三四五六七八九十百千万萬亿億]""",
    regex.VERBOSE,
)
# This is matched against a text's tokens, each with a space before it.
_STUTTER = regex.compile(
    r" (the|an?|of|to|and|for|with|your|any) \1 "
    r"| (\p{LC}+)(?: \2){2} "
    r"|((?: \p{LC}+){2,6})\3 "
    r"|((?: \p{Han}){2,12})\4{2} "
    r"|((?: [^_\s]+){1,12})\5{3} "
    r"|( _ _ _ [^_\s]+)\6{4} "
)
_NEGATING_PREFIXES = "un", "in", "im", "ir", "il", "non", "dis", "ab"


def _cached_if_short(function: Callable[[Text], Result]) -> Callable[[Text], Result]:
    """Caches only short texts, since clients must not be able to fill a server's memory."""
    cached = lru_cache(_CACHE_SIZE)(function)

    @wraps(function)
    def call(text: Text) -> Result:
        is_long = isinstance(text, str) and len(text) > _MAX_CACHED_LENGTH
        return function(text) if is_long else cached(text)

    return call


@_cached_if_short
def fold(name: str | None) -> str | None:
    """Normalizes the name of a speaker, a focus or a column for letter case, width and spaces."""
    return name and " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def loosely(text: str) -> str:
    """Normalizes a text for letter case, width and style of quote. A space at its end is kept."""
    folded = unicodedata.normalize("NFKC", text.translate(_PLAIN_MARKS)).casefold()
    return re.sub(r"\s+", " ", folded)


def count_names(names: Iterable[str | None]) -> dict[str, int]:
    """Counts the names in alphabetical order, each under its commonest spelling."""
    spelling: dict[str | None, str] = {}
    counts: Counter[str] = Counter()
    for name, count in Counter(names).most_common():
        if name is not None:
            counts[spelling.setdefault(fold(name), name)] += count
    return dict(sorted(counts.items(), key=lambda item: fold(item[0]) or ""))


def find_name(name: str, names: Iterable[str]) -> str | None:
    return next((known for known in names if fold(known) == fold(name)), None)


# These scripts put no space between words. Line_Break=SA has Thai, Lao, Khmer and Burmese.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Bopomofo}\p{Yi}\p{Line_Break=SA}]"
WORD = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]+|(?=\S)\X", regex.VERSION1)
# This finds soft hyphens and the like. A joiner stays where it makes one emoji of several.
_INVISIBLE = regex.compile(r"(?!\u200d\p{ExtPict}|[\U000e0020-\U000e007f])\p{DI}")


@_cached_if_short
def tokenize(text: str) -> tuple[str, ...]:
    """Splits a text into runs of letters or digits, characters of unspaced scripts, and marks.

    The tokens are the same in any letter case, width or Unicode form.
    """
    if not text.isascii():
        folded = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()
        text = unicodedata.normalize("NFKC", folded)
    return tuple(WORD.findall(text.lower()))


def bare_words(text: str) -> tuple[str, ...]:
    """Returns the tokens without punctuation, unless there is nothing else."""
    tokens = tokenize(text)
    return tuple(token for token in tokens if token[0].isalnum()) or tokens


def language_of(text: str) -> str:
    """Returns the language tag that a browser needs to choose CJK glyphs, or else ""."""
    scripts = {"ja": r"[\p{Hiragana}\p{Katakana}]", "ko": r"\p{Hangul}", "zh": r"\p{Han}"}
    common = (tag for tag in scripts if 10 * len(regex.findall(scripts[tag], text)) > len(text))
    return next(common, "")


def is_decisive(word: str) -> bool:
    """Tells whether one of the `bare_words` is a negation or a number."""
    return bool(_DECISIVE.fullmatch(word))


def _contradict(words: tuple[str, ...], others: tuple[str, ...]) -> bool:
    if [*filter(is_decisive, words)] != [*filter(is_decisive, others)]:
        return True
    differing = set(words) ^ set(others)
    return any(prefix + word in differing for word in differing for prefix in _NEGATING_PREFIXES)


def near_copies(
    texts: Sequence[tuple[str, ...]], others: Sequence[tuple[str, ...]]
) -> Bool[np.ndarray, "text other"]:
    """Tells which `bare_words` are alike by ROUGE-L, and differ in no negation and no number."""
    near = (
        cdist(texts, others, scorer=Indel.normalized_similarity, dtype=np.float64) > _MIN_SIMILARITY
    )
    for row, column in zip(*near.nonzero(), strict=True):
        near[row, column] = not _contradict(texts[row], others[column])
    return near


def is_filler(text: str) -> bool:
    """Tells whether the text is a stock phrase like "Okay, thank you.", which asks nothing."""
    words = sum(0.5 if "\u4e00" <= word <= "\u9fff" else 1 for word in bare_words(text))
    return words <= _MAX_FILLER_WORDS and not _ASKS_OR_TELLS.search(text)


def likeness(text: str, earlier: Iterable[str]) -> float:
    """Returns its ROUGE-L with the nearest earlier text, as a share. A filler may always recur."""
    shares = (Indel.normalized_similarity(bare_words(text), bare_words(e)) for e in earlier)
    return 0.0 if is_filler(text) else max(shares, default=0.0)


def is_echo(text: str, earlier: Iterable[str]) -> bool:
    return likeness(text, earlier) > 0.5


def stutters(text: str) -> bool:
    """Tells whether a word or a phrase comes again and again, as from a model that is stuck."""
    return bool(_STUTTER.search("".join(f" {word}" for word in tokenize(text)) + " "))


def spans(text: str, phrase: str) -> list[range]:
    """Returns each range of characters where `text` has the words of `phrase`, in any case."""
    wanted = tokenize(phrase)
    found = [match for match in WORD.finditer(text) for _ in tokenize(match.group())]
    words = tuple(word for match in WORD.finditer(text) for word in tokenize(match.group()))
    return [
        range(found[i].start(), found[i + len(wanted) - 1].end())
        for i in range(len(words))
        if wanted and words[i : i + len(wanted)] == wanted
    ]
