"""This module parses numbers that are written in English or Chinese words."""

import re

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ENGLISH = {word: number for number, word in enumerate(_SMALL.split())}
_ENGLISH |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_DAYS = {word: number for number, word in enumerate(_ORDINALS.split(), 1)} | {"thirtieth": 30}
_CHINESE = {digit: number for number, digit in enumerate("零一二三四五六七八九")}
_CHINESE |= {"〇": 0, "幺": 1, "两": 2, "兩": 2}
_SCALES = {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}
_SCALES |= {"十": 10, "百": 100, "千": 1000, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}

_DIGITS = _ENGLISH | _DAYS | _CHINESE
_ONE_WORD = "|".join(word for word in (*_ENGLISH, *_SCALES) if word.isascii())
_SCALE_WORD = "hundred|thousand|million|billion"
_NEXT_WORD = rf"(?<=ty|hundred|thousand|llion)[\ -](?:and\ )?(?:{_ONE_WORD})|\ (?:{_SCALE_WORD})"
ENGLISH_NUMERAL = rf"(?i:(?:{_ONE_WORD})\b(?:(?:{_NEXT_WORD})\b){{0,9}})"
ENGLISH_ORDINAL = rf"(?i:(?:(?:twenty|thirty)[\ -])?(?:{'|'.join(_DAYS)})\b)"
CHINESE_NUMERAL = (
    f"[{''.join(word for word in (*_CHINESE, *_SCALES) if not word.isascii())}]{{1,20}}"
)


def number_of(numeral: str) -> str:
    """Returns the numeral in digits. One that is read out digit by digit, as 一三八, keeps each."""
    words = [word for word in re.findall(r"[a-z]+|\w", numeral.lower()) if word != "and"]
    if all(word in _CHINESE for word in words):
        return "".join(str(_CHINESE[word]) for word in words)
    parts: list[int] = []
    for word in words:
        if scale := _SCALES.get(word):
            lower = 0
            while parts and parts[-1] < scale:
                lower += parts.pop()
            parts.append((lower or 1) * scale)
        else:
            parts.append(_DIGITS[word])
    if len(words) > 2 and words[-1] in _CHINESE and words[-2] in "百千万萬":
        parts[-1] *= _SCALES[words[-2]] // 10  # 三千五 is 3,500.
    return str(sum(parts))
