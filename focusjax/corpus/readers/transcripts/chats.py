"""This module reads WhatsApp's, Zoom's and LINE's exports, where a time begins each message."""

from collections import Counter
from collections.abc import Sequence

import regex

from focusjax.corpus.readers.transcripts.drafts import Draft, Line, Remark, visible
from focusjax.corpus.readers.transcripts.names import inline_match
from focusjax.corpus.readers.transcripts.timestamps import (
    CLOCK,
    DATED_STAMP,
    LONE_DATE,
    NUMERIC_DATE,
    STAMP,
)

_ANDROID = regex.compile(rf"(?:{DATED_STAMP}\s[-–]|{NUMERIC_DATE},? {CLOCK}:)\s(?<rest>.*)")
_IPHONE = regex.compile(rf"\[(?:{DATED_STAMP}|{CLOCK}, {NUMERIC_DATE})\]\s(?<rest>.*)")
_MESSAGE = regex.compile(
    r"(?:[-*>~]{1,2}\s?)?[\[【]?(?<name>[^:：]{1,100}?)[\]】]?\**\s*+"
    r"(?!(?<=\d):\d\d|://)[:：]\**(?<text>.*)"
)
_OPEN_QUOTE = regex.compile(r"[^\"]*\"[^\"]*|.*(?:“[^”]*|«[^»]*|„[^“]*|「[^」]*)")
_LEFT_TO_RIGHT = "\u200e"
_IN_ANGLES = regex.compile(r"null|<\p{L}[\p{L}\p{M} .'’]{3,60}>")
_EDIT_MARK = regex.compile(r"(?<= )<\p{L}[\p{L}\p{M}]*(?: [\p{L}\p{M}]+){2,6}\.?>$")
_FILE_NAME = regex.compile(r".*\.\w{2,5}(?: •.*)?")
_POLL = regex.compile(r"(?:POLL|ENCUESTA|UMFRAGE|SONDAGE|ENQUETE|SONDAGGIO|PEILING|ОПРОС) ?:")

_FROM_AND_TO = {
    "From": "to|To",
    "Von": "an|An",
    "De": "a|à|para|A|À|Para",
    "Da": "a|A",
    "Van": "naar|aan",
    "От": "кому|Кому",
    "从": "到|至",
    "来自": "对|到",
    "開始": "終了|に",
}
_ZOOM = regex.compile(
    rf"{STAMP}\s++(?:"
    + "".join(
        rf"{sender}\s++(?<name>[^:：]{{1,80}}?)\s++(?:{receiver})\s[^:：]{{1,100}}|"
        for sender, receiver in _FROM_AND_TO.items()
    )
    + r"From\s++(?<name>[^:：]{1,80}))[:：](?<text>.*)"
)
_ZOOM_PASTED = regex.compile(
    r"(?:From )?(?<name>[^:：]{1,80}?) to (?:Everyone|Me|Hosts and panelists|[^:：]{1,80}"
    rf"\((?i:direct message|privately)\)):?\s++{STAMP}(?<text>)"
)
_LINE = regex.compile(rf"{CLOCK}\t(?:(?<name>[^\t:：]{{1,80}})\t(?<text>.*)|[^:：]*)")
_LINE_MEDIA = regex.compile(r"\[(?:Contact|Location|Gift|Notes?|連絡先|位置情報|ノート)\].*")


def read(lines: Sequence[Line], draft: Draft) -> bool:
    """Adds the messages to the draft, or returns False if the lines are no such export."""
    layouts = (
        (_ZOOM, _read_zoom),
        (_ZOOM_PASTED, _read_zoom),
        (_LINE, _read_line),
        (_ANDROID, _read_whatsapp),
        (_IPHONE, _read_whatsapp),
    )
    timed = [i for i, line in enumerate(lines) if regex.search(r"\d(?:[:.]| ?h ?)\d", line.text)]
    for pattern, read_messages in layouts:
        headers = {i: match for i in timed if (match := pattern.fullmatch(lines[i].text))}
        if _is_export(lines, headers):
            read_messages(lines, headers, draft)
            return True
    return False


def _sender(header: regex.Match) -> str | None:
    match = _MESSAGE.match(header["rest"]) if "rest" in header.re.groupindex else header
    return match["name"] if match else None


def _is_export(lines: Sequence[Line], headers: dict[int, regex.Match]) -> bool:
    """Tells an export from a typed transcript with such times, which also has turns without."""
    senders = set(filter(None, map(_sender, headers.values())))
    if not senders:
        return bool(headers) and len(headers) == len(lines) and "rest" in headers[0].re.groupindex
    others = {
        i: match["name"]
        for i, line in enumerate(lines)
        if i not in headers and not line.text[0].isspace() and (match := inline_match(line.text))
    }
    first = min(headers)
    above = [name for i, name in others.items() if i < first]
    if not senders.isdisjoint(above) or len(set(above)) < len(above):
        return False
    below = [name for i, name in others.items() if i > first]
    if len(senders) == 1:
        return not below or (len(headers) > 1 and len(set(below)) == len(below))
    return 2 * sum(name in senders for name in below) < len(headers)


def _read_zoom(lines: Sequence[Line], headers: dict[int, regex.Match], draft: Draft) -> None:
    for i, line in enumerate(lines):
        if header := headers.get(i):
            draft.begin_turn(header["name"], line.with_text(header["text"]))
        else:
            draft.continue_turn(line)


def _read_line(lines: Sequence[Line], headers: dict[int, regex.Match], draft: Draft) -> None:
    for i, line in enumerate(lines):
        header = headers.get(i)
        if header and header["name"] and _LINE_MEDIA.fullmatch(header["text"]):
            draft.note(Remark.PLACEHOLDER, line)
        elif header and header["name"]:
            draft.begin_turn(header["name"], line.with_text(header["text"]))
        elif header:
            draft.note(Remark.EVENT, line)
        elif line.after_blank and i + 1 in headers and _is_day(line.text):
            draft.note(Remark.TIME, line)
        else:
            draft.continue_turn(line)
    for turn in draft.turns:
        # A message of several lines is quoted as a CSV cell is.
        text = turn.text
        if turn.lines[1:] and text.startswith('"') and text.endswith('"'):
            turn.lines = [turn.lines[0].with_text(text[1:-1].replace('""', '"'))]


def _is_day(text: str) -> bool:
    has_date = regex.search(r"\d[/.-]\d\d?[/.-]\d", text)
    return bool(LONE_DATE.fullmatch(text) or (has_date and len(text.split()) <= 2))


def _read_whatsapp(lines: Sequence[Line], headers: dict[int, regex.Match], draft: Draft) -> None:
    senders = Counter([*filter(None, map(_sender, headers.values())), "You"])
    omitting: Remark | None = None  # The further lines of what was left out go with it.
    for i, line in enumerate(lines):
        if not (header := headers.get(i)):
            if omitting:
                draft.note(omitting, line)
            else:
                draft.continue_turn(line.with_text(_typed_text(line, line.text, draft)))
            continue
        message = _MESSAGE.match(header["rest"])
        omitting = None
        if not message or _is_event(message["name"], senders):
            omitting = Remark.EVENT
        elif _POLL.fullmatch(message["text"].strip()):
            omitting = Remark.PLACEHOLDER
        if omitting:
            draft.note(omitting, line.with_text(header["rest"]))
        elif message:
            text = message["text"].strip()
            typed = _typed_text(line, text, draft, is_first=True)
            has_more = i + 1 < len(lines) and i + 1 not in headers
            if typed or has_more or not text:
                draft.begin_turn(message["name"], line.with_text(typed))


def _is_event(name: str, senders: Counter[str]) -> bool:
    """Tells whether a "name" is an event with a colon, such as a group renamed "Plan: B"."""
    words = name.split()
    has_actor = any(" ".join(words[:count]) in senders for count in range(1, len(words)))
    is_sentence = sum(map(str.islower, words)) > (2 if has_actor else 3)
    is_rare = senders[name] == 1 and not name.islower()
    return bool(_OPEN_QUOTE.fullmatch(name)) or (is_sentence and (has_actor or is_rare))


def _typed_text(line: Line, text: str, draft: Draft, is_first: bool = False) -> str:
    """Returns the text without what WhatsApp wrote, which is known by its form in any language."""
    text = text.strip()
    typed = _EDIT_MARK.sub("", _without_iphone_text(line, text, is_first)).strip()
    if is_first and _IN_ANGLES.fullmatch(typed):
        typed = ""
    if typed != text:
        draft.note(Remark.PLACEHOLDER, line.with_text(text.removeprefix(typed)))
    return typed


def _without_iphone_text(line: Line, text: str, is_first: bool) -> str:
    """Cuts what an iPhone wrote. It puts a mark before its words, and before a line with media."""
    _, *marked = map(visible, line.raw.lstrip(_LEFT_TO_RIGHT).split(_LEFT_TO_RIGHT))
    if not marked or (is_first and not line.text.startswith("[")):
        return text
    from_mark = "".join(marked).strip()
    if from_mark == text and is_first:
        # A pasted number has such a mark too.
        return "" if text[:1].isalpha() or text.startswith("<") else text
    if line.raw.startswith(_LEFT_TO_RIGHT) and is_first:
        caption = text.removesuffix(from_mark).strip()
        return "" if _FILE_NAME.fullmatch(caption) else caption
    return text.removesuffix(marked[-1].strip()) if marked[-1].startswith("<") else text
