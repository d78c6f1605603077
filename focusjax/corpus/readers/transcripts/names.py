"""This module finds speakers' names: before a colon, or beside a time on a line above the text."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import regex

from focusjax.corpus.readers.transcripts.drafts import Line, is_finished
from focusjax.corpus.readers.transcripts.timestamps import LONE_STAMP, STAMP

_ROLE = r"[(（\[【][^()（）\[\]【】:]{1,20}[)）\]】] ?(?=[\p{Lu}\p{Lo}])"
_NICKNAME = r"(?<= )[\"“]\p{Lu}\p{L}{0,20}[\"”](?= \p{Lu})"
_ADDRESS = r"<[^<>\s@]{1,40}@[^<>\s]{1,40}>"
_NAME = (
    rf"(?:(?!{_ROLE})[\[【])?(?<name>(?:{_ROLE})?[\p{{L}}\p{{N}}\p{{So}}@+]"
    rf"(?:[^:：?!。，？！\"“=<>]|{_NICKNAME}|{_ADDRESS}){{0,59}}?)[\]】]?"
)
_BETWEEN = r"(?:,| [—–•·|-])"
_INLINE = regex.compile(
    rf"\s*+(?:(?<before>{STAMP})[\s|–,-]*)?+(?<bullet>[-*>~]{{1,2}}\s?)?{_NAME}"
    rf"(?:{_BETWEEN}?\s*+(?<after>{STAMP})|\s*+)\**\s*+(?!(?<=\d):\d\d|://)[:：]\**(?<text>.*)"
)
_STATUS = r" ?:[a-z_-]{2,40}:"  # Slack puts an emoji's code after a name.
_HEADING = regex.compile(
    rf"(?<before>{STAMP})(?<gap>\s++){_NAME}"
    rf"|{_NAME}(?:{_BETWEEN}|{_STATUS})?(?<gap>\s++)(?<after>{STAMP})"
)
_LONE_NAME = regex.compile(rf"\s*+{_NAME}(?<![,;]|\p{{Ll}}\.)")
_PHONE_DIGITS = 5
_MOST_HEADINGS = 0.7  # At most this share of lines are headings, since each has text below it.
_PARTICLES = {"de", "del", "la", "da", "dos", "di", "van", "von", "der", "den", "bin", "al"}
BEFORE_A_TIME = regex.compile(
    r"(?:\b(?:at|until|till|by|from|to|before|after|around|about|is|or|and|um|bis|à|las|às|alle)"
    r"|^(?:At|Until|Till|By|From|Before|After|Around|About))$"
)
_MID_SENTENCE = regex.compile(r"\b(?:the|an?|of|my|your|our|and)$")
_TITLED = regex.compile(r"(?:Mrs?|Ms|Dr|Judge|Justice|The)\.? \p{Lu}.*|.*\p{Lu}")
_BADGES = "APP", "BOT"  # These follow a name, on the next line.
# These head a form's fields, however often they come.
_FIELD = regex.compile(
    r"(?i)(?:(?:full|first|last|my|your|start|end) )?(?:name|date|time|address|e-?mail|phone|tel"
    r"|telephone|price|total|duration|participants|attendees|(?:\w+ )(?:number|no\.?|id))"
    r"|saved on|日期|时间|時間|姓名|电话|電話|地址|邮箱|价格|订单号|消息分组|消息对象|保存日時"
)
# These may also be speakers, so they count as text only if they come once.
_OPENER = regex.compile(
    r"(?i)subject|title|topic|re|case|location|place|present|agenda|reference|ref|website|link"
    r"|notes?|n\.?b\.?|p\.?s\.?|tip|warning|important|remember|reminder|example|listen|look|also"
    r"|is|are|first|second|third|finally|(?:step|option) \w{1,2}|(?:and|but|so) .*"
    r"|主题|地点|备注|注意|注"
)


class TurnStart(NamedTuple):
    speaker: str
    text: str = ""
    stamp: str = ""


class TurnStarts(NamedTuple):
    """Both hold the indices of lines."""

    found: dict[int, TurnStart]
    doubted: list[int]  # These lines look like starts, and are text.


def _can_be_name(name: str) -> bool:
    """A number is a name only if it is as long as a telephone's, which may be masked."""
    return any(map(str.isalpha, name)) or len(regex.findall(r"[\d*]", name)) >= _PHONE_DIGITS


def _is_plainly_a_name(name: str) -> bool:
    """Tells a name from the start of a sentence, such as "Here is the plan"."""
    words = name.split()
    if words[-1][0].isupper():
        words = [word for word in words if word not in _PARTICLES]
    if name[0] in "(（[【":
        return not any(word[0].islower() for word in words)
    return len(words) <= 2 or 2 * sum(word[0].islower() for word in words) < len(words)


def _stamp_of(match: regex.Match) -> str:
    return match["before"] or match["after"] or ""


def inline_match(text: str) -> regex.Match | None:
    match = _INLINE.match(text) if ":" in text or "：" in text else None
    return match if match and _can_be_name(match["name"]) else None


def is_label(name: str) -> bool:
    return bool(_FIELD.fullmatch(name) or _OPENER.fullmatch(name))


def inline_starts(lines: Sequence[Line]) -> TurnStarts:
    """Finds the lines of `Name: text`. A name that recurs is a speaker, and others must fit in."""
    matches = {
        i: match
        for i, line in enumerate(lines)
        if not line.speaker and (match := inline_match(line.text))
    }
    style = _NameStyle(lines, matches)
    starts = TurnStarts({}, [])
    margin = math.inf
    timed_below = {
        i + 2
        for i, match in matches.items()
        if not match["text"]
        and any(LONE_STAMP.fullmatch(line.text) for line in lines[i + 1 : i + 2])
    }
    for i, line in enumerate(lines):
        if line.speaker:
            starts.found[i] = TurnStart(line.speaker, line.text)
        elif match := matches.get(i):
            name = match["name"]
            indent = len(line.text) - len(line.text.lstrip())
            lines_back = 2 if i in timed_below and len(timed_below) > 1 else 1
            previous = starts.found.get(i - lines_back)
            is_awaited = previous and not previous.text.strip() and not line.after_blank
            if not style.recurs(name) and (is_awaited or indent > margin):
                if not is_awaited and name.isupper() and style.is_in_capitals:
                    starts.doubted.append(i)
            elif style.is_speaker(i):
                starts.found[i] = TurnStart(name, match["text"], _stamp_of(match))
                margin = indent
            else:
                starts.doubted.append(i)
    return starts


class _NameStyle:
    """How a file writes the names that recur decides whether one that comes once is a speaker."""

    def __init__(self, lines: Sequence[Line], matches: dict[int, regex.Match]) -> None:
        self._lines = lines
        self._matches = matches
        self._counts = Counter(match["name"] for match in matches.values())
        self._counts.update(line.speaker for line in lines if line.speaker)
        self._num_names = sum(not is_label(name) for name in self._counts)
        recurring = [match for match in matches.values() if self.recurs(match["name"])]
        recurring = recurring if len({match["name"] for match in recurring}) > 1 else []
        self.is_in_capitals = bool(recurring) and all(
            match["name"].isupper() and match["name"][2:] for match in recurring
        )
        if not recurring and {"Q", "A"} <= {line.speaker for line in lines}:
            self.is_in_capitals = any(match["name"].isupper() for match in matches.values())
        self._is_never_bulleted = bool(recurring) and not any(
            match["bullet"] for match in recurring
        )
        stamped = {match["name"] for match in matches.values() if _stamp_of(match)}
        self._is_always_stamped = len(stamped) > 1 and all(
            _stamp_of(match) or not self.recurs(match["name"]) for match in matches.values()
        )
        self._has_lower_case_names = any(
            match["name"][0].islower() for match in recurring or list(matches.values())[:1]
        )
        self._first_stamped = next((i for i in matches if _stamp_of(matches[i])), 0)

    def recurs(self, name: str) -> bool:
        return self._counts[name] > 1 and not _FIELD.fullmatch(name)

    def is_speaker(self, i: int) -> bool:
        match = self._matches[i]
        name = match["name"]
        if self.recurs(name):
            return True
        if _stamp_of(match):
            return _is_plainly_a_name(name) or self._counts[name] > 1
        if _FIELD.fullmatch(name) or not _is_plainly_a_name(name):
            return False
        if self._num_names < 2:
            return True
        if self._num_names > 2 and self._is_wrapped(i):
            return False
        is_list_item = match["bullet"] or regex.match(r"\d\d?[.)] ", name)
        is_phrase = regex.fullmatch(r"\p{Lu}\p{Ll}+ \p{Ll}+", name) and self._num_names > 2
        return not (
            is_label(name)
            or (self._is_always_stamped and i > self._first_stamped)
            or (self.is_in_capitals and any(map(str.islower, name)) and not _TITLED.fullmatch(name))
            or (self._is_never_bulleted and is_list_item)
            or (is_phrase and match["text"].lstrip()[:1].islower())
        )

    def _is_wrapped(self, i: int) -> bool:
        """Tells whether the words before the colon end a sentence that the line above began."""
        if i == 0 or self._lines[i].after_blank:
            return False
        above = self._lines[i - 1].text
        name = self._matches[i]["name"]
        if name[0].islower() and not self._has_lower_case_names:
            return not (is_finished(above) and i - 1 in self._matches and " " not in name)
        is_prose = " " in name and any(word.islower() for word in name.split())
        return not is_finished(above) and (is_prose or bool(_MID_SENTENCE.search(above)))


def heading_starts(lines: Sequence[Line]) -> TurnStarts:
    """Finds the lines of a name and a time. A name that comes once must be set as the others."""
    matches = {
        i: match
        for i, line in enumerate(lines)
        if ":" in line.text
        and not LONE_STAMP.fullmatch(line.text)
        and (match := _HEADING.fullmatch(line.text))
        and _can_be_name(match["name"])
        and not (match["after"] and BEFORE_A_TIME.search(match["name"]))
    }
    counts = Counter(match["name"] for match in matches.values())

    def shape(i: int) -> tuple[bool, bool, bool]:
        match = matches[i]
        return bool(match["before"]), match["gap"] == " ", _stamp_of(match)[0] in "[(（"

    recurring = [i for i in matches if counts[matches[i]["name"]] > 1] or list(matches)[:1]
    shapes = set(map(shape, recurring))
    is_spaced = bool(recurring[1:]) and all(lines[i].after_blank for i in recurring)
    starts = TurnStarts({}, [])
    if sum(bool(match["before"]) for match in matches.values()) > _MOST_HEADINGS * len(lines):
        return starts  # Each line has a time, and nothing tells where its name ends.
    for i, match in matches.items():
        name = match["name"]
        is_set_wide = match["gap"] != " " and not match["before"]
        is_consistent = (
            (is_set_wide or (_is_plainly_a_name(name) and shape(i) in shapes))
            and (lines[i].after_blank or not (is_spaced or i - 1 in starts.found))
            and i + 1 < len(lines)
            and not (i + 1 in matches and counts[matches[i + 1]["name"]] > 1)
        )
        if name in _BADGES and i > 0 and i - 1 not in starts.found:
            starts.found[i - 1] = TurnStart(lines[i - 1].text, stamp=lines[i].text)
        elif counts[name] > 1 or is_consistent:
            starts.found[i] = TurnStart(name, stamp=_stamp_of(match))
    return starts


def stacked_starts(lines: Sequence[Line]) -> TurnStarts:
    """Finds the lines with only a name, where a time stands alone on the line below or above."""
    stamps = {i for i, line in enumerate(lines) if LONE_STAMP.fullmatch(line.text)}

    def beside(side: int) -> dict[int, TurnStart]:
        names = {
            i + side: TurnStart(match["name"], stamp=lines[i].text)
            for i in sorted(stamps)
            if 0 <= i + side < len(lines)
            and i + side not in stamps
            and (match := _LONE_NAME.fullmatch(lines[i + side].text))
            and _can_be_name(match["name"])
            and _is_plainly_a_name(match["name"])
        }
        to_text = 2 if side < 0 else 1
        found = {
            i: start
            for i, start in names.items()
            if i + to_text < len(lines) and i + to_text not in (names if side < 0 else stamps)
        }
        return found if 2 * len(found) > len(stamps) and len(found) > 1 else {}

    def recurrence(found: dict[int, TurnStart]) -> tuple[int, int]:
        return len(found) - len({start.speaker for start in found.values()}), len(found)

    return TurnStarts(max(beside(-1), beside(1), key=recurrence), [])
