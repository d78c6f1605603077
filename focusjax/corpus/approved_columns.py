"""This module tells what each column of an approved sheet holds, such as triggers or verdicts."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto

import regex

from focusjax.core.errors import InputError
from focusjax.corpus.readers.cells import UNNAMED
from focusjax.corpus.readers.columns import is_misspelt
from focusjax.corpus.readers.fields import alphanumeric
from focusjax.corpus.records import label_in
from focusjax.corpus.words import fold

TRIGGER_HEADING = re.compile(
    r"^(?!.{81})\W*((trigger|key[ _-]?word|key[ _-]?phrase)(s|\(s\))?([ _-]?(phrase|word|term|list)"
    r"(s|\(s\))?)?|(触发|觸發|关键|關鍵)(词|詞|语|語|字|短语)?)[ _]?\d*\s*([(（].*[)）])?\W*$",
    re.IGNORECASE | re.DOTALL,
)
_LIKE_TRIGGERS = re.compile(
    r"trig|key ?word|phrase|\bcues?\b|\bfires?\b|\bmatch|\balert|^(use |show )?(when|if)\b"
    "|触发|觸發|关键|關鍵|auslöser|stichw|déclench|mots?.cl|disparador|palabras? clave"
)
_APPROVING_HEADING = re.compile(
    "(is)?(approv(ed?|al)|accept(ed)?|review(ed)?|signedoff|signoff|ok|use|keep|included?|active"
    "|enabled|live|valid|allowed|checked|verified|published|status|state|verdict|decision)"
    "(status|state)?|(是否)?(已?批准|已?审核|审批|通过|启用|状态)(状态|结果)?"
)
_REJECTING_HEADING = re.compile(
    "(is)?(reject(ed)?|(donot|dont)use|(not|un)approved|deleted?|removed?|retired|disabled"
    "|excluded?|obsolete|withdrawn|inactive|archived|draft|skip)|(是否)?(已?拒绝|停用|已?删除)"
)
_LIKE_A_VERDICT = re.compile(
    r"approv|accept|reject|review|verdict|status|sign(ed)?.?off|\bok\b|批准|审核|审批"
)
_YES = {"yes", "y", "true", "1", "1.0", "✓", "✔", "✔️", "✅", "☑", "√", "是"}
_NO = {"no", "n", "false", "0", "0.0", "否"}
_APPROVED = re.compile("approved?|accepted|ok|active|live|final|keep|published|已?(批准|通过)|启用")
_NOT_APPROVED = re.compile(
    "reject(ed)?|(do not|don['’]t) use|(not |un)approved|not ok|draft|pending|(in|under) review"
    "|retired|withdrawn|obsolete|inactive|disabled|archived|deleted?|removed?|✗|✘|❌"
    "|已?(拒绝|驳回|删除)|[不未]通过|待审核?|草稿|停用"
)
_NOTE_OF_REJECTION = re.compile(
    r"(reject(s|ed)|(do not|don['’]t) use|(not |un)approved|withdrawn)\b|已?拒绝|[不未]通过"
)
_COUNT = re.compile(r"\d[\d,. ]*([Ee]\+\d+)?")

# A comma within 10,000 or 2,5 mg separates nothing.
_BETWEEN_PHRASES = regex.compile(
    r"""
      (?<!\d) \d{1,3} (?: (?:[,，]\d\d){0,3} (?:[,，]\d{3}){1,6} (?!\d)
                        | ,\d\d? (?=\ ?[\p{L}%\p{Sc}]) ) (*SKIP)(*FAIL)
    | [;；؛|,，،、•\t\n] | \ /\  | (?<=\p{L}{3}|\p{Han}) [/／] (?=\p{L}{3}|\p{Han})
    """,
    regex.VERBOSE,
)
_SHORT_NUMBERS = re.compile(r"[1-9]\d\d([,，][1-9]\d\d)+")  # 112,911 is two numbers.


class Role(Enum):
    TEXT = auto()
    FOCUS = auto()
    TRIGGERS = auto()
    COUNT = auto()  # A draft has this column, and users type triggers into it by mistake.
    APPROVES = auto()
    REJECTS = auto()
    IGNORED = auto()


def role_of(sheet: str, heading: str, cells: Sequence[str]) -> Role:
    """Returns the column's role. An unknown one is refused if it may hold triggers or verdicts."""
    name = fold(heading) or ""
    letters = alphanumeric(heading)
    if role := {"text": Role.TEXT, "focus": Role.FOCUS, "count": Role.COUNT}.get(name):
        return role
    if TRIGGER_HEADING.search(heading) or letters in ("trigger", "triggers"):
        return Role.TRIGGERS
    if _APPROVING_HEADING.fullmatch(letters):
        return Role.APPROVES
    if _REJECTING_HEADING.fullmatch(letters):
        return Role.REJECTS
    filled = [_verdict_word(cell) for cell in cells if cell]
    if UNNAMED.fullmatch(heading) and not all(map(_COUNT.fullmatch, filled)):
        raise InputError(f"{sheet}: a column has words but no heading; head it triggers or notes")
    for meant, contents in (("triggers", "triggers"), ("focus", "focuses")):
        is_alike = meant == "triggers" and _LIKE_TRIGGERS.search(name)
        if filled and (is_alike or is_misspelt(heading, meant, 2)):
            raise InputError(
                f"{sheet}: the column {heading} may hold {contents}; "
                f"head it {meant}, or notes if it does not"
            )
    if _may_hold_verdicts(name, filled, has_blanks=len(filled) < len(cells)):
        raise InputError(
            f"{sheet}: the column {heading} may say which rows are approved; "
            "head it approved and write yes or no in it, or remove it"
        )
    return Role.IGNORED


def _may_hold_verdicts(name: str, filled: list[str], has_blanks: bool) -> bool:
    """A column such as "Approved by" withholds nothing, provided that every row has a name."""
    words = set(filled)
    if any(_NOT_APPROVED.fullmatch(word) or _NOTE_OF_REJECTION.match(word) for word in words):
        return True
    if _LIKE_A_VERDICT.search(name) and not re.search("note|comment", name):
        return has_blanks or bool(words & _NO)
    are_marks = all(_approves(word) or word in _NO or word == "x" for word in words)
    is_index = len(words) == len(filled) and all(map(str.isdigit, words)) and not has_blanks
    return bool(words) and are_marks and not is_index and (has_blanks or bool(words & _NO))


def _verdict_word(cell: str) -> str:
    return (fold(cell) or "").rstrip(".!。")


def _approves(word: str) -> bool:
    return word in _YES or bool(_APPROVED.fullmatch(word))


def is_approved(place: str, heading: str, role: Role, cell: str) -> bool:
    """Returns the cell's verdict. A blank neither approves nor rejects."""
    word = _verdict_word(cell)
    if role is Role.REJECTS:
        if not word or word in _NO:
            return True
        if word in _YES or word == "x" or _NOT_APPROVED.fullmatch(word):
            return False
    elif _approves(word):
        return True
    elif not word or word in _NO or _NOT_APPROVED.fullmatch(word):
        return False
    raise InputError(f"{place}: {heading} is {cell[:40]!r}; write yes or no")


def triggers_in_count(place: str, cell: str) -> list[str]:
    """Returns the triggers that were typed into a draft's column of counts."""
    if not label_in(cell) or _COUNT.fullmatch(cell):
        return []
    word = _verdict_word(cell)
    is_verdict = word in _NO | {"x"} or _approves(word) or _NOT_APPROVED.fullmatch(word)
    if word[:1].isdigit() or is_verdict:
        raise InputError(
            f"{place}: count is {cell[:40]!r}, which may be a trigger or a verdict; "
            "move it to a column headed triggers or approved"
        )
    return list(phrases_in(cell))


def phrases_in(cell: str) -> Iterator[str]:
    for phrase in map(str.strip, _BETWEEN_PHRASES.split(label_in(cell) or "")):
        if _SHORT_NUMBERS.fullmatch(phrase):
            yield from re.split("[,，]", phrase)
        elif phrase:
            yield phrase


def is_set_aside(tab: str) -> bool:
    """Tells whether a sheet's name says that its rows are not in use, as "Old replies" does."""
    name = re.sub(r"[\W_\d]+|\b(replies|rows|ones|by .*)\b", " ", fold(tab) or "").strip()
    return bool(_NOT_APPROVED.fullmatch(name.removesuffix("s"))) or name in ("old", "archive")


def may_be_rejected(tab: str) -> bool:
    return bool(_NOTE_OF_REJECTION.search(fold(tab) or ""))
