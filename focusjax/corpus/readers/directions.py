"""Whether a file has its newest turns first, as many exports do."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Fields, as_cell, letters_of
from focusjax.corpus.readers.order import Moment, moment_of
from focusjax.corpus.words import fold

WATCHED_TURNS = 2000
_BEYOND_CHANCE = 10  # steps down, in a column whose name tells nothing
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
    column: str | None = None  # none, where the file's order is that of the turns
    newest_first: bool = False


@dataclass
class _Trend:
    """How one column moves from each turn of a conversation to the next."""

    rises: int = 0
    falls: int = 0
    ties: int = 0
    longest_fall: int = 0  # in steps, of the conversations in which it never rises
    are_times: bool = True
    are_dated: bool = True

    def add(self, moments: list[Moment]) -> None:
        steps = [old.steps_to(new) or [0] for old, new in pairwise(moments)]
        rises = sum(min(step) > 0 for step in steps)
        falls = sum(max(step) < 0 for step in steps)
        self.rises += rises
        self.falls += falls
        self.ties += len(steps) - rises - falls
        self.longest_fall = max(self.longest_fall, 0 if rises else falls)
        self.are_times &= all(moment.is_time for moment in moments)
        self.are_dated &= all(moment.is_time and not moment.day_length for moment in moments)

    @property
    def is_backwards(self) -> bool:
        return self.falls > 9 * self.rises

    @property
    def is_mixed(self) -> bool:
        """More is out of order than two clocks that disagree would explain."""
        return self.longest_fall > 1 or (self.falls > 1 and 3 * self.falls > self.rises)


def given_order(column: str, turns: Iterable[tuple[object, object]]) -> Order:
    """`turns` are the first of a file, each as its conversation and its value in `column`."""
    trends = _trends(((name, {column: value}) for name, value in turns), ())
    return Order(column, trends[column].is_backwards)


def find_order(file: str, turns: Iterable[tuple[object, Fields]], known: Collection[str]) -> Order:
    """`turns` are the first of a file, each with its conversation. `known` fields order nothing."""
    trends = _trends(turns, set(map(fold, known)))
    times = {
        column: trend
        for column, trend in trends.items()
        if trend.are_times and _TIME.fullmatch(letters_of(column))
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
            raise _doubt(file, column, "runs backwards")
        if column in times and trend.is_mixed:
            raise _doubt(file, column, "is out of order")
    return Order()


def _may_order(column: str, trend: _Trend) -> bool:
    """A value that belongs to the speaker, such as a date of birth, never falls twice running."""
    name = letters_of(column)
    if _TIME.fullmatch(name) or _POSITION.fullmatch(name):
        return True
    if trend.longest_fall < 2 or _COUNTDOWN.search(name):
        return False
    return trend.are_times or trend.falls >= max(_BEYOND_CHANCE, trend.ties)


def _doubt(file: str, column: str, fault: str) -> InputError:
    return InputError(
        f"{file}: {column} {fault} within conversations; order the turns by it with "
        f"data.columns.turn={column}, or keep the file's order with data.columns.turn=null"
    )


def _trends(
    turns: Iterable[tuple[object, Fields]], ignored: Collection[str | None]
) -> dict[str, _Trend]:
    series = defaultdict[tuple[str, object], list[Moment]](list)
    for conversation, fields in islice(turns, WATCHED_TURNS):
        for column, value in fields.items():
            if fold(column) in ignored or isinstance(value, list | dict):
                continue
            if moment := moment_of(as_cell(value)):
                series[column, conversation].append(moment)
    trends = defaultdict[str, _Trend](_Trend)
    for (column, _), moments in series.items():
        trends[column].add(moments)
    return trends
