"""A draft is a transcript while it is read. Each line goes into a turn, or gets a remark."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import regex

# These are direction marks, a terminal's colours and the padding of fixed-width exports.
_INVISIBLE = regex.compile(r"\p{Bidi_Control}|\x1b\[[\d;]{0,40}m|\x00")


class Line(NamedTuple):
    """This is a line that is not blank."""

    number: int
    text: str
    after_blank: bool = False
    raw: str = ""  # This keeps the direction marks, by which an iPhone sets off its own words.
    speaker: str | None = None  # It is set if the layout has already told that a turn begins here.

    def with_text(self, text: str) -> "Line":
        return self._replace(text=text)


def visible(text: str) -> str:
    return str(_INVISIBLE.sub("", text))


def lines_of(text: str) -> list[Line]:
    lines: list[Line] = []
    for number, raw in enumerate(regex.split(r"\r\n?|\n", text.removeprefix("\ufeff")), start=1):
        if tidied := visible(raw).rstrip():
            after_blank = not lines or lines[-1].number < number - 1
            lines.append(Line(number, tidied, after_blank, raw))
    return lines


def is_finished(text: str) -> bool:
    """Tells whether the text ends as a sentence does."""
    return text.rstrip(" \"'”’)）]").endswith((*".?!…。？！؟।", "--", "—"))


class Remark(Enum):
    """A remark says what became of a line. Its value is a notice, and the noun that it counts."""

    TITLE = "left out {} above the first turn", "line"
    EVENT = "left out {} that nobody said", "line"
    PLACEHOLDER = "left out {} for media, calls, edits or deleted messages", "placeholder"
    TIME = "left out {} with only a time or a date", "line"
    PAGE = "left out {} with a page's number or header", "line"
    NO_NAME = "read {} with a colon as part of the turn before", "line"
    JOINED = "gave {} without a name to the speaker before", "cue"
    UNKNOWN = "gave {} without a name to the speaker `unknown`", "cue"


@dataclass
class DraftTurn:
    speaker: str
    lines: list[Line]

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @property
    def has_text(self) -> bool:
        return any(line.text.strip() for line in reversed(self.lines))


@dataclass
class Draft:
    turns: list[DraftTurn] = field(default_factory=list)
    remarks: list[tuple[Remark, Line]] = field(default_factory=list)

    def begin_turn(self, speaker: str, line: Line) -> None:
        self.turns.append(DraftTurn(speaker.strip(), [line]))

    def continue_turn(self, line: Line) -> None:
        if self.turns:
            self.turns[-1].lines.append(line)
        else:
            self.note(Remark.TITLE, line)

    def note(self, remark: Remark, line: Line) -> None:
        self.remarks.append((remark, line))

    @property
    def awaits_text(self) -> bool:
        return bool(self.turns) and not self.turns[-1].has_text
