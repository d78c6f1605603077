"""The order of a conversation's turns, by a column of numbers or of times."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from dateutil import parser

from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Fields, as_cell

_SINCE_1970 = 1e9  # so large a number counts seconds
_CLOCK = re.compile(r"\d+(:\d\d){1,2}([.,]\d+)?")
_DAY_OR_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)[/.-]\d\d?[/.-]\d\d")
_YEAR_MONTH_DAY = str.maketrans("年月日", "-- ")
_HALF_OF_DAY = re.compile(r"([上下])午\s*([\d:]+)")
_BEFORE_OFFSET = re.compile(r"(GMT|UTC)(?=[+-]\d)")  # after which dateutil turns the sign round
_WIDEST_ZONES = 26 * 3600  # seconds between two clocks
_LONGEST = 45  # characters of a time
_WATCHED = 2000  # turns
_NO_DATE = datetime(2000, 1, 1)


class Moment(NamedTuple):
    readings: tuple[float, float]  # with the month first, and the day. NaN if that cannot be
    is_time: bool  # two turns may have one time, but not one number
    zone: str = ""  # a name without an offset, which is read as UTC


def moment_of(cell: str) -> Moment | None:
    with suppress(ValueError):
        number = float(cell)
        return Moment((number, number), number >= _SINCE_1970) if math.isfinite(number) else None
    if _CLOCK.fullmatch(cell):
        parts = reversed(cell.replace(",", ".").split(":"))
        seconds = sum(float(own) * 60**power for power, own in enumerate(parts))
        return Moment((seconds, seconds), True)
    if len(cell) > _LONGEST or not re.search(r"\d\D+\d", cell):
        return None
    times = _time(cell, day_first=False), _time(cell, day_first=True)
    if (some := times[0] or times[1]) is None:
        return None
    month_first, day_first = (own.timestamp() if own else math.nan for own in times)
    zone = None if some.utcoffset() else some.tzname()
    return Moment((month_first, day_first), True, "" if zone in ("UTC", "GMT") else zone or "")


def _in_english(half: re.Match[str]) -> str:
    return f" {half[2]} {'AM' if half[1] == '上' else 'PM'}"


def _time(cell: str, day_first: bool) -> datetime | None:
    try:
        time = datetime.fromisoformat(cell)
    except ValueError:
        doubtful = _DAY_OR_MONTH.search(cell)
        plain = _HALF_OF_DAY.sub(_in_english, _BEFORE_OFFSET.sub("", cell))
        try:
            time = parser.parse(
                plain.translate(_YEAR_MONTH_DAY),
                default=_NO_DATE,
                dayfirst=day_first and bool(doubtful),
                tzinfos=lambda _, offset: offset or 0,
            )
        except (ValueError, OverflowError):
            return None
        if doubtful and int(doubtful[1]) != (time.day if day_first else time.month):
            return None
    return time.replace(tzinfo=time.tzinfo or UTC)


def checked_moment(place: str, cell: str) -> Moment:
    if (moment := moment_of(cell)) is None:
        raise InputError(
            f"{place}: the turn {cell[:40]!r} is no number or time; "
            "number the turns, or ignore that column with data.columns.turn=null"
        )
    return moment


def in_order(place: str, moments: Sequence[Moment], newest_first: bool) -> list[int]:
    """Turns of one time stay as the file has them, or are turned round with it."""
    rows = range(len(moments))[:: -1 if newest_first and moments[0].is_time else 1]
    orders = [
        sorted(rows, key=values.__getitem__)
        for values in zip(*(own.readings for own in moments), strict=True)
        if not any(map(math.isnan, values))
    ]
    if not orders or orders[0] != orders[-1]:
        raise InputError(
            f"{place}: this conversation's order depends on whether its dates begin with the day "
            "or the month; write them as 2024-05-31 10:00"
        )
    for one, other in pairwise(moments[at] for at in orders[0]):
        gaps = (abs(a - b) for a, b in zip(one.readings, other.readings, strict=True))
        if one.zone != other.zone and any(gap <= _WIDEST_ZONES for gap in gaps):
            raise InputError(
                f"{place}: this conversation's order depends on the zone {one.zone or other.zone}, "
                "and such names are ambiguous; write an offset, as in 2024-05-31 10:00-04:00"
            )
    return orders[0]


class Directions:
    """Which way each column runs within conversations, over the first turns of a file."""

    def __init__(self) -> None:
        self._left = _WATCHED
        self._latest: dict[object, dict[str, Moment]] = {}
        self._rises, self._falls = Counter[str](), Counter[str]()

    def watch(self, conversation: object, fields: Fields, ignored: Collection[object] = ()) -> None:
        """`ignored` are values that are known to be something else, such as the text."""
        if self._left <= 0:
            return
        self._left -= 1
        cells = {name: as_cell(own) for name, own in fields.items() if own not in ignored}
        moments = {name: own for name, cell in cells.items() if (own := moment_of(cell))}
        before = self._latest.get(conversation, {})
        for name in moments.keys() & before.keys():
            both = list(zip(before[name].readings, moments[name].readings, strict=True))
            self._rises[name] += any(old < new for old, new in both)
            self._falls[name] += any(old > new for old, new in both)
        self._latest[conversation] = moments

    def backwards(self) -> list[str]:
        return sorted(name for name, falls in self._falls.items() if falls > 9 * self._rises[name])

    def mention(self, file: str) -> None:
        for name in self.backwards()[:1]:
            console.print(
                f"{file}: {name} runs backwards within conversations, but the file's order is "
                f"kept; if the newest turn comes first, add data.columns.turn={name}"
            )
