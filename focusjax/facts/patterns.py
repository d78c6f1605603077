"""This module finds values by their form: numbers, times, days, codes, links and addresses."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from enum import StrEnum
from typing import NamedTuple

import regex

from focusjax.corpus.words import loosely, tokenize
from focusjax.facts.numerals import CHINESE_NUMERAL, ENGLISH_NUMERAL, ENGLISH_ORDINAL, number_of


class Kind(StrEnum):
    NUMBER = "number"
    TIME = "time"
    DAY = "day"  # This is a weekday or a month.
    CODE = "code"  # This is also a phone number, a date in digits, a link or an e-mail address.
    NAME = "name"  # This is also a street address.


class Value(NamedTuple):
    start: int
    end: int
    text: str
    kind: Kind
    key: str  # It is the same for the usual spellings of one value.


_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_MONTHS = (
    "january february march april may june july august september october november december".split()
)
_CHINESE_WEEKDAYS = dict(zip("一二三四五六日天", [*_WEEKDAYS, "sunday"], strict=True))

_START, _END = r"(?<![\p{LC}\d])", r"(?![\p{LC}\d])"
_HALF_OF_DAY = r"(?i:[ap]m\b|[ap]\.m\b\.?)"
_UNIT = r"(?i:mg|mcg|ml|g|kgs?|lbs?|oz|[ckm]?m|k|x|p|h|hrs?|mins?|[gmt]b)"
# "One" and 一 are numbers only before these, as they are not in "one moment" and 一下.
_COUNTED_BY_ONE = (
    r"(?i:dollar|euro|pound|yuan|cent|percent|ticket|seat|tablet|pill|night|hour|week|month|year)"
)
_DOSES_AND_SUMS = (
    r"元|块钱|美元|片|粒|颗|袋|支|毫[克升]|公?斤|岁|周|星期|个(?:月|星期|礼拜|小时)|年|小时|分钟"
)
_MEASURES = (
    rf"{_DOSES_AND_SUMS}|[块天日月号號点次个位人名张间件克升度包盒瓶勺晚折楼栋室层米倍]|公里"
)
_STREET = r"street|st|road|rd|avenue|ave|lane|boulevard|blvd|terrace|crescent"
_NUMBERED_STREET = rf"{_STREET}|way|drive|dr|square|place|court|close|row|hill|gardens|highway"
_NO_STREETS_NAME = (
    r"(?:the|an?|this|that|your|my|our|on|of|to|in|at|for|and|or|is|which|what|same|long|hard"
    r"|rough|bumpy|tough|right|main|wrong|way|memory|minutes?|hours?|miles?|people)\b"
)
_NO_PLACE = r"在到往是的了住址去从给于为至寄送发地您你我们这那哪个"
_PLACE = rf"[\p{{Han}}--[{_NO_PLACE}]]"
_MONTH = "|".join(_MONTHS)
_NAMED_DAY = "|".join(day for day in _WEEKDAYS + _MONTHS if day not in ("may", "march"))

_VALUE = regex.compile(
    rf"""
      (?<link> (?:https?://|\bwww\.)[!-~]*[a-zA-Z\d/=]
      | (?<![\p{{LC}}\d_.+-])[\p{{LC}}\d_.+-]{{1,64}}@[a-zA-Z\d-]+(?:\.[a-zA-Z\d-]+)+
      | (?<![\p{{LC}}\d.-])[a-zA-Z\d-]{{2,63}}(?:\.[a-z\d-]{{1,63}}){{0,4}}
        \.(?:com|org|net|gov|edu|io|cn|uk|example)\b(?:/[!-~]*[a-zA-Z\d/])? )
    | {_START} (?:
        (?<date> \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?(?<mark>[-/.])\d\d?\g<mark>\d{{2,4}} )
        (?!\d|[-/.]\d)
      | (?<time> \d\d?(?:[:：]\d\d){{1,2}}(?!\d)(?:\ ?{_HALF_OF_DAY})?
        | \d\d?(?:\.\d\d)?\ ?(?:{_HALF_OF_DAY}|o['’"\ ]?clock) )
      | (?<phone> (?=(?:[\ ()+-]{{0,2}}\d){{7}})
        (?:\+\d+[\ -]?)?(?:\(\d+\)\ ?)?\d+(?:[\ -]\d{{2,}}){{1,6}} ) (?![\p{{LC}}\d]|[.,:]\d)
      | (?<address> (?i: (?!{_NO_STREETS_NAME})\p{{LC}}+\ (?:{_STREET})\b
        | \d+[a-z]?,?\ (?:(?!{_NO_STREETS_NAME})[\p{{LC}}\d'’-]+\ ){{1,3}}
          (?:{_NUMBERED_STREET})\b ) )
      | (?<code> (?i:[a-z]{{1,2}}\d[a-z\d]?\ \d[a-z]{{2}}) {_END} )  # This is a British postcode.
      | (?<number> (?:(?<![\p{{N}}%)-])[-−])?
        (?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?(?:st|nd|rd|th)? ) (?={_UNIT}?{_END})
      | (?<code> (?=\p{{LC}}{{0,40}}[_!\#*-]?\d)[\p{{LC}}\d]+(?:[_!\#*-][\p{{LC}}\d]+)* )
      | (?<words> (?<=(?i:{_MONTH})\ (?:the\ )?) {ENGLISH_ORDINAL}
        | {ENGLISH_ORDINAL} (?=\ of\ (?i:{_MONTH}|this\ month|next\ month))
        | (?<=\bon\ the\ ) {ENGLISH_ORDINAL} (?=\ ?[.,?!]|\ at\b) )
      | (?<words> (?!(?<=\b(?i:the|you|or|those|these)\ )(?i:two|three)\b)
        (?!(?i:one)\b(?!\ (?:{_COUNTED_BY_ONE}|hundred|thousand))) {ENGLISH_NUMERAL} )
      | (?<day> (?i:{_NAMED_DAY})\b
        | (?<=\p{{Ll}}\ |\d\ )Ma(?:y|rch)\b | (?i:may|march)(?=\ (?:the\ )?\d) )
      )
    | (?<day> (?:周|星期|礼拜)[一二三四五六日天](?![次片粒]) )
    | (?<address> {_PLACE}{{2,3}}[省市]{_PLACE}{{1,5}}[区區县縣市镇]
      | {_PLACE}{{1,12}}(?:[路街巷弄道村](?:\d+|{CHINESE_NUMERAL})[号號弄]|小区|大厦|公寓) )
    | (?<![这那哪第每前同唯统万])(?<words> 一(?={_DOSES_AND_SUMS})
      | (?=[零〇一二三四五六七八九幺]{{5}}){CHINESE_NUMERAL}
      | (?!一[^十百千万亿]|千万){CHINESE_NUMERAL}(?=多?(?:{_MEASURES})) )
    | (?<number> \d+(?:\.\d+)? )
    """,
    regex.VERBOSE | regex.VERSION1,
)
_KINDS = {
    "link": Kind.CODE,
    "date": Kind.CODE,
    "time": Kind.TIME,
    "phone": Kind.CODE,
    "address": Kind.NAME,
    "code": Kind.CODE,
    "number": Kind.NUMBER,
    "words": Kind.NUMBER,
    "day": Kind.DAY,
}
_ANY_NUMBER = regex.compile(
    rf"\d+(?:,\d{{3}}\b)*(?:\.\d+)?|\b{ENGLISH_ORDINAL}|\b{ENGLISH_NUMERAL}|{CHINESE_NUMERAL}"
)
_BEFORE_AN_HOUR = regex.compile(
    r"(?i)(?<=\b(?:at|by|around|about|after|before|until|morning|afternoon|evening|night) )"
)
_AFTER_AN_HOUR = regex.compile(r"(?i) in the (?:morn|after|even|night)| ?o.?clock| ?[ap]\.?m\b|点")


def phrase_key(text: str) -> str:
    """Returns the text's words as a key. "And" is left out, as it is also written "&"."""
    return " ".join(word for word in tokenize(text) if word[0].isalnum() and word != "and")


def _number_key(text: str) -> str:
    if not any(map(str.isdigit, text)):
        return number_of(text)
    key = re.sub(r"[^\d.-]", "", loosely(text).replace("−", "-"))
    return key.rstrip("0").rstrip(".") if "." in key else re.sub(r"^0(?=\d$)", "", key)


def _time_keys(text: str) -> list[str]:
    """Returns the time on the 24-hour clock. An ambiguous one has both of its keys."""
    hour, minute, *_ = *map(int, re.findall(r"\d+", text)), 0
    if half := re.search(r"(?i)([ap])\.?m", text):
        hours = [hour % 12 + 12 * (half[1].lower() == "p")]
    else:
        hours = [hour] if hour > 12 or text.startswith("0") else [hour, (hour + 12) % 24]
    return [f"{hour}:{minute:02}" for hour in hours]


def _key(form: str, text: str) -> str:
    match form:
        case "number" | "words":
            return _number_key(text)
        case "time":
            return _time_keys(text)[0]
        case "day":
            return _CHINESE_WEEKDAYS.get(text[-1], text.lower())
        case "phone" | "code":
            return phrase_key(text).replace(" ", "")
    return phrase_key(text)


def find_patterns(text: str) -> Iterator[Value]:
    for match in _VALUE.finditer(text):
        form = next(name for name in _KINDS if match[name] is not None)
        yield Value(match.start(), match.end(), match[0], _KINDS[form], _key(form, match[0]))


def implied_keys(value: Value) -> set[str]:
    """Returns the keys of all that a reply may say, once this value is known."""
    keys = {value.key}
    if value.kind == Kind.TIME:
        keys.update(times := _time_keys(value.text))
        hours = [int(time.removesuffix(":00")) for time in times if time.endswith(":00")]
        keys.update(str(form) for hour in hours for form in (hour, hour % 12 or 12))
    elif value.kind == Kind.DAY and value.key in _MONTHS:
        keys.add(str(_MONTHS.index(value.key) + 1))
    elif value.kind != Kind.DAY:
        keys.update(map(_number_key, _ANY_NUMBER.findall(value.text)))
        with suppress(ValueError):
            day = date.fromisoformat(value.text)
            keys |= {_WEEKDAYS[day.weekday()], _MONTHS[day.month - 1]}
    return keys


def loose_keys(text: str, values: list[Value]) -> set[str]:
    """Returns the keys of a turn's bare hours, and of numerals that are no values by themselves."""
    keys = set()
    times = [range(value.start, value.end) for value in values if value.kind == Kind.TIME]
    for number in _ANY_NUMBER.finditer(text):
        if any(number.start() in time for time in times[:100]):
            continue
        keys.add(key := _number_key(number.group()))
        start, end = number.span()
        is_hour = _BEFORE_AN_HOUR.match(text, start) or _AFTER_AN_HOUR.match(text, end)
        if is_hour and key.isdecimal() and len(key) <= 2 and int(key) <= 24:
            keys.update(_time_keys(key))
    return keys
