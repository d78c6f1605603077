"""The records of a JSON Lines file, and the one reader of such files."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from focusjax.errors import InputError

Text = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]
Label = Annotated[Text | None, AfterValidator(lambda label: label or None)]
Line = TypeVar("Line", bound=BaseModel)


class Turn(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    speaker: Text
    text: Text
    focus: Label = None


class Record(BaseModel):
    """A conversation, or a post with its responses."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: str | int | None = None
    turns: tuple[Turn, ...] | None = None
    post: Text | None = None
    responses: tuple[Text, ...] | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.turns is None) == (self.post is None):
            raise ValueError('a record needs either "turns" or "post"')
        return self

    @property
    def spoken(self) -> tuple[Turn, ...]:
        """The turns that have text. A post is one turn by a nameless speaker."""
        turns = (Turn(speaker="", text=self.post),) if self.post else self.turns or ()
        return tuple(turn for turn in turns if turn.text)


def describe(error: ValidationError) -> str:
    """The first problem, with its field."""
    problem = error.errors()[0]
    field = ".".join(map(str, problem["loc"]))
    # The JSON parser sees one line at a time, so its own line number would mislead.
    message = problem["msg"].removeprefix("Value error, ").replace("at line 1 column", "at column")
    return f"{field}: {message}" if field else message


def read_lines(path: Path, schema: type[Line]) -> Iterator[tuple[int, Line]]:
    """Each line that is not blank, with its number."""
    number = 0
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            for number, raw in enumerate(file, start=1):
                if line := raw.decode("utf-8-sig").strip():
                    yield number, schema.model_validate_json(line)
    except ValidationError as error:
        remedy = "each line must be one JSON object in the format of docs/data.md"
        raise InputError(f"{path}, line {number}: {describe(error)}; {remedy}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}, line {number}: not UTF-8; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def read_records(path: Path) -> Iterator[tuple[int, Record]]:
    """As `read_lines`. A record without an id takes its line number."""
    number = 0
    for number, record in read_lines(path, Record):
        named = record if record.id is not None else record.model_copy(update={"id": str(number)})
        yield number, named
    if not number:
        raise InputError(f"{path} is empty; it needs one JSON record a line")
