"""These patterns match the times and dates that stand beside a turn."""

import regex

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_WEEKDAY = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|(?:星期|周|週)[一二三四五六日天]"
_NEAR_DAY = rf"{_WEEKDAY}|Today|Yesterday|Heute|Gestern|Hoy|Ayer|Hoje|Ontem|[今昨前]天|[今昨]日"
NUMERIC_DATE = r"\d{1,4}[/.-] ?\d{1,2}[/.-] ?\d{1,4}\.?"
_CALENDAR_DATE = (
    rf"{NUMERIC_DATE}|\d[\d/.-]{{4,9}}|\d\d?/\d\d?|(?:\d{{4}}[年년] ?)?\d\d?[月월] ?\d\d?[日일]"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?(?:,? \d{{4}})?|\d\d? {_MONTH}(?:,? \d{{4}})?"
    r"|\d\d?\.? (?:de )?\p{L}{3,10}\.? (?:de )?\d{4}"
)
_DATE = (
    rf"(?:(?:(?:{_WEEKDAY}|Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:{_CALENDAR_DATE})"
    rf"(?: ?[(（]\p{{L}}{{1,9}}\.?[)）]| (?:{_WEEKDAY}))?|{_NEAR_DAY})"
)
_HALF_DAY_BEFORE = r"上午|下午|中午|晚上|凌晨|早上|清晨|傍晚|午前|午後|오전|오후|ÖÖ|ÖS|[AP]M"
_HALF_DAY_AFTER = r"(?:[AaPp]\.?\s?[Mm]|[πμ]\.\s?μ|vorm|nachm|Uhr|ص|م)(?!\p{L})\.?"
CLOCK = (
    rf"(?:(?:{_HALF_DAY_BEFORE})\s?)?\d{{1,3}}(?::\d\d){{1,2}}(?:[.,]\d{{1,9}})?"
    rf"(?:\s?{_HALF_DAY_AFTER})?"
)
_TIME = rf"(?:{_DATE},?(?: (?:at|um|a las|à|às|alle) |\s{{1,2}}|T|(?<=\p{{L}})))?{CLOCK}"
_OFFSET = r"\d\d?:\d\d?:\d\d?[.,]\d{1,3}"
_IN_BRACKETS = rf"\[(?:{CLOCK}, {NUMERIC_DATE}|\d{{1,5}}\.\d[\d.s >–-]{{1,24}})\]"
STAMP = (
    rf"(?:{_IN_BRACKETS}"
    rf"|[\[(（]?(?:{_OFFSET} ?--> ?{_OFFSET}|{_TIME}(?: ?--> ?{_TIME})?)[\])）]?)"
)

# Beside a full date, any short words next to the clock can only be the half of the day.
_WORDS = r"(?:\s?[\p{L}\p{M}.]{1,12}){0,3}"
DATED_STAMP = (
    rf"{NUMERIC_DATE}{_WORDS}[,،]?{_WORDS}\s{{0,2}}\d\d?(?:[:.]\d\d|\s?h\s?\d\d){{1,2}}{_WORDS}"
)

LONE_STAMP = regex.compile(rf"\s*+{STAMP}")
LONE_DATE = regex.compile(rf"[\s=—–-]*+{_DATE}[\s=—–-]*+")
