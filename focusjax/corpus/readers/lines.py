"""This module reads text files, gzipped or not, within limits on their lines and unpacked size."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from focusjax.core.errors import InputError

MAX_LINE = 4_000_000  # This is in characters. A long court hearing has 100,000.
_MAX_UNPACKED_BYTES = 100_000_000
_MAX_COMPRESSION_RATIO = 100  # Text packs to a third, or at best a twentieth.
_BLOCK_SIZE = 2**20
_ENCODINGS = (
    "cp1252 (Excel in Western Europe and the Americas), gb18030 (mainland China), big5 (Taiwan), "
    'cp932 (Japan), cp949 (Korea), cp1251 (Cyrillic) or utf-16 (Excel\'s "Unicode Text")'
)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def check_unpacked_size(path: Path, sizes: Iterable[int]) -> None:
    """Refuses a decompression bomb. The parts' `sizes`, in bytes, are read only up to the limit."""
    left = limit = max(_MAX_UNPACKED_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size)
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
    """Returns the start of what the file unpacks to, if that is within the limit."""
    with _opened(path, "rb") as file:
        start: bytes = file.read(512)
        if is_gzipped(path):
            check_unpacked_size(path, map(len, iter(partial(file.read, _BLOCK_SIZE), b"")))
    return start


def read_pieces(path: Path, encoding: str, newline: str | None = None) -> Iterator[str]:
    """Yields lines with their ends. A line past the limit comes in pieces."""
    lines = 0
    try:
        with _opened(path, "rt", encoding=encoding, newline=newline) as file:
            for piece in iter(partial(file.readline, MAX_LINE + 1), ""):
                yield piece.removeprefix("\ufeff")  # Joined files have one within, too.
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
    """Yields lines. A lone carriage return is a space, unless the file has no line feeds."""
    has_feeds = not path.is_file() or next(read_pieces(path, encoding, "\n"), "").endswith("\n")
    for number, piece in enumerate(read_pieces(path, encoding, "\n" if has_feeds else None), 1):
        yield within_limit(piece, path, number).rstrip("\r\n").replace("\r", " ") + "\n"
