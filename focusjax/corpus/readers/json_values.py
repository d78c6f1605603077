"""JSON Lines, indented objects, or one array. Each is read a record at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items
from focusjax.corpus.readers.lines import MAX_LINE, read_pieces, within_limit
from focusjax.corpus.records import describe

Value = TypeVar("Value")

_REMEDY = "write one JSON object a line, or one array of them, in the format of docs/data.md"
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_ANY = TypeAdapter[Any](Any)


def read_objects(path: Path, encoding: str) -> Items:
    """A list in an object's place is a conversation's turns."""
    for line, value in read_json(path, _ANY, encoding):
        if not isinstance(value, dict | list):
            raise InputError(f"{path}, line {line}: {str(value)[:40]!r} is no object; {_REMEDY}")
        yield f"{path}, line {line}", value if isinstance(value, dict) else {"turns": value}


def read_json(path: Path, schema: TypeAdapter[Value], encoding: str) -> Iterator[tuple[int, Value]]:
    for line, text in _texts(path, encoding):
        try:
            yield line, schema.validate_json(within_limit(text, path, line))
        except ValidationError as error:
            raise InputError(f"{path}, line {line}: {describe(error)}; {_REMEDY}") from None


def _texts(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    pieces = read_pieces(path, encoding)
    lines = ((line, piece) for line, piece in enumerate(pieces, start=1) if not piece.isspace())
    for line, first in lines:
        if first.lstrip().startswith("["):
            yield from _items(path, line, first.lstrip()[1:], pieces, "]")
        elif first.lstrip().startswith("{") and not first.rstrip().endswith("}"):
            yield from _items(path, line, within_limit(first, path, line), pieces, None)
        elif first:
            yield from chain([(line, first)], lines)


def _items(
    path: Path, line: int, text: str, pieces: Iterator[str], closing: str | None
) -> Iterator[tuple[int, str]]:
    """The text of each value from `text` on, up to `closing` or else to the end of the file.

    ijson would refuse NaN, which Python writes for a missing label, and it tells no line.
    """
    decoder, start = json.JSONDecoder(), 0
    while True:
        if len(text) - start <= MAX_LINE and (more := _take(pieces, MAX_LINE + 1)):
            text, start = text[start:] + more, 0
        gap = _BETWEEN_ITEMS.match(text, start)
        if gap and gap.group():
            line, start = line + gap.group().count("\n"), gap.end()
            continue
        if text[start : start + 1] == (closing or ""):
            break
        try:
            _, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if error.pos - start > MAX_LINE or error.msg.startswith("Unterminated string"):
                within_limit(text[start:], path, line)  # it only ran past what has been read
            line += text.count("\n", start, error.pos)
            raise InputError(f"{path}, line {line}: Invalid JSON: {error.msg}; {_REMEDY}") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}, line {line}: Invalid JSON: {error}; {_REMEDY}") from None
        yield line, text[start:end]
        line, start = line + text.count("\n", start, end), end
    if text[start + 1 :].strip() or any(piece.strip() for piece in pieces):
        raise InputError(f"{path}, line {line}: more follows the array; {_REMEDY}")


def _take(pieces: Iterator[str], least: int) -> str:
    taken = []
    for piece in pieces:
        taken.append(piece)
        if (least := least - len(piece)) <= 0:
            break
    return "".join(taken)
