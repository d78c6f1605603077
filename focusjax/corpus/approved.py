"""Reading a sheet of the only replies that may be suggested."""

from pathlib import Path
from typing import NamedTuple

import regex

from focusjax.core.errors import InputError
from focusjax.corpus.records import label_in
from focusjax.corpus.spreadsheets import read_filled

MOST_ROWS = 100_000
LONGEST_ROW = 1000  # characters

_BETWEEN_PHRASES = regex.compile(r"[;；|,，、\n]")


class ApprovedReply(NamedTuple):
    line: int
    text: str
    focus: str | None  # under which alone it is offered
    triggers: tuple[str, ...]  # phrases that put it first


def read_approved(path: Path) -> list[ApprovedReply]:
    rows = []
    for line, cells in read_filled(path, ["text"], ["focus", "triggers", "trigger"]):
        text = " ".join(cells["text"].split())
        phrases = f"{cells.get('triggers', '')};{cells.get('trigger', '')}"
        triggers = tuple(filter(None, map(str.strip, _BETWEEN_PHRASES.split(phrases))))
        if len(text) > LONGEST_ROW or (triggers and not text):
            raise InputError(f"{path}, line {line}: a reply needs 1 to {LONGEST_ROW:,} characters")
        if text:
            rows.append(ApprovedReply(line, text, label_in(cells.get("focus")), triggers))
        if len(rows) > MOST_ROWS:
            raise InputError(f"{path} has over {MOST_ROWS:,} replies; remove some")
    if not rows:
        raise InputError(f"{path} has no reply; write one on each row, under the heading text")
    return rows
