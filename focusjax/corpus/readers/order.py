"""This module orders a conversation's turns by a column of numbers or of times."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from dateutil import parser

from focusjax.core.errors import InputError

_MIN_UNIX_TIME = 1e9  # So large a number counts seconds.
_CLOCK = re.compile(r"\d{1,9}(:\d\d){1,2}([.,]\d+)?")
_DAY_OR_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)[/.-]\d\d?[/.-]\d\d")
_YEAR_MONTH_DAY = str.maketrans("年月日", "-- ")
_HALF_OF_DAY = re.compile(r"([上下])午\s*([\d:]+)")
_BEFORE_OFFSET = re.compile(r"(GMT|UTC)(?=[+-]\d)")  # After these, dateutil turns the sign round.
_WIDEST_ZONES = 26 * 3600  # Two clocks differ by at most these seconds.
_MAX_TIME_LENGTH = 45
_NO_DATE = datetime(2000, 1, 1)
_DOTTED = re.compile(r"\d{1,6}(\.\d{1,3}){0,5}")
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d\d")
_NINTH_THEN_TENTH = re.compile(r" (\d+)\.9 \1\.1 ")  # A spreadsheet saves 1.10 as 1.1.


class OrderKey(NamedTuple):
    readings: tuple[float, float]  # These are month-first and day-first, or NaN if impossible.
    is_time: bool  # Two turns may have one time, but not one number.
    zone: str = ""  # This is a zone's name without an offset, which is read as UTC.
    day_length: int = 0  # It is set for a time of day without a date, in the readings' unit.

    def deltas_to(self, later: "OrderKey") -> list[float]:
        """Returns the distance under each reading. A clock goes the shorter way round."""
        deltas = [new - old for old, new in zip(self.readings, later.readings, strict=True)]
        if self.day_length and self.day_length == later.day_length:
            deltas = [math.remainder(delta, self.day_length) for delta in deltas]
        return [delta for delta in deltas if not math.isnan(delta)]


def parse_order_key(cell: str) -> OrderKey | None:
    with suppress(ValueError):
        if not math.isfinite(number := float(cell)):
            return None
        number = int(cell) if cell.isdecimal() else number  # A float would round a long id.
        return OrderKey((number, number), number >= _MIN_UNIX_TIME)
    if _CLOCK.fullmatch(cell):
        parts = cell.replace(",", ".").split(":")
        time = sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
        day_length = 24 * 60 ** (len(parts) - 1)
        return OrderKey((time, time), True, day_length=day_length if time < day_length else 0)
    if len(cell) > _MAX_TIME_LENGTH or not re.search(r"\d\D+\d", cell):
        return None
    times = _parse_time(cell, day_first=False), _parse_time(cell, day_first=True)
    if (some := times[0] or times[1]) is None:
        return None
    month_first, day_first = (time.timestamp() if time else math.nan for time in times)
    zone = None if some.utcoffset() else some.tzname()
    return OrderKey(
        (month_first, day_first),
        True,
        zone="" if zone in ("UTC", "GMT") else zone or "",
        day_length=24 * 3600 if some.date() == _NO_DATE.date() else 0,
    )


def _in_english(half: re.Match[str]) -> str:
    return f" {half[2]} {'AM' if half[1] == '上' else 'PM'}"


def _parse_time(cell: str, day_first: bool) -> datetime | None:
    try:
        time = datetime.fromisoformat(cell)
    except ValueError:
        ambiguous = _DAY_OR_MONTH.search(cell)
        plain = _HALF_OF_DAY.sub(_in_english, _BEFORE_OFFSET.sub("", cell))
        try:
            time = parser.parse(
                plain.translate(_YEAR_MONTH_DAY),
                default=_NO_DATE,
                dayfirst=day_first and bool(ambiguous),
                tzinfos=lambda _, offset: offset or 0,
            )
            time.utcoffset()  # This fails if the offset is a day or more.
        except (ValueError, OverflowError):
            return None
        if ambiguous and int(ambiguous[1]) != (time.day if day_first else time.month):
            return None
    return time.replace(tzinfo=time.tzinfo or UTC)


def sort_turns(places: Sequence[str], cells: Sequence[str], newest_first: bool) -> list[list[int]]:
    """Returns the indices of a conversation's turns in order, grouped where they share a number.

    Turns of one time stay as the file has them, or are turned round with it.
    """
    rows = list(range(len(cells)))[:: -1 if newest_first else 1]
    if _are_outline(places[0], cells):
        outline = list(map(_parts, cells))
        return _groups(sorted(rows, key=outline.__getitem__), outline)
    keys = [_checked_key(place, cell) for place, cell in zip(places, cells, strict=True)]
    order = _sorted_by_key(places[0], keys, rows)
    return _groups(order, [row if time.is_time else time for row, time in enumerate(keys)])


def _groups(order: list[int], keys: Sequence[object]) -> list[list[int]]:
    return [list(rows) for _, rows in groupby(order, keys.__getitem__)]


def _checked_key(place: str, cell: str) -> OrderKey:
    if (key := parse_order_key(cell)) is None:
        raise InputError(
            f"{place}: the turn {cell[:40]!r} is no number or time; "
            "number the turns, or keep the file's order with data.columns.turn=null"
        )
    return key


def _is_monotonic(values: list[Any]) -> bool:
    return values in (sorted(values), sorted(values, reverse=True))


def _parts(cell: str) -> tuple[int, ...]:
    return tuple(map(int, cell.split(".")))


def _are_outline(place: str, cells: Sequence[str]) -> bool:
    """Tells whether the numbers are counted as 1.9, 1.10, 1.11, and are no decimals."""
    if "." not in "".join(cells) or not all(map(_DOTTED.fullmatch, cells)):
        return False
    if any(cell.count(".") > 1 for cell in cells):
        return not all(map(_DOTTED_DATE.fullmatch, cells))
    fractions = [cell.partition(".")[2] for cell in cells if "." in cell]
    if any(fraction.startswith("0") and fraction != "0" for fraction in fractions):
        return False
    outline = list(map(_parts, cells))
    decimals = list(map(float, cells))
    # A program writes all decimals to one length, or else ends none with a zero.
    if len(set(map(len, fractions))) > 1 and any(part[1:].endswith("0") for part in fractions):
        if _is_monotonic(outline) or not _is_monotonic(decimals):
            return True
    elif decimals == sorted(decimals) or not (
        (_is_monotonic(outline) and sorted(cells, key=float) != sorted(cells, key=_parts))
        or (_NINTH_THEN_TENTH.search(f" {' '.join(cells)} ") and not _is_monotonic(decimals))
    ):
        return False
    raise InputError(
        f"{place}: this conversation's order depends on whether its turns are decimals, or are "
        "counted as 1.9, 1.10, 1.11; give them whole numbers, or keep the file's order with "
        "data.columns.turn=null"
    )


def _sorted_by_key(place: str, keys: Sequence[OrderKey], rows: list[int]) -> list[int]:
    orders = [
        sorted(rows, key=values.__getitem__)
        for values in zip(*(key.readings for key in keys), strict=True)
        if not any(map(math.isnan, values))
    ]
    if not orders or orders[0] != orders[-1]:
        raise InputError(
            f"{place}: this conversation's order depends on whether its dates begin with the day "
            "or the month; write them as 2024-05-31 10:00"
        )
    for one, other in pairwise(keys[row] for row in orders[0]):
        deltas = one.deltas_to(other)
        if one.zone != other.zone and any(abs(delta) <= _WIDEST_ZONES for delta in deltas):
            raise InputError(
                f"{place}: this conversation's order depends on the zone {one.zone or other.zone}, "
                "and such names are ambiguous; write an offset, as in 2024-05-31 10:00-04:00"
            )
        # Over half a day lies between them.
        if orders[0] != rows and one.day_length and deltas[0] < 0:
            return _past_midnight(place, keys, rows)
    return orders[0]


def _past_midnight(place: str, keys: Sequence[OrderKey], rows: list[int]) -> list[int]:
    """Keeps the file's order, since only that can tell which times are of the next day."""
    if any(keys[one].deltas_to(keys[other])[0] < 0 for one, other in pairwise(rows)):
        raise InputError(
            f"{place}: this conversation's order depends on whether midnight passed; "
            "write its times with their dates, as in 2024-05-31 23:58"
        )
    return rows
