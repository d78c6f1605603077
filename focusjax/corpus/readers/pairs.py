"""The .src and .tgt files that hold a post and its response on one line of each."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from focusjax.core.errors import InputError
from focusjax.corpus.readers.grouping import group_pairs
from focusjax.corpus.readers.lines import kind_of, read_lines
from focusjax.corpus.records import Record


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
