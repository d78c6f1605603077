"""Rows that belong together, brought together on disk, however far apart they stand."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from focusjax.corpus.records import Record

Row = TypeVar("Row")

_IN_GROUPS = """
    SELECT key, row FROM (SELECT key, min(rowid) AS first FROM rows GROUP BY key ORDER BY first)
    CROSS JOIN rows USING (key) ORDER BY first, rows.rowid
"""


def grouped(keyed: Iterable[tuple[str, Row]]) -> Iterator[tuple[str, list[Row]]]:
    """Each key with its rows, both in the order in which they first came."""
    with closing(sqlite3.connect("")) as database:  # a nameless temporary file
        database.execute("CREATE TABLE rows (key, row)")
        packed = ((key, pickle.dumps(row)) for key, row in keyed)
        database.executemany("INSERT INTO rows VALUES (?, ?)", packed)
        database.execute("CREATE INDEX by_key ON rows (key)")
        for key, rows in groupby(database.execute(_IN_GROUPS), itemgetter(0)):
            yield key, [pickle.loads(row) for _, row in rows]


def group_pairs(pairs: Iterable[tuple[int, str, str]]) -> Iterator[tuple[int, Record]]:
    """One record for each post, so that a reply is scored against all of its responses."""
    keyed = ((" ".join(post.split()), (line, response)) for line, post, response in pairs)
    for post, rows in grouped(keyed):
        yield rows[0][0], Record(post=post, responses=tuple(response for _, response in rows))
