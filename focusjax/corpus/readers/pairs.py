"""Pairs of a post and a response, from .src and .tgt files or from rows, grouped by post."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from focusjax.core.errors import InputError
from focusjax.corpus.readers.lines import kind_of, read_lines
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


def read_parallel(path: Path, encoding: str, responses: bool) -> Iterator[tuple[int, Record]]:
    if not responses:
        posts = enumerate(read_lines(path, encoding), start=1)
        return ((line, Record(post=post)) for line, post in posts)
    return group_pairs(_aligned(*sides(path), encoding))


def sides(path: Path) -> tuple[Path, Path]:
    return _side(path, ".src"), _side(path, ".tgt")


def _side(path: Path, suffix: str) -> Path:
    if kind_of(path) == suffix:
        return path
    stem = path.name[: path.name.lower().rindex(kind_of(path))]
    names = [path.with_name(stem + suffix + end) for end in ("", ".gz")]
    return next(filter(Path.exists, names), names[0])


def _aligned(source: Path, target: Path, encoding: str) -> Iterator[tuple[int, str, str]]:
    lines = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    for line, (post, response) in enumerate(lines, start=1):
        if not ((post or "") + (response or "")).strip():
            continue
        if post is None or response is None:
            short, long = (source, target) if post is None else (target, source)
            raise InputError(
                f"{short} ends before line {line} of {long}; give each post one response"
            )
        yield line, post, response
