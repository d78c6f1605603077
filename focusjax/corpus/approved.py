"""This module reads a sheet of the only replies that may be suggested."""

import re
import zipfile
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.approved_columns import (
    TRIGGER_HEADING,
    Role,
    is_approved,
    is_set_aside,
    may_be_rejected,
    phrases_in,
    role_of,
    triggers_in_count,
)
from focusjax.corpus.readers.cells import Table
from focusjax.corpus.readers.fields import listed, refuse_if_mangled
from focusjax.corpus.readers.leaving_out import LeftOut
from focusjax.corpus.readers.styles import RowStyle, read_row_styles
from focusjax.corpus.records import label_in
from focusjax.corpus.spreadsheets import read_tabs

MOST_ROWS = 100_000
LONGEST_ROW = 1000  # This is in characters.

_TOTAL = re.compile("(?i)(grand )?total:?|合计|总计")
_UNSTYLED = RowStyle(is_hidden=False, is_filtered=False, struck={})

Roles = dict[str, Role]  # The keys are the headings.


class ApprovedReply(NamedTuple):
    line: int
    text: str
    focus: str | None  # The reply is offered under this focus alone.
    triggers: tuple[str, ...]  # These phrases put the reply first.


def read_approved(path: Path) -> list[ApprovedReply]:
    """Returns the rows that are plainly approved. A row that is in doubt refuses the sheet."""
    sheet = _approved_tab(path, read_tabs(path, ["text"], ["focus"], TRIGGER_HEADING))
    rows = dict(islice(sheet.rows, MOST_ROWS + 1))
    if len(rows) > MOST_ROWS:
        raise InputError(f"{path} has over {MOST_ROWS:,} replies; remove some")
    roles = _roles(path, list(rows.values()))
    styles = {} if sheet.tab is None else read_row_styles(path, sheet.tab, rows)
    replies = []
    left_out = LeftOut()
    for line, cells in rows.items():
        place = f"{path}, line {line}"
        reply = _reply(place, line, cells, roles)
        if reason := _why_not_approved(place, reply, cells, roles, styles.get(line, _UNSTYLED)):
            left_out.add(place, "row", reason)
            continue
        if not 0 < len(reply.text) <= LONGEST_ROW:
            raise InputError(f"{place}: a reply needs 1 to {LONGEST_ROW:,} characters")
        for cell in (reply.text, *reply.triggers):
            refuse_if_mangled(place, "a cell", cell)
        replies.append(reply)
    left_out.report(str(path))
    if not replies:
        raise InputError(
            f"{path} has no reply that is approved; write one on each row, under the heading text"
        )
    return replies


def _approved_tab(path: Path, sheets: list[Table]) -> Table:
    if sheets[0].tab is None:
        return sheets[0]
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is an .xls workbook, whose hidden and struck-out rows cannot be told from the "
            "others; save it as .xlsx"
        )
    rejected = [str(sheet.tab) for sheet in sheets if sheets[1:] and is_set_aside(str(sheet.tab))]
    others = [sheet for sheet in sheets if sheet.tab not in rejected]
    if len(others) != 1 or may_be_rejected(str(others[0].tab)):
        raise InputError(
            f"{path}: it is not plain which of the sheets {listed([str(s.tab) for s in sheets])} "
            "hold approved replies; put those on one sheet named Approved, and hide any others"
        )
    if rejected:
        console.print(f"{path}: left out {counted(len(rejected), 'sheet')}: {listed(rejected)}")
    return others[0]


def _roles(path: Path, rows: list[dict[str, str]]) -> Roles:
    columns = defaultdict[str, list[str]](list)
    for cells in rows:
        for heading, cell in cells.items():
            columns[heading].append(cell)
    roles = {heading: role_of(str(path), heading, cells) for heading, cells in columns.items()}
    if ignored := [name for name in roles if roles[name] is Role.IGNORED and any(columns[name])]:
        console.print(f"{path}: ignored {counted(len(ignored), 'column')}: {listed(ignored)}")
    for heading in (name for name in roles if roles[name] is Role.COUNT):
        if any(any(map(str.isalpha, label_in(cell) or "")) for cell in columns[heading]):
            console.print(f"{path}: the words in the column {heading} are read as triggers")
    return roles


def _reply(place: str, line: int, cells: dict[str, str], roles: Roles) -> ApprovedReply:
    text = ""
    focus = None
    triggers: list[str] = []
    for heading, cell in cells.items():
        match roles[heading]:
            case Role.TEXT:
                text = " ".join(cell.split())
            case Role.FOCUS:
                focus = label_in(cell)
            case Role.TRIGGERS:
                triggers += phrases_in(cell)
            case Role.COUNT:
                triggers += triggers_in_count(place, cell)
    return ApprovedReply(line, text, focus, tuple(triggers))


def _why_not_approved(
    place: str, reply: ApprovedReply, cells: dict[str, str], roles: Roles, style: RowStyle
) -> str | None:
    if not (reply.text or reply.triggers):
        return "without text"
    if _TOTAL.fullmatch(reply.text):
        return "with a total"
    if reply.text in (" ".join(text.split()) for text in style.struck.values() if text):
        return "in strikethrough"
    for heading, cell in cells.items():
        role = roles[heading]
        if role in (Role.APPROVES, Role.REJECTS) and not is_approved(place, heading, role, cell):
            return f"not approved in the column {heading}"
    if style.is_filtered:
        raise InputError(
            f"{place}: a filter or a folded group hides this row, which may still be approved; "
            "show all rows, and delete those that are not"
        )
    if style.is_hidden and reply.triggers:
        raise InputError(f"{place}: this row is hidden, but has triggers; show it, or delete it")
    if style.is_hidden:
        return "hidden in the workbook"
    for name in style.struck:
        raise InputError(
            f"{place}: words in cell {name} are struck out, but not the whole reply; "
            "delete them, or take the line off"
        )
    return None
