"""This module streams JSON Lines, indented objects or one array, a record at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Fields, Items
from focusjax.corpus.readers.lines import MAX_LINE, read_pieces, within_limit
from focusjax.corpus.records import HALF_A_CHARACTER, describe

Value = TypeVar("Value")

_REMEDY = "write one JSON object a line, or one array of them, in the format of docs/data.md"
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
# Two escapes make one emoji.
_SURROGATE_PAIR = re.compile(r"\\ud[89ab]..\\ud[c-f]..", re.IGNORECASE)
_SURROGATE = re.compile(r"\\ud[89a-f]..", re.IGNORECASE)
_ANY = TypeAdapter[Any](Any)


def read_objects(path: Path, encoding: str) -> Items:
    """Yields the file's objects. A list in an object's place is a conversation's turns."""
    decoder = json.JSONDecoder(parse_float=_parse_float, object_pairs_hook=_parse_object)
    for line, text in _texts(path, encoding):
        place = f"{path}, line {line}"
        _validated(place, text, _ANY)  # This limits nesting, and refuses half of a character.
        try:
            value = decoder.decode(text)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        if not isinstance(value, dict | list):
            raise InputError(f"{place}: {str(value)[:40]!r} is no object; {_REMEDY}")
        yield place, value if isinstance(value, dict) else {"turns": value}


def read_json(path: Path, schema: TypeAdapter[Value], encoding: str) -> Iterator[tuple[int, Value]]:
    for line, text in _texts(path, encoding):
        yield line, _validated(f"{path}, line {line}", text, schema)


def _validated(place: str, text: str, schema: TypeAdapter[Value]) -> Value:
    try:
        return schema.validate_json(text)
    except ValidationError as error:
        cause = describe(error)
        if cause.endswith(HALF_A_CHARACTER) and (
            half := _SURROGATE.search(_SURROGATE_PAIR.sub("", text))
        ):
            raise InputError(f"{place}: {cause}; delete its {half[0]}") from None
        raise InputError(f"{place}: {cause}; {_REMEDY}") from None


def _parse_float(number: str) -> float | str:
    """Keeps a number's spelling, since a float would merge the ids 1.1 and 1.10."""
    value = float(number)
    return value if repr(value) == number or "e" in number.lower() else number


def _parse_object(pairs: list[tuple[str, Any]]) -> Fields:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for name, value in pairs:
            if value is not fields[name] and value != fields[name]:
                raise InputError(f"an object has {name[:40]} twice, with two values; keep one")
    if "sender_name" in fields and "timestamp_ms" in fields:
        return {name: _fix_mojibake(value) for name, value in fields.items()}
    return fields


def _fix_mojibake(value: Any) -> Any:
    """Messenger's and Instagram's exports escape each byte of UTF-8 as if it were a character."""
    with suppress(UnicodeError):  # Someone has then mended it already.
        return value.encode("latin-1").decode() if isinstance(value, str) else value
    return value


def _texts(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    pieces = read_pieces(path, encoding)
    lines = ((line, piece) for line, piece in enumerate(pieces, start=1) if not piece.isspace())
    for line, first in lines:
        if first.lstrip().startswith("["):
            yield from _value_texts(path, line, first.lstrip()[1:], pieces, "]")
        elif first.lstrip().startswith("{") and not first.rstrip().endswith("}"):
            yield from _value_texts(path, line, within_limit(first, path, line), pieces, None)
        elif first:
            for number, text in chain([(line, first)], lines):
                yield number, within_limit(text, path, number)


def _value_texts(
    path: Path, line: int, text: str, pieces: Iterator[str], closing: str | None
) -> Iterator[tuple[int, str]]:
    """Yields the text of each value from `text` on, up to `closing` or the end of the file.

    ijson would refuse NaN, which Python writes for a missing label, and it tells no line.
    """
    decoder = json.JSONDecoder()
    start = 0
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
                within_limit(text[start:], path, line)  # It may only have run past what was read.
            line += text.count("\n", start, error.pos)
            raise InputError(f"{path}, line {line}: Invalid JSON: {error.msg}; {_REMEDY}") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}, line {line}: Invalid JSON: {error}; {_REMEDY}") from None
        yield line, within_limit(text[start:end], path, line)
        line, start = line + text.count("\n", start, end), end
    if text[start + 1 :].strip() or any(piece.strip() for piece in pieces):
        raise InputError(f"{path}, line {line}: more follows the array; {_REMEDY}")


def _take(pieces: Iterator[str], count: int) -> str:
    taken = []
    for piece in pieces:
        taken.append(piece)
        if (count := count - len(piece)) <= 0:
            break
    return "".join(taken)
