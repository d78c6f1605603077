"""Text files, gzipped or not, within limits on the size of a line and on what a file unpacks to."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from focusjax.core.errors import InputError

MAX_LINE = 4_000_000  # characters: a long court hearing has 100,000
_MOST_UNPACKED, _MOST_GROWTH = 100_000_000, 100  # text packs to a third, or at best a twentieth
_BLOCK = 2**20
_ENCODINGS = (
    "cp1252 (Excel in Western Europe and the Americas), gb18030 (mainland China), big5 (Taiwan), "
    'cp932 (Japan), cp949 (Korea), cp1251 (Cyrillic) or utf-16 (Excel\'s "Unicode Text")'
)


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def refuse_if_swollen(path: Path, sizes: Iterable[int]) -> None:
    """`sizes` are of the unpacked parts, in bytes, and are taken only up to the limit."""
    left = limit = max(_MOST_UNPACKED, _MOST_GROWTH * path.stat().st_size)
    for size in sizes:
        if (left := left - size) < 0:
            raise InputError(
                f"{path} unpacks to over {limit // 10**6:,} MB, the limit for a file of its size; "
                "if it is sound, save it as plain CSV or JSON Lines"
            )


@contextmanager
def _opened(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    try:
        opener: Any = gzip.open if is_gzipped(path) else open
        with opener(path, mode, **options) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def first_bytes(path: Path) -> bytes:
    """Of what it unpacks to, if that is within the limit."""
    with _opened(path, "rb") as file:
        start: bytes = file.read(512)
        if is_gzipped(path):
            refuse_if_swollen(path, map(len, iter(partial(file.read, _BLOCK), b"")))
    return start


def read_pieces(path: Path, encoding: str, newline: str | None = None) -> Iterator[str]:
    """Lines with their ends. A line past the limit comes in pieces."""
    lines = 0
    try:
        with _opened(path, "rt", encoding=encoding, newline=newline) as file:
            for piece in iter(partial(file.readline, MAX_LINE + 1), ""):
                yield piece.removeprefix("\ufeff")  # also where files were joined
                lines += piece.endswith("\n")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object[: error.start].count(b"\n")
        raise InputError(
            f"{path}, line {lines + 1}: not {encoding.upper()}; save it as UTF-8, or give "
            f"data.encoding=NAME. The usual ones are {_ENCODINGS}"
        ) from None


def within_limit(text: str, path: Path, line: int) -> str:
    if len(text) > MAX_LINE:
        raise InputError(f"{path}, line {line}: over {MAX_LINE:,} characters; split the record")
    return text


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """A lone carriage return ends a line only in a file without line feeds. Else it is a space."""
    has_feeds = not path.is_file() or next(read_pieces(path, encoding, "\n"), "").endswith("\n")
    for number, piece in enumerate(read_pieces(path, encoding, "\n" if has_feeds else None), 1):
        yield within_limit(piece, path, number).rstrip("\r\n").replace("\r", " ") + "\n"
