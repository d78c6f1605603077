"""The order of a conversation's turns, by a column of numbers or of times."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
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
_LONGEST = 45  # characters of a time
_WATCHED = 2000  # turns
_NO_DATE = datetime(2000, 1, 1)


class Moment(NamedTuple):
    readings: tuple[float, float]  # with the month first, and the day. NaN if that cannot be
    is_time: bool  # two turns may have one time, but not one number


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
    readings = _seconds(cell, day_first=False), _seconds(cell, day_first=True)
    return None if all(map(math.isnan, readings)) else Moment(readings, True)


def _in_english(half: re.Match[str]) -> str:
    return f" {half[2]} {'AM' if half[1] == '上' else 'PM'}"


def _seconds(cell: str, day_first: bool) -> float:
    try:
        time = datetime.fromisoformat(cell)
    except ValueError:
        doubtful = _DAY_OR_MONTH.search(cell)
        try:
            time = parser.parse(
                _HALF_OF_DAY.sub(_in_english, cell).translate(_YEAR_MONTH_DAY),
                default=_NO_DATE,
                dayfirst=day_first and bool(doubtful),
                tzinfos=lambda _, offset: offset or 0,
            )
        except (ValueError, OverflowError):
            return math.nan
        if doubtful and int(doubtful[1]) != (time.day if day_first else time.month):
            return math.nan
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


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
