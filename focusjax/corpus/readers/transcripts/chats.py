"""The exports of WhatsApp, Zoom and LINE, where only a line with a time begins a message."""

from collections import Counter
from collections.abc import Sequence

import regex

from focusjax.corpus.readers.transcripts.drafts import Draft, Line, Remark, visible
from focusjax.corpus.readers.transcripts.names import inline_match
from focusjax.corpus.readers.transcripts.stamps import (
    CLOCK,
    DATED_STAMP,
    LONE_DATE,
    NUMERIC_DATE,
    STAMP,
)

_ANDROID = regex.compile(rf"(?:{DATED_STAMP}\s[-–]|{NUMERIC_DATE},? {CLOCK}:)\s(?<rest>.*)")
_IPHONE = regex.compile(rf"\[(?:{DATED_STAMP}|{CLOCK}, {NUMERIC_DATE})\]\s(?<rest>.*)")
_SENT = regex.compile(
    r"(?:[-*>~]{1,2}\s?)?[\[【]?(?<name>[^:：]{1,100}?)[\]】]?\**\s*+"
    r"(?!(?<=\d):\d\d|://)[:：]\**(?<text>.*)"
)
_OPEN_QUOTE = regex.compile(r"[^\"]*\"[^\"]*|.*(?:“[^”]*|«[^»]*|„[^“]*|「[^」]*)")
_MARK = "\u200e"  # left-to-right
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
    """Returns False, and leaves the draft alone, if the lines are no such export."""
    layouts = (
        (_ZOOM, _read_zoom),
        (_ZOOM_PASTED, _read_zoom),
        (_LINE, _read_line),
        (_ANDROID, _read_whatsapp),
        (_IPHONE, _read_whatsapp),
    )
    timed = [at for at, line in enumerate(lines) if regex.search(r"\d(?:[:.]| ?h ?)\d", line.text)]
    for pattern, read_messages in layouts:
        heads = {at: match for at in timed if (match := pattern.fullmatch(lines[at].text))}
        if _is_export(lines, heads):
            read_messages(lines, heads, draft)
            return True
    return False


def _sender(head: regex.Match) -> str | None:
    match = _SENT.match(head["rest"]) if "rest" in head.re.groupindex else head
    return match["name"] if match else None


def _is_export(lines: Sequence[Line], heads: dict[int, regex.Match]) -> bool:
    """A typed transcript may have such times too, but it also has turns without them."""
    senders = set(filter(None, map(_sender, heads.values())))
    if not senders:
        return bool(heads) and len(heads) == len(lines) and "rest" in heads[0].re.groupindex
    others = {
        at: match["name"]
        for at, line in enumerate(lines)
        if at not in heads and not line.text[0].isspace() and (match := inline_match(line.text))
    }
    first = min(heads)
    above = [name for at, name in others.items() if at < first]
    if not senders.isdisjoint(above) or len(set(above)) < len(above):
        return False
    below = [name for at, name in others.items() if at > first]
    if len(senders) == 1:
        return not below or (len(heads) > 1 and len(set(below)) == len(below))
    return 2 * sum(name in senders for name in below) < len(heads)


def _read_zoom(lines: Sequence[Line], heads: dict[int, regex.Match], draft: Draft) -> None:
    for at, line in enumerate(lines):
        if head := heads.get(at):
            draft.begin_turn(head["name"], line.saying(head["text"]))
        else:
            draft.continue_turn(line)


def _read_line(lines: Sequence[Line], heads: dict[int, regex.Match], draft: Draft) -> None:
    for at, line in enumerate(lines):
        head = heads.get(at)
        if head and head["name"] and _LINE_MEDIA.fullmatch(head["text"]):
            draft.note(Remark.PLACEHOLDER, line)
        elif head and head["name"]:
            draft.begin_turn(head["name"], line.saying(head["text"]))
        elif head:
            draft.note(Remark.EVENT, line)
        elif line.after_blank and at + 1 in heads and _is_day(line.text):
            draft.note(Remark.TIME, line)
        else:
            draft.continue_turn(line)
    for turn in draft.turns:
        # A message of several lines is quoted as a CSV cell is.
        text = "\n".join(line.text for line in turn.lines)
        if turn.lines[1:] and text.startswith('"') and text.endswith('"'):
            turn.lines = [turn.lines[0].saying(text[1:-1].replace('""', '"'))]


def _is_day(text: str) -> bool:
    has_date = regex.search(r"\d[/.-]\d\d?[/.-]\d", text)
    return bool(LONE_DATE.fullmatch(text) or (has_date and len(text.split()) <= 2))


def _read_whatsapp(lines: Sequence[Line], heads: dict[int, regex.Match], draft: Draft) -> None:
    senders = Counter([*filter(None, map(_sender, heads.values())), "You"])
    omitting: Remark | None = None  # the further lines of what was left out go with it
    for at, line in enumerate(lines):
        if not (head := heads.get(at)):
            if omitting:
                draft.note(omitting, line)
            else:
                draft.continue_turn(line.saying(_typed(line, line.text, draft)))
            continue
        sent = _SENT.match(head["rest"])
        omitting = None
        if not sent or _is_deed(sent["name"], senders):
            omitting = Remark.EVENT
        elif _POLL.fullmatch(sent["text"].strip()):
            omitting = Remark.PLACEHOLDER
        if omitting:
            draft.note(omitting, line.saying(head["rest"]))
        elif sent:
            text = sent["text"].strip()
            typed = _typed(line, text, draft, is_first=True)
            has_more = at + 1 < len(lines) and at + 1 not in heads
            if typed or has_more or not text:
                draft.begin_turn(sent["name"], line.saying(typed))


def _is_deed(name: str, senders: Counter[str]) -> bool:
    """An event may hold a colon too, as when someone renames the group to "Plan: B"."""
    words = name.split()
    has_doer = any(" ".join(words[:count]) in senders for count in range(1, len(words)))
    is_sentence = sum(map(str.islower, words)) > (2 if has_doer else 3)
    is_rare = senders[name] == 1 and not name.islower()
    return bool(_OPEN_QUOTE.fullmatch(name)) or (is_sentence and (has_doer or is_rare))


def _typed(line: Line, text: str, draft: Draft, is_first: bool = False) -> str:
    """The text without what WhatsApp wrote, which is known by its form in any language."""
    text = text.strip()
    typed = _EDIT_MARK.sub("", _before_iphones_words(line, text, is_first)).strip()
    if is_first and _IN_ANGLES.fullmatch(typed):
        typed = ""
    if typed != text:
        draft.note(Remark.PLACEHOLDER, line.saying(text.removeprefix(typed)))
    return typed


def _before_iphones_words(line: Line, text: str, is_first: bool) -> str:
    """An iPhone puts a mark before its own words, and another before a line with media."""
    _, *marked = map(visible, line.raw.lstrip(_MARK).split(_MARK))
    if not marked or (is_first and not line.text.startswith("[")):
        return text
    from_mark = "".join(marked).strip()
    if from_mark == text and is_first:
        return "" if text[:1].isalpha() or text.startswith("<") else text  # a pasted number has one
    if line.raw.startswith(_MARK) and is_first:
        caption = text.removesuffix(from_mark).strip()
        return "" if _FILE_NAME.fullmatch(caption) else caption
    return text.removesuffix(marked[-1].strip()) if marked[-1].startswith("<") else text
