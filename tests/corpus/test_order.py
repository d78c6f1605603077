"""Turns come in the order in which they were said, or the file is refused."""

import json
from datetime import datetime, timedelta

import pytest

from focusjax import InputError
from tests.corpus.test_formats import HEADER, ROWS, TALKS, workbook


def table(column, *cells):
    """One conversation, whose texts are the numbers of its rows."""
    rows = "".join(f"c,a,{number},{cell}\n" for number, cell in enumerate(cells))
    return {"c.csv": f"conversation,speaker,text,{column}\n{rows}"}


def nested(column, *cells):
    turns = [{"role": "a", "content": str(n), column: cell} for n, cell in enumerate(cells)]
    return {"c.json": json.dumps({"id": "c", "messages": turns})}


def order(found):
    return "".join(text for _, text in found["c"])


@pytest.mark.parametrize(
    "written",
    [
        lambda time: time,
        lambda time: time.isoformat() + "Z",
        lambda time: f"{time:%d/%m/%Y %H:%M}",
        lambda time: f"{time:%d.%m.%y %H:%M}",
        lambda time: f"{time:%m/%d/%y %I:%M %p}",
        lambda time: f"{time.year}年{time.month}月{time.day}日 {time:%H:%M}",
        lambda time: f"{time:%Y/%m/%d} {'上下'[time.hour // 12]}午{time:%I:%M}",
        lambda time: int(time.timestamp()),
        lambda time: f"{time:%d %b %Y %H:%M} EDT",
        # As JavaScript writes it, and from another zone each minute.
        lambda time: f"{time + timedelta(hours=time.minute % 2):%c} GMT+0{time.minute % 2}00",
    ],
)
def test_an_export_with_its_newest_turns_first_is_turned_round(read, written):
    start = datetime(2024, 5, 31, 23, 57)  # the second talk has a tie, and runs into June
    minutes = 0, 1, 2, 2, 3, 4, 5, 6
    rows = [[*r, written(start + timedelta(minutes=m))] for r, m in zip(ROWS, minutes, strict=True)]
    files = {"c.xlsx": workbook(a=[[*HEADER, "Sent at"], *rows[::-1]])}
    assert read(files) == read(files, columns={"turn": "sent at"}) == TALKS
    assert read(files, columns={"turn": None})["ann"] == TALKS["ann"][::-1]


DAYS = [f"2024-03-{day}" for day in range(11, 16)]


@pytest.mark.parametrize("files", [table, nested])
@pytest.mark.parametrize(
    ("column", "cells", "fault"),
    [
        ("time", ["10:01", "9:59"], "runs backwards"),  # which may be how long each took
        ("Message ID", [9, 8, 7], "runs backwards"),
        ("Luku", range(12, 0, -1), "runs backwards"),
        ("Aika", DAYS[::-1], "runs backwards"),
        ("date", [DAYS[1], DAYS[1], DAYS[0], DAYS[0]], "runs backwards"),
        ("timestamp", [DAYS[n] for n in (0, 3, 1, 4, 2)], "is out of order"),
    ],
)
def test_a_doubtful_order_is_refused(read, files, column, cells, fault):
    with pytest.raises(InputError, match=f"{column} {fault} .*turn={column}, or .*turn=null"):
        read(files(column, *cells))


@pytest.mark.parametrize("files", [table, nested])
@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("score", [5, 4, 3]),
        ("turns_left", range(12, 0, -1)),
        ("born", ["1990-04-15", "1961-07-20"]),
        ("time", ["23:58", "00:01"]),
        ("timestamp", [DAYS[n] for n in (0, 2, 1, 3, 4)]),
    ],
)
def test_other_numbers_and_a_slow_clock_leave_the_order_alone(read, files, column, cells):
    assert order(read(files(column, *cells))) == "".join(map(str, range(len(cells))))


@pytest.mark.parametrize("files", [table, nested])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3.9", "3.10", "3.11", "4.1"], "0123"),
        (["3.1", "3.10"], "01"),
        (["3.11", "3.9", "3.10"], "120"),
        (["1.2.1", "1.1.10", "1.1.2"], "210"),
        (["0.5", "12.75", "0.25"], "201"),
        (["0.50", "0.25", "0.10"], "210"),
        (["23:58", "23:59", "00:01"], "012"),
        (["12:01 AM", "11:59 PM", "11:58 PM"], "210"),
        (["10:01", "9:59", "10:00"], "120"),
        ([str(10**18 + n) for n in (2, 0, 1)], "120"),
    ],
)
def test_numbers_and_clocks_order_turns_as_a_person_reads_them(read, files, cells, expected):
    assert order(read(files("n", *cells), columns={"turn": "n"})) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["3.8", "3.9", "3.1", "3.11"], "decimals"),
        (["3.7", "3.12"], "decimals"),
        (["3.10", "3.11", "3.8"], "decimals"),
        (["23:58", "00:01", "23:59"], "midnight"),
    ],
)
def test_turns_that_have_two_orders_are_refused(read, cells, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read(table("turn", *cells))
