"""Every reader gives records. A record is a conversation, or a post with its responses."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    dataclasses,
    with_config,
)

from focusjax.core.errors import InputError
from focusjax.corpus.words import fold

HALF_A_CHARACTER = "a text holds half of a character (a lone surrogate), as of an emoji cut in two"

# Spreadsheets and data frames write a missing value so. "NA" and "None" can be real labels.
_NO_LABEL = {None, "", "-", "n/a", "#n/a", "nan", "null"}
_NOT_SPEECH = re.compile("image|audio|video|file|document|tool|function|thinking|reasoning")
_LONE_SURROGATE = re.compile("(end of|surrogate in) hex escape")  # The JSON parser words it so.
_PARTS_TEXT = "text", "parts", "value", "content"


def text_of_parts(content: Any) -> Any:
    """Returns the text of a chat message's content, which may be null or a list of parts."""
    if isinstance(content, list):
        # Bare strings among parts are the stretches between marked ones, and have their spaces.
        is_marked_up = {str, dict} <= set(map(type, content))
        texts = (text_of_parts(part) for part in content)
        return ("" if is_marked_up else " ").join(
            str(text) for text in texts if type(text) in (str, int, float)
        )
    if isinstance(content, dict):
        if content.get("thought") or _NOT_SPEECH.search(str(content.get("type"))):
            return ""
        inner = (content[key] for key in _PARTS_TEXT if content.get(key) is not None)
        return text_of_parts(next(inner, None))
    return "" if content is None or content != content else content  # Only NaN differs from itself.


def label_in(cell: str | None) -> str | None:
    return None if fold(cell) in _NO_LABEL else cell


# Given a length, pydantic also refuses half of a surrogate pair, which cannot be encoded.
Text = Annotated[str, Field(min_length=0), AfterValidator(lambda text: " ".join(text.split()))]
Typed = Annotated[str, Field(max_length=1000)]  # Its spaces matter.
Label = Annotated[Text | None, AfterValidator(label_in)]


# These are dataclasses, since they unpickle several times as fast as pydantic's models.
_SETTINGS = ConfigDict(coerce_numbers_to_str=True, revalidate_instances="always")


@with_config(_SETTINGS)
@dataclass(frozen=True)
class Turn:
    """A turn is checked and tidied when it enters a record."""

    speaker: Annotated[Text, Field(validation_alias=AliasChoices("speaker", "role"))]
    text: Annotated[
        Text,
        BeforeValidator(text_of_parts),
        Field(validation_alias=AliasChoices("text", "content")),
    ]
    focus: Label = None
    history_only: bool = False  # It is never a reply to learn or to score.


@dataclasses.dataclass(config=_SETTINGS)
class Record:
    id: str | int | None = None
    turns: Annotated[
        tuple[Turn, ...] | None, Field(validation_alias=AliasChoices("turns", "messages"))
    ] = None
    post: Text | None = None
    responses: tuple[Text, ...] | None = None
    # A reply must begin with this. A corpus may mean something else by the field.
    prefix: Any = None

    def __post_init__(self) -> None:
        if (self.turns is None) == (self.post is None):
            raise ValueError('a record needs either "turns" or "post" (or a chat\'s "messages")')

    @property
    def spoken(self) -> tuple[Turn, ...]:
        """These are the turns that have text. A post is one turn by a nameless speaker."""
        if self.post:
            return (Turn(speaker="", text=self.post),)
        return tuple(turn for turn in self.turns or () if turn.text)


TURN = TypeAdapter(Turn)
RECORD = TypeAdapter(Record)
_PREFIX = TypeAdapter[str | None](Typed | None)


def checked_record(fields: dict[str, Any]) -> Record:
    try:
        return RECORD.validate_python(fields)
    except ValidationError as error:
        raise InputError(describe(error)) from None


def checked_prefix(prefix: Any) -> str:
    try:
        return _PREFIX.validate_python(prefix) or ""
    except ValidationError as error:
        raise InputError(f"prefix: {describe(error)}") from None


def fields_of(record: Record) -> dict[str, Any]:
    return RECORD.dump_python(record, mode="json", exclude_defaults=True)


def json_line(record: Record) -> bytes:
    return RECORD.dump_json(record, exclude_defaults=True) + b"\n"


def describe(error: ValidationError) -> str:
    """Returns a message for the first problem, with the name of its field."""
    problem = error.errors()[0]
    field = ".".join(map(str, problem["loc"]))
    # The JSON parser sees one record at a time, so its own line number would mislead.
    message = problem["msg"].removeprefix("Value error, ").replace("at line 1 column", "at column")
    if problem["type"] == "string_unicode" or _LONE_SURROGATE.search(message):
        message = HALF_A_CHARACTER
    return f"{field}: {message}" if field else message
