"""This module detects whether a file has its newest turns first, as many exports do."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import FieldLookup, Fields, alphanumeric, as_cell
from focusjax.corpus.readers.order import OrderKey, parse_order_key
from focusjax.corpus.words import fold

SAMPLED_TURNS = 2000
_MIN_FALLS = 10  # A column whose name tells nothing must fall this often.
_OF_TURN = "(message|msg|turn|utterance|utt|line|row|event)?"
_TIME = re.compile(
    f"{_OF_TURN}(time|timestamp|date|ts|at|when|sent|send|created?|posted|received)"
    "(at|on|time|date|ms|utc|unixtime)*|(发送|消息)?(时间|日期)|datum|zeit|fecha|hora|heure"
)
_POSITION = re.compile(
    f"{_OF_TURN}(turn|id|index|idx|no|nr|num|number|seq|sequence|order|position|step|start)"
    "|.*time(stamp)?(ms)?|序号|顺序|轮次"
)
# These fall in a sound file. The last is the index of a data frame that was turned round.
_COUNTDOWN = re.compile("left|remain|countdown|balance|budget|credit|stock|unnamed")


class Order(NamedTuple):
    column: str | None = None  # It is None where the file's order is that of the turns.
    newest_first: bool = False


@dataclass
class _Trend:
    """It counts how one column moves from each turn of a conversation to the next."""

    rises: int = 0
    falls: int = 0
    ties: int = 0
    # This counts steps, within the conversations in which the column never rises.
    longest_fall: int = 0
    are_times: bool = True
    are_dated: bool = True

    def add(self, keys: list[OrderKey]) -> None:
        deltas = [old.deltas_to(new) or [0] for old, new in pairwise(keys)]
        rises = sum(min(delta) > 0 for delta in deltas)
        falls = sum(max(delta) < 0 for delta in deltas)
        self.rises += rises
        self.falls += falls
        self.ties += len(deltas) - rises - falls
        self.longest_fall = max(self.longest_fall, 0 if rises else falls)
        self.are_times &= all(key.is_time for key in keys)
        self.are_dated &= all(key.is_time and not key.day_length for key in keys)

    @property
    def is_backwards(self) -> bool:
        return self.falls > 9 * self.rises

    @property
    def is_mixed(self) -> bool:
        """It is true if more is out of order than two clocks that disagree would explain."""
        return self.longest_fall > 1 or (self.falls > 1 and 3 * self.falls > self.rises)


def find_order(
    file: str, turns: Iterable[tuple[object, Fields]], named: str | None, known: Collection[str]
) -> Order:
    """Judges the order by a file's first turns, each of which comes with its conversation.

    The `named` column orders them, or else any that is not `known` to hold something else may.
    """
    if named:
        lookup = FieldLookup({named: [named]})
        trends = _trends(((conversation, lookup(fields)) for conversation, fields in turns), ())
        return Order(named, trends[named].is_backwards)
    trends = _trends(turns, set(map(fold, known)))
    times = {
        column: trend
        for column, trend in trends.items()
        if trend.are_times and _TIME.fullmatch(alphanumeric(column))
    }
    if any(trend.rises and not (trend.is_backwards or trend.is_mixed) for trend in times.values()):
        return Order()
    for column, trend in trends.items():
        is_certain = column == "turn" or (column in times and trend.are_dated)
        if is_certain and trend.is_backwards and trend.ties < trend.falls:
            console.print(f"{file}: the newest turns come first, so they are ordered by {column}")
            return Order(column, newest_first=True)
    for column, trend in trends.items():
        if trend.is_backwards and _may_order(column, trend):
            raise _order_error(file, column, "runs backwards")
        if column in times and trend.is_mixed:
            raise _order_error(file, column, "is out of order")
    return Order()


def _may_order(column: str, trend: _Trend) -> bool:
    """Tells whether a column may be the order. A speaker's birth date never falls twice running."""
    name = alphanumeric(column)
    if _TIME.fullmatch(name) or _POSITION.fullmatch(name):
        return True
    if trend.longest_fall < 2 or _COUNTDOWN.search(name):
        return False
    return trend.are_times or trend.falls >= max(_MIN_FALLS, trend.ties)


def _order_error(file: str, column: str, fault: str) -> InputError:
    return InputError(
        f"{file}: {column} {fault} within conversations; order the turns by it with "
        f"data.columns.turn={column}, or keep the file's order with data.columns.turn=null"
    )


def _trends(
    turns: Iterable[tuple[object, Fields]], ignored: Collection[str | None]
) -> dict[str, _Trend]:
    series = defaultdict[tuple[str, object], list[OrderKey]](list)
    for conversation, fields in islice(turns, SAMPLED_TURNS):
        for column, value in fields.items():
            if fold(column) in ignored or isinstance(value, list | dict):
                continue
            if key := parse_order_key(as_cell(value)):
                series[column, conversation].append(key)
    trends = defaultdict[str, _Trend](_Trend)
    for (column, _), keys in series.items():
        trends[column].add(keys)
    return trends
