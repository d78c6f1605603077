"""Transcripts, one conversation a file: typed or pasted turns, chat exports and captions."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items
from focusjax.corpus.readers.lines import MAX_LINE, read_lines
from focusjax.corpus.readers.transcripts import asides, captions, chats, hearings, plain
from focusjax.corpus.readers.transcripts.drafts import Draft, Line, Remark, lines_of
from focusjax.corpus.records import Turn
from focusjax.corpus.words import fold

_SHOWN = 3
_QUOTED = 40  # characters
_LONGEST_TITLE = 3  # lines, above a file in which nobody speaks twice


class Transcript(NamedTuple):
    turns: list[Turn]
    remarks: list[tuple[Remark, Line]]  # on the lines that were left out, or were in doubt


def parse_transcript(text: str, name: str = "the transcript") -> Transcript:
    """Turns a transcript's text into turns. If it cannot, an `InputError` calls it `name`."""
    if len(text) > MAX_LINE:
        raise InputError(f"{name} has over {MAX_LINE:,} characters; keep one conversation a file")
    draft = Draft()
    if not (lines := lines_of(text)):
        return Transcript([], [])
    if sum(line.text.startswith("消息对象:") for line in lines) > 1:
        raise InputError(f"{name} holds several of QQ's chats; export each to a file of its own")
    if captions.is_captions(lines):
        captions.read(lines, draft, name)
        if not draft.turns and lines[1:]:
            raise InputError(f"{name} names no speaker; begin each turn with `Name: `")
    elif not chats.read(lines, draft):
        plain.read(hearings.tidied(lines, draft), draft)
        if not _is_conversation(draft):
            raise InputError(
                f"{name} is text with neither a header nor speakers; begin each turn with "
                "`Name: `, or see docs/data.md for the formats"
            )
    asides.remove_placeholders(draft)
    turns = [
        Turn(" ".join(turn.speaker.split()), " ".join(_words(turn.lines))) for turn in draft.turns
    ]
    return Transcript(turns, sorted(draft.remarks, key=lambda remark: remark[1].number))


def _words(lines: list[Line]) -> list[str]:
    return [word for line in lines for word in line.text.split()]


def _is_conversation(draft: Draft) -> bool:
    """Prose may have a colon here and there too, and most of it then stands above the first."""
    title = sum(remark == Remark.TITLE for remark, _ in draft.remarks)
    speakers = {turn.speaker for turn in draft.turns}
    is_prose = len(speakers) == 1 == len(draft.turns) and title > _LONGEST_TITLE
    return any(turn.has_text for turn in draft.turns) and not is_prose


def read_all(name: str, ids: Mapping[Path, str], encoding: str) -> Items:
    """The conversation in each file, and then notices that account for the rest of them."""
    account = _Account()
    for path, conversation in ids.items():
        transcript = parse_transcript(_text_of(path, encoding), str(path))
        account.add(f"{conversation}, " if len(ids) > 1 else "", conversation, transcript)
        if transcript.turns:
            turns = [{"speaker": turn.speaker, "text": turn.text} for turn in transcript.turns]
            yield str(path), {"id": conversation, "turns": turns}
    for notice in account.notices():
        console.print(f"{name}: {notice}")


def _text_of(path: Path, encoding: str) -> str:
    """The file is read only until it passes the limit."""
    lines = []
    size = 0
    for line in read_lines(path, encoding):
        lines.append(line)
        if (size := size + len(line)) > MAX_LINE:
            break
    return "".join(lines)


class _Account:
    """What there is to say about a set of transcripts, in a few lines however many they are."""

    def __init__(self) -> None:
        self._counts = Counter[Remark]()
        self._examples = defaultdict[Remark, list[str]](list)
        self._silent: list[str] = []
        self._most_turns = Counter[str | None]()  # of each speaker, in any one file
        self._first_seen: dict[str | None, str] = {}

    def add(self, place: str, conversation: str, transcript: Transcript) -> None:
        for remark, line in transcript.remarks:
            self._counts[remark] += 1
            if self._counts[remark] <= _SHOWN:
                quoted = " ".join(line.text.split())[:_QUOTED]
                self._examples[remark].append(f"{place}line {line.number} ({quoted!r})")
        if not transcript.turns:
            self._silent.append(conversation)
        self._most_turns |= Counter(fold(turn.speaker) for turn in transcript.turns)
        for turn in transcript.turns:
            self._first_seen.setdefault(fold(turn.speaker), turn.speaker)

    def notices(self) -> list[str]:
        notices = []
        for remark, count in self._counts.items():
            sentence, noun = remark.value
            examples = _some(self._examples[remark], count)
            notices.append(f"{sentence.format(counted(count, noun))}: {examples}")
        if count := len(self._silent):
            files = _some(self._silent, count)
            notices.append(f"left out {counted(count, 'file')} in which nothing is said: {files}")
        once = [self._first_seen[name] for name, turns in self._most_turns.items() if turns == 1]
        if once and len(self._most_turns) - len(once) > 1:
            notices.append(
                f"{counted(len(once), 'speaker')} never spoke twice: {_some(once, len(once))}. "
                "Indent a line that only goes on with the turn before"
            )
        return notices


def _some(examples: list[str], count: int) -> str:
    more = f"; and {count - _SHOWN:,} more" if count > _SHOWN else ""
    return "; ".join(examples[:_SHOWN]) + more
