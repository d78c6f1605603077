"""A court reporter's pages: numbered lines, questions and answers, and the reporter's notes.

They are tidied into lines that the plain reader can take.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from focusjax.corpus.readers.transcripts.drafts import Draft, Line, Remark, is_finished
from focusjax.corpus.readers.transcripts.names import inline_match, is_label
from focusjax.corpus.readers.transcripts.stamps import STAMP

_NUMBERED = regex.compile(r"[\s·]*+(?<number>\d{1,5})(?:[.)、]?[\s·]++|$)(?<text>.*)")
_MARGIN_CLOCK = regex.compile(r"(?:^|(?<=\s\s))\d\d:\d\d(?::\d\d)?(?:[AP]M)?$|^\d\d:\d\d:\d\d\s\s")
_CITED = regex.compile(r"\s*+\[?\d{1,4}:\d\d?(?::\d\d)?\]?(?:\s++|$)")  # page and line, or a time
_NEARLY_ALL = 0.9
_MOST_LINES_SKIPPED = 5
_MARK = regex.compile(
    r"\s*+(?<mark>[QA问問答])(?<count>\d{0,3})"
    r"(?<style>\.(?=\s|$|\p{Lo}|\p{Lu}\p{Ll})|[．、]|\)(?=\s)|\s[-–—](?=\s)|\s?[:：]|\s\s|\t|\s)(?<text>.*)"
)
_QUESTION = "Q", "问", "問"
_TIMED = regex.compile(rf"\s*+{STAMP}(?:$|[:：])")  # a speaker may be called Q
_COUNSEL = r"(?i:(?:mr|ms|mrs|miss|dr|attorney|atty|judge|justice)\b[^:()]{1,40}|the court)"
_BY = regex.compile(
    rf"\s*+(?:(?:[A-Z-]+ ){{0,3}}(?:BY {_COUNSEL}:?|By {_COUNSEL}:)(?: ?\([^()]*\):?)?$"
    rf"|BY {_COUNSEL}:|\((?:BY|By) {_COUNSEL}:?\):?)"
)
_OF_A_COURT = regex.compile(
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
_CENTRED = 20  # columns


def tidied(lines: Sequence[Line], draft: Draft) -> Sequence[Line]:
    """Any other transcript comes back as it was, but for the numbers of its lines."""
    unnumbered = _without_citations(lines) or _without_line_numbers(lines, draft)
    lines = unnumbered or lines
    is_of_a_court = any(_OF_A_COURT.match(line.text) for line in lines)
    marks = _questions_and_answers(lines, needs_both=not is_of_a_court)
    is_of_a_court |= bool(marks) and any(_BY.match(line.text) for line in lines)
    if not (is_of_a_court or unnumbered) and all(map(_is_ordinary_name, marks.values())):
        return lines
    if marks or unnumbered:  # a reporter indents each kind of line in their own way
        lines = [line.saying(line.text.lstrip()) for line in lines]
    return _without_notes(lines, marks, draft, has_page_numbers=not unnumbered)


def _names_a_speaker(text: str) -> bool:
    match = inline_match(text)
    return bool(match and not is_label(match["name"]))


def _without_citations(lines: Sequence[Line]) -> list[Line] | None:
    """The plain reader takes a time before a name, but would not see a `Q.` behind one."""
    cited = [_CITED.match(line.text) for line in lines]
    if not any(cited):
        return None
    if any(match and "[" in match[0] for match in cited):
        cited = [match if match and "[" in match[0] else None for match in cited]
    is_on_every_line = sum(map(bool, cited)) >= _NEARLY_ALL * len(lines)
    bare = []
    for line, match in zip(lines, cited, strict=True):
        text = line.text[match.end() :] if match else line.text
        # Otherwise a wrapped line may begin with a time that was said.
        if not (is_on_every_line or _MARK.match(text) or _names_a_speaker(text)):
            bare.append(line)
        elif text:
            bare.append(line.saying(text))
    marks = _questions_and_answers(bare)
    is_of_a_court = any(_BY.match(line.text) for line in bare)
    is_ordinary = all(map(_is_ordinary_name, marks.values())) and not (marks and is_of_a_court)
    return None if is_ordinary or len(marks) <= len(_questions_and_answers(lines)) else bare


def _without_line_numbers(lines: Sequence[Line], draft: Draft) -> list[Line] | None:
    found = {at: match for at, line in enumerate(lines) if (match := _NUMBERED.match(line.text))}
    numbers = [int(match["number"]) for match in found.values()]
    numbered: dict[int, regex.Match] = {}
    last = 0
    for (at, match), (number, following) in zip(
        found.items(), pairwise([*numbers, 0]), strict=True
    ):
        if number == 1 or 0 < number - last <= _MOST_LINES_SKIPPED or following == number + 1:
            numbered[at] = match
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
    texts = {at: regex.sub(r"^[\s·]+|·(?= )|(?<= )·", " ", m["text"]) for at, m in numbered.items()}
    if 2 * sum(bool(_MARGIN_CLOCK.search(text)) for text in texts.values()) > len(texts):
        texts = {at: _MARGIN_CLOCK.sub("", text) for at, text in texts.items()}
    kept = []
    for at, line in enumerate(lines):
        if at in numbered:
            kept.append(line._replace(text=texts[at].rstrip(), after_blank=False))
        elif at in between_pages or _PAGE.fullmatch(line.text) or line.text.strip().isdecimal():
            draft.note(Remark.PAGE, line)
        else:
            kept.append(line)
    return [line for line in kept if line.text.strip()]


def _holds_the_turns(lines: Sequence[Line], numbered: dict[int, regex.Match]) -> bool:
    """A numbered list within one turn does not, nor do speakers with numbers in their names."""
    if len(numbered) < 2:
        return False
    texts = [Line(at, match["text"]) for at, match in numbered.items()]
    named = [line.number for line in texts if _names_a_speaker(line.text)]
    others = [
        at for at, line in enumerate(lines) if at not in numbered and _names_a_speaker(line.text)
    ]
    counts_up = len({match["number"] for match in numbered.values()}) > min(len(named) / 2, 9)
    if marks := _questions_and_answers(texts):
        return len(marks) + len(named) > len(others)
    opens = not others or (named and named[0] < others[0] and len(named) > 4 * len(others))
    return len(named) > 1 and counts_up and bool(opens)


def _questions_and_answers(
    lines: Sequence[Line], needs_both: bool = True
) -> dict[int, regex.Match]:
    """The lines that begin with `Q.` or `A.`. One kind alone may be a list or an initial."""
    found = {at: match for at, line in enumerate(lines) if (match := _MARK.match(line.text))}
    styles = {_style(match) for match in found.values() if match["mark"] in _QUESTION}
    found = {
        at: match
        for at, match in found.items()
        if (_style(match) in styles or match["style"] == ".")
        and not (match["style"].isspace() and _TIMED.match(match["text"]))
        and not (match["style"] == " " and match["text"][:1].islower())
        and not any(regex.match(r"\s*B[.)]\s", line.text) for line in lines[at + 1 : at + 2])
    }
    asks = {at: match["mark"] in _QUESTION for at, match in found.items()}
    order = list(found)
    marks: dict[int, regex.Match] = {}
    for place, at in enumerate(order):
        # A sentence may be wrapped just before an initial, or before the word "A".
        neighbours = order[max(0, place - 1) : place + 2]
        is_doubled = not asks[at] and sum(not asks[near] for near in neighbours) > 1
        if not (is_doubled and _can_be_wrapped(found[at], lines, at, marks)):
            marks[at] = found[at]
    if len({asks[at] for at in marks}) == 2:
        return marks
    if needs_both:
        return {}
    return {at: mark for at, mark in marks.items() if at and is_finished(lines[at - 1].text)}


def _is_ordinary_name(mark: regex.Match) -> bool:
    return ":" in _style(mark) and not mark["count"]


def _style(mark: regex.Match) -> str:
    style: str = mark["style"]
    return style.replace("：", ":").replace("\t", "  ")


def _can_be_wrapped(
    mark: regex.Match, lines: Sequence[Line], at: int, marks: dict[int, regex.Match]
) -> bool:
    if at == 0 or mark["mark"] != "A" or mark["style"] not in (".", " "):
        return False
    is_answering = bool(marks) and marks[next(reversed(marks))]["mark"] == "A"
    return not is_finished(lines[at - 1].text) or (mark["style"] == " " and is_answering)


def _without_notes(
    lines: Sequence[Line], marks: dict[int, regex.Match], draft: Draft, has_page_numbers: bool
) -> list[Line]:
    kept: list[Line] = []
    note_end = 0
    is_under_heading = False
    headers = _running_headers(lines) if has_page_numbers else set()
    for at, line in enumerate(lines):
        if mark := marks.get(at):
            question = _BY.sub("", mark["text"], count=1)
            kept.append(line._replace(text=question, speaker=mark["mark"]))
            is_under_heading = False
        elif at < note_end or (note_end := _end_of_note(lines, at, marks, kept)):
            draft.note(Remark.EVENT, line)
        elif has_page_numbers and (line.text in headers or _is_page_number(line, kept)):
            draft.note(Remark.PAGE, line)
        elif by := _BY.match(line.text):
            draft.note(Remark.EVENT, line.saying(by[0]))
            question = line.text[by.end() :]
            following = lines[at + 1].text if at + 1 < len(lines) else ""
            if mark := _MARK.match(question):
                question = mark["text"] if mark["mark"] == "Q" else question
            if question or not (at + 1 in marks or _is_set_off(following)):
                kept.append(line._replace(text=question, speaker="Q"))
            is_under_heading = False
        elif _HEADING.fullmatch(line.text) or _introduces_witness(lines, at, marks):
            draft.note(Remark.EVENT, line)
            is_under_heading = True
        elif (is_under_heading and not inline_match(line.text)) or (
            is_under_heading and line.text.endswith("follows:")
        ):
            draft.note(Remark.EVENT, line)
        else:
            kept.append(line)
            is_under_heading = False
    return kept


def _running_headers(lines: Sequence[Line]) -> set[str]:
    """The lines that stand beside most of the pages' numbers."""
    pages = [
        at for at, line in enumerate(lines) if _PAGE.fullmatch(line.text) or line.text.isdecimal()
    ]
    beside = Counter(line.text for at in pages for line in lines[max(0, at - 1) : at + 2])
    return {
        text
        for text, count in beside.items()
        if count > max(1, len(pages) / 2) and not (text.isdecimal() or _names_a_speaker(text))
    }


def _is_set_off(text: str) -> bool:
    """Whether the line is anything other than the words of a question."""
    return not text or text.lstrip()[0] in "(0123456789" or bool(inline_match(text))


def _end_of_note(
    lines: Sequence[Line], at: int, marks: dict[int, regex.Match], kept: Sequence[Line]
) -> int:
    """The position after a note in parentheses that begins at `at`, or 0 if none does."""
    is_whole_answer = kept and kept[-1].speaker and not kept[-1].text.strip()
    if is_whole_answer or not regex.match(r"\s*+[(\[（][\p{Lu}\p{Lo}\d]", lines[at].text):
        return 0
    text = ""
    for end in range(at, min(at + _NOTE_LINES, len(lines))):
        if end in marks or _BY.match(lines[end].text):
            break
        text += lines[end].text
        if sum(map(text.count, "([（")) <= sum(map(text.count, ")]）")):
            is_note = regex.fullmatch(r"\s*+[(\[（](?:[^()]|\([^()]*\))*[)\]）]\.?", text)
            return end + 1 if is_note else 0
    return 0


def _is_page_number(line: Line, kept: Sequence[Line]) -> bool:
    if not line.text.strip().isdecimal():
        return bool(_PAGE.fullmatch(line.text))
    is_centred = "\f" in line.raw or len(line.raw) - len(line.raw.lstrip()) >= _CENTRED
    before = kept[-1].text.strip() if kept else "."
    return is_centred or is_finished(before) or (line.after_blank and bool(before))


def _introduces_witness(lines: Sequence[Line], at: int, marks: dict[int, regex.Match]) -> bool:
    if not _WITNESS.match(lines[at].text) or _names_a_speaker(lines[at].text):
        return False
    following = range(at, min(at + 3, len(lines)))
    return bool(
        _SWORN.search(" ".join(lines[near].text for near in following if near not in marks))
    )
