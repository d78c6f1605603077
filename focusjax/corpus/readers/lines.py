"""Text files, gzipped or not, within a limit on the size of a line."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from focusjax.core.errors import InputError

MAX_LINE = 4_000_000  # characters: a long court hearing has 100,000


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_pieces(path: Path, encoding: str) -> Iterator[str]:
    """Lines with their ends. A line past the limit comes in pieces."""
    lines = 0
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding=encoding) as file:
            for piece in iter(partial(file.readline, MAX_LINE + 1), ""):
                yield piece.removeprefix("\ufeff")  # also where files were joined
                lines += piece.endswith("\n")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object[: error.start].count(b"\n")
        raise InputError(
            f"{path}, line {lines + 1}: not {encoding.upper()}; name the file's encoding, "
            "as in data.encoding=gb18030, or save it as UTF-8"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def within_limit(text: str, path: Path, line: int) -> str:
    if len(text) > MAX_LINE:
        raise InputError(f"{path}, line {line}: over {MAX_LINE:,} characters; split the record")
    return text


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    for number, piece in enumerate(read_pieces(path, encoding), start=1):
        yield within_limit(piece, path, number)
