"""This module tidies a court reporter's numbered pages into lines that `plain` can read."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from focusjax.corpus.readers.transcripts.drafts import Draft, Line, Remark, is_finished
from focusjax.corpus.readers.transcripts.names import inline_match, is_label
from focusjax.corpus.readers.transcripts.timestamps import STAMP

_NUMBERED = regex.compile(r"[\s·]*+(?<number>\d{1,5})(?:[.)、]?[\s·]++|$)(?<text>.*)")
_MARGIN_CLOCK = regex.compile(r"(?:^|(?<=\s\s))\d\d:\d\d(?::\d\d)?(?:[AP]M)?$|^\d\d:\d\d:\d\d\s\s")
# This is a page and a line, or a time.
_CITATION = regex.compile(r"\s*+\[?\d{1,4}:\d\d?(?::\d\d)?\]?(?:\s++|$)")
_NEARLY_ALL = 0.9
_MOST_LINES_SKIPPED = 5
_QA_MARK = regex.compile(
    r"\s*+(?<mark>[QA问問答])(?<count>\d{0,3})"
    r"(?<style>\.(?=\s|$|\p{Lo}|\p{Lu}\p{Ll})|[．、]|\)(?=\s)|\s[-–—](?=\s)|\s?[:：]|\s\s|\t|\s)(?<text>.*)"
)
_QUESTION = "Q", "问", "問"
_TIMED = regex.compile(rf"\s*+{STAMP}(?:$|[:：])")  # A speaker may be called Q.
_COUNSEL = r"(?i:(?:mr|ms|mrs|miss|dr|attorney|atty|judge|justice)\b[^:()]{1,40}|the court)"
_BY_COUNSEL = regex.compile(
    rf"\s*+(?:(?:[A-Z-]+ ){{0,3}}(?:BY {_COUNSEL}:?|By {_COUNSEL}:)(?: ?\([^()]*\):?)?$"
    rf"|BY {_COUNSEL}:|\((?:BY|By) {_COUNSEL}:?\):?)"
)
_COURT_SPEAKER = regex.compile(
    r"\s*+(?:THE (?:COURT|WITNESS)|(?:CHIEF )?JUSTICE \w+|审判[长员]) ?[:：]"
)
_HEADING = regex.compile(
    r"\s*+(?:(?:(?:FURTHER|CONTINUED|DIRECT|CROSS|RE-?DIRECT|RE-?CROSS|VOIR DIRE)[ -]){0,3}"
    r"EXAMINATION(?: OF .{1,60}| \(.{1,20}\)| CONTINUED| RESUMED)?"
    r"|(?:ORAL|REBUTTAL) ARGUMENT OF .{1,80}|(?:REPORTER'S )?CERTIFICATE(?: OF [A-Z ]{1,40})?"
    r"|P ?R ?O ?C ?E ?E ?D ?I ?N ?G ?S|(?:AFTERNOON|MORNING) SESSION"
    r"|(?i:(?:direct|cross|re-?direct|re-?cross)[ -]examination)):?"
)
_WITNESS = regex.compile(r"\s*+(?:Whereupon,|\p{Lu}[\p{Lu}. '-]{3,60},)")
_SWORN = regex.compile(r"(?i)duly (?:sworn|affirmed)|called as a witness|, sworn\b")
_PAGE = regex.compile(r"(?i)\s*+(?:page \d+(?: of \d+)?|- ?\d+ ?-|第 ?\d+ ?页(?: ?共 ?\d+ ?页)?)")
_NOTE_LINES = 6
_CENTRED_INDENT = 20


def tidied(lines: Sequence[Line], draft: Draft) -> Sequence[Line]:
    """Returns a hearing's speech. Any other transcript loses only the numbers of its lines."""
    unnumbered = _without_citations(lines) or _without_line_numbers(lines, draft)
    lines = unnumbered or lines
    is_hearing = any(_COURT_SPEAKER.match(line.text) for line in lines)
    marks = _questions_and_answers(lines, needs_both=not is_hearing)
    is_hearing |= bool(marks) and any(_BY_COUNSEL.match(line.text) for line in lines)
    if not (is_hearing or unnumbered) and all(map(_is_ordinary_name, marks.values())):
        return lines
    if marks or unnumbered:  # A reporter indents each kind of line in their own way.
        lines = [line.with_text(line.text.lstrip()) for line in lines]
    return _without_notes(lines, marks, draft, has_page_numbers=not unnumbered)


def _names_a_speaker(text: str) -> bool:
    match = inline_match(text)
    return bool(match and not is_label(match["name"]))


def _without_citations(lines: Sequence[Line]) -> list[Line] | None:
    """Cuts the times or citations before `Q.` and `A.`, which `plain` would not see behind one."""
    citations = [_CITATION.match(line.text) for line in lines]
    if not any(citations):
        return None
    if any(match and "[" in match[0] for match in citations):
        citations = [match if match and "[" in match[0] else None for match in citations]
    is_on_every_line = sum(map(bool, citations)) >= _NEARLY_ALL * len(lines)
    bare = []
    for line, match in zip(lines, citations, strict=True):
        text = line.text[match.end() :] if match else line.text
        # Otherwise a wrapped line may begin with a time that was said.
        if not (is_on_every_line or _QA_MARK.match(text) or _names_a_speaker(text)):
            bare.append(line)
        elif text:
            bare.append(line.with_text(text))
    marks = _questions_and_answers(bare)
    is_hearing = any(_BY_COUNSEL.match(line.text) for line in bare)
    is_ordinary = all(map(_is_ordinary_name, marks.values())) and not (marks and is_hearing)
    return None if is_ordinary or len(marks) <= len(_questions_and_answers(lines)) else bare


def _without_line_numbers(lines: Sequence[Line], draft: Draft) -> list[Line] | None:
    found = {i: match for i, line in enumerate(lines) if (match := _NUMBERED.match(line.text))}
    numbers = [int(match["number"]) for match in found.values()]
    numbered: dict[int, regex.Match] = {}
    last = 0
    for (i, match), (number, following) in zip(found.items(), pairwise([*numbers, 0]), strict=True):
        if number == 1 or 0 < number - last <= _MOST_LINES_SKIPPED or following == number + 1:
            numbered[i] = match
            last = number
    if not _holds_the_turns(lines, numbered):
        return None

    # What stands between the last line of a page and the first of the next is no speech.
    between_pages = set[int]()
    for before, after in pairwise(numbered):
        if int(numbered[after]["number"]) <= int(numbered[before]["number"]):
            between_pages.update(range(before + 1, after))
    if between_pages:
        between_pages.update(range(max(numbered) + 1, len(lines)))
    texts = {i: regex.sub(r"^[\s·]+|·(?= )|(?<= )·", " ", m["text"]) for i, m in numbered.items()}
    if 2 * sum(bool(_MARGIN_CLOCK.search(text)) for text in texts.values()) > len(texts):
        texts = {i: _MARGIN_CLOCK.sub("", text) for i, text in texts.items()}
    kept = []
    for i, line in enumerate(lines):
        if i in numbered:
            kept.append(line._replace(text=texts[i].rstrip(), after_blank=False))
        elif i in between_pages or _PAGE.fullmatch(line.text) or line.text.strip().isdecimal():
            draft.note(Remark.PAGE, line)
        else:
            kept.append(line)
    return [line for line in kept if line.text.strip()]


def _holds_the_turns(lines: Sequence[Line], numbered: dict[int, regex.Match]) -> bool:
    """Tells whether the numbered lines hold the turns, and are no list or numbered speakers."""
    if len(numbered) < 2:
        return False
    texts = [Line(i, match["text"]) for i, match in numbered.items()]
    named = [line.number for line in texts if _names_a_speaker(line.text)]
    others = [
        i for i, line in enumerate(lines) if i not in numbered and _names_a_speaker(line.text)
    ]
    counts_up = len({match["number"] for match in numbered.values()}) > min(len(named) / 2, 9)
    if marks := _questions_and_answers(texts):
        return len(marks) + len(named) > len(others)
    opens = not others or (named and named[0] < others[0] and len(named) > 4 * len(others))
    return len(named) > 1 and counts_up and bool(opens)


def _questions_and_answers(
    lines: Sequence[Line], needs_both: bool = True
) -> dict[int, regex.Match]:
    """Finds the lines that begin with `Q.` or `A.`. One kind alone may be a list or an initial."""
    found = {i: match for i, line in enumerate(lines) if (match := _QA_MARK.match(line.text))}
    styles = {_style(match) for match in found.values() if match["mark"] in _QUESTION}
    found = {
        i: match
        for i, match in found.items()
        if (_style(match) in styles or match["style"] == ".")
        and not (match["style"].isspace() and _TIMED.match(match["text"]))
        and not (match["style"] == " " and match["text"][:1].islower())
        and not any(regex.match(r"\s*B[.)]\s", line.text) for line in lines[i + 1 : i + 2])
    }
    asks = {i: match["mark"] in _QUESTION for i, match in found.items()}
    order = list(found)
    marks: dict[int, regex.Match] = {}
    for index, i in enumerate(order):
        # A sentence may be wrapped just before an initial, or before the word "A".
        neighbours = order[max(0, index - 1) : index + 2]
        is_doubled = not asks[i] and sum(not asks[j] for j in neighbours) > 1
        if not (is_doubled and _may_be_wrapped(found[i], lines, i, marks)):
            marks[i] = found[i]
    if len({asks[i] for i in marks}) == 2:
        return marks
    if needs_both:
        return {}
    return {i: mark for i, mark in marks.items() if i and is_finished(lines[i - 1].text)}


def _is_ordinary_name(mark: regex.Match) -> bool:
    return ":" in _style(mark) and not mark["count"]


def _style(mark: regex.Match) -> str:
    style: str = mark["style"]
    return style.replace("：", ":").replace("\t", "  ")


def _may_be_wrapped(
    mark: regex.Match, lines: Sequence[Line], i: int, marks: dict[int, regex.Match]
) -> bool:
    if i == 0 or mark["mark"] != "A" or mark["style"] not in (".", " "):
        return False
    is_answering = bool(marks) and marks[next(reversed(marks))]["mark"] == "A"
    return not is_finished(lines[i - 1].text) or (mark["style"] == " " and is_answering)


def _without_notes(
    lines: Sequence[Line], marks: dict[int, regex.Match], draft: Draft, has_page_numbers: bool
) -> list[Line]:
    kept: list[Line] = []
    note_end = 0
    is_under_heading = False
    headers = _running_headers(lines) if has_page_numbers else set()
    for i, line in enumerate(lines):
        if mark := marks.get(i):
            question = _BY_COUNSEL.sub("", mark["text"], count=1)
            kept.append(line._replace(text=question, speaker=mark["mark"]))
            is_under_heading = False
        elif i < note_end or (note_end := _end_of_note(lines, i, marks, kept)):
            draft.note(Remark.EVENT, line)
        elif has_page_numbers and (line.text in headers or _is_page_number(line, kept)):
            draft.note(Remark.PAGE, line)
        elif by := _BY_COUNSEL.match(line.text):
            draft.note(Remark.EVENT, line.with_text(by[0]))
            question = line.text[by.end() :]
            following = lines[i + 1].text if i + 1 < len(lines) else ""
            if mark := _QA_MARK.match(question):
                question = mark["text"] if mark["mark"] == "Q" else question
            if question or not (i + 1 in marks or _is_set_off(following)):
                kept.append(line._replace(text=question, speaker="Q"))
            is_under_heading = False
        elif _HEADING.fullmatch(line.text) or _introduces_witness(lines, i, marks):
            draft.note(Remark.EVENT, line)
            is_under_heading = True
        elif is_under_heading and (not inline_match(line.text) or line.text.endswith("follows:")):
            draft.note(Remark.EVENT, line)
        else:
            kept.append(line)
            is_under_heading = False
    return kept


def _running_headers(lines: Sequence[Line]) -> set[str]:
    """Returns the lines that stand beside most of the page numbers."""
    pages = [
        i for i, line in enumerate(lines) if _PAGE.fullmatch(line.text) or line.text.isdecimal()
    ]
    beside = Counter(line.text for i in pages for line in lines[max(0, i - 1) : i + 2])
    return {
        text
        for text, count in beside.items()
        if count > max(1, len(pages) / 2) and not (text.isdecimal() or _names_a_speaker(text))
    }


def _is_set_off(text: str) -> bool:
    """Tells whether the line is anything other than the words of a question."""
    return not text or text.lstrip()[0] in "(0123456789" or bool(inline_match(text))


def _end_of_note(
    lines: Sequence[Line], i: int, marks: dict[int, regex.Match], kept: Sequence[Line]
) -> int:
    """Returns the index after a note in parentheses that begins at line `i`, or 0 if none does."""
    is_whole_answer = kept and kept[-1].speaker and not kept[-1].text.strip()
    if is_whole_answer or not regex.match(r"\s*+[(\[（][\p{Lu}\p{Lo}\d]", lines[i].text):
        return 0
    text = ""
    for end in range(i, min(i + _NOTE_LINES, len(lines))):
        if end in marks or _BY_COUNSEL.match(lines[end].text):
            break
        text += lines[end].text
        if sum(map(text.count, "([（")) <= sum(map(text.count, ")]）")):
            is_note = regex.fullmatch(r"\s*+[(\[（](?:[^()]|\([^()]*\))*[)\]）]\.?", text)
            return end + 1 if is_note else 0
    return 0


def _is_page_number(line: Line, kept: Sequence[Line]) -> bool:
    if not line.text.strip().isdecimal():
        return bool(_PAGE.fullmatch(line.text))
    is_centred = "\f" in line.raw or len(line.raw) - len(line.raw.lstrip()) >= _CENTRED_INDENT
    before = kept[-1].text.strip() if kept else "."
    return is_centred or is_finished(before) or (line.after_blank and bool(before))


def _introduces_witness(lines: Sequence[Line], i: int, marks: dict[int, regex.Match]) -> bool:
    if not _WITNESS.match(lines[i].text) or _names_a_speaker(lines[i].text):
        return False
    following = range(i, min(i + 3, len(lines)))
    return bool(_SWORN.search(" ".join(lines[j].text for j in following if j not in marks)))
