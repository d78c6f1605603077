"""This module reads posts and responses from .src and .tgt files, and groups rows on disk."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items
from focusjax.corpus.readers.lines import read_lines, suffix_of

Row = TypeVar("Row")

_IN_GROUPS = """
    SELECT key, row FROM (SELECT key, min(rowid) AS first FROM rows GROUP BY key ORDER BY first)
    CROSS JOIN rows USING (key) ORDER BY first, rows.rowid
"""


def group_on_disk(keyed: Iterable[tuple[str, Row]]) -> Iterator[tuple[str, list[Row]]]:
    """Yields each key with its rows, both in the order in which they first came."""
    with closing(sqlite3.connect("")) as database:  # An empty name makes a temporary file.
        database.execute("CREATE TABLE rows (key, row)")
        packed = ((key, pickle.dumps(row)) for key, row in keyed)
        database.executemany("INSERT INTO rows VALUES (?, ?)", packed)
        database.execute("CREATE INDEX by_key ON rows (key)")
        for key, rows in groupby(database.execute(_IN_GROUPS), itemgetter(0)):
            yield key, [pickle.loads(row) for _, row in rows]


def read_parallel(path: Path, encoding: str, responses: bool) -> Items:
    """Yields each post with its response, or without `responses` the posts alone."""
    if not responses:
        for line, text in enumerate(read_lines(path, encoding), start=1):
            yield f"{path}, line {line}", {"post": text}
        return
    source, target = parallel_files(path)
    lines = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    for line, (post, response) in enumerate(lines, start=1):
        if not ((post or "") + (response or "")).strip():
            continue
        if post is None or response is None:
            short, long = (source, target) if post is None else (target, source)
            raise InputError(
                f"{short} ends before line {line} of {long}; give each post one response"
            )
        yield f"{source}, line {line}", {"post": post, "response": response}


def parallel_files(path: Path) -> tuple[Path, Path]:
    return _side(path, ".src"), _side(path, ".tgt")


def _side(path: Path, suffix: str) -> Path:
    if suffix_of(path) == suffix:
        return path
    stem = path.name[: path.name.lower().rindex(suffix_of(path))]
    names = [path.with_name(stem + suffix + end) for end in ("", ".gz")]
    return next(filter(Path.exists, names), names[0])
