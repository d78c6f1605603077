"""This package reads one conversation a file: typed or pasted turns, chat exports and captions."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items
from focusjax.corpus.readers.lines import MAX_LINE, read_lines
from focusjax.corpus.readers.transcripts import captions, chats, hearings, non_speech, plain
from focusjax.corpus.readers.transcripts.drafts import Draft, Line, Remark, lines_of
from focusjax.corpus.records import Turn
from focusjax.corpus.words import fold

_EXAMPLES_SHOWN = 3
_QUOTED_LENGTH = 40
_LONGEST_TITLE = 3  # This many lines may stand above a lone turn.


class Transcript(NamedTuple):
    turns: list[Turn]
    remarks: list[tuple[Remark, Line]]  # These are on the lines that were left out or in doubt.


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
    non_speech.remove_placeholders(draft)
    turns = [
        Turn(" ".join(turn.speaker.split()), " ".join(turn.text.split())) for turn in draft.turns
    ]
    return Transcript(turns, sorted(draft.remarks, key=lambda remark: remark[1].number))


def _is_conversation(draft: Draft) -> bool:
    """Tells a conversation from prose, most of which stands above its first colon."""
    title = sum(remark == Remark.TITLE for remark, _ in draft.remarks)
    speakers = {turn.speaker for turn in draft.turns}
    is_prose = len(speakers) == 1 == len(draft.turns) and title > _LONGEST_TITLE
    return any(turn.has_text for turn in draft.turns) and not is_prose


def read_all(name: str, ids: Mapping[Path, str], encoding: str) -> Items:
    """Yields the conversation in each file, and then prints what was left out of them."""
    notices = _Notices()
    for path, conversation in ids.items():
        transcript = parse_transcript(_text_of(path, encoding), str(path))
        notices.add(f"{conversation}, " if len(ids) > 1 else "", conversation, transcript)
        if transcript.turns:
            turns = [{"speaker": turn.speaker, "text": turn.text} for turn in transcript.turns]
            yield str(path), {"id": conversation, "turns": turns}
    for notice in notices.messages():
        console.print(f"{name}: {notice}")


def _text_of(path: Path, encoding: str) -> str:
    """Reads the file only until it passes the limit."""
    lines = []
    size = 0
    for line in read_lines(path, encoding):
        lines.append(line)
        if (size := size + len(line)) > MAX_LINE:
            break
    return "".join(lines)


class _Notices:
    """It sums up what was left out of any number of transcripts, in a few lines."""

    def __init__(self) -> None:
        self._counts = Counter[Remark]()
        self._examples = defaultdict[Remark, list[str]](list)
        self._silent: list[str] = []
        self._most_turns = Counter[str | None]()  # These are each speaker's, in any one file.
        self._spellings: dict[str | None, str] = {}

    def add(self, place: str, conversation: str, transcript: Transcript) -> None:
        for remark, line in transcript.remarks:
            self._counts[remark] += 1
            if self._counts[remark] <= _EXAMPLES_SHOWN:
                quoted = " ".join(line.text.split())[:_QUOTED_LENGTH]
                self._examples[remark].append(f"{place}line {line.number} ({quoted!r})")
        if not transcript.turns:
            self._silent.append(conversation)
        self._most_turns |= Counter(fold(turn.speaker) for turn in transcript.turns)
        for turn in transcript.turns:
            self._spellings.setdefault(fold(turn.speaker), turn.speaker)

    def messages(self) -> list[str]:
        messages = []
        for remark, count in self._counts.items():
            sentence, noun = remark.value
            examples = _sample(self._examples[remark], count)
            messages.append(f"{sentence.format(counted(count, noun))}: {examples}")
        if count := len(self._silent):
            files = _sample(self._silent, count)
            messages.append(f"left out {counted(count, 'file')} in which nothing is said: {files}")
        once = [self._spellings[name] for name, turns in self._most_turns.items() if turns == 1]
        if once and len(self._most_turns) - len(once) > 1:
            messages.append(
                f"{counted(len(once), 'speaker')} never spoke twice: {_sample(once, len(once))}. "
                "Indent a line that only goes on with the turn before"
            )
        return messages


def _sample(examples: list[str], count: int) -> str:
    more = f"; and {count - _EXAMPLES_SHOWN:,} more" if count > _EXAMPLES_SHOWN else ""
    return "; ".join(examples[:_EXAMPLES_SHOWN]) + more
