"""This module reads WebVTT and SubRip, as meeting programs and video sites really write them.

The libraries for them pass over the words after a blank line, and whole cues with an odd time.
"""

import html
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import regex

from focusjax.core.errors import InputError
from focusjax.corpus.readers.transcripts import names
from focusjax.corpus.readers.transcripts.drafts import Draft, Line, Remark, is_finished

UNKNOWN = "unknown"

_OFFSET = r"-?\d{1,4}(?::-?\d\d?){1,2}(?:[.,:]-?\d{1,9})?"
_TIMES = regex.compile(rf"\s*+({_OFFSET})\s*+-{{1,2}} ?>\s*+({_OFFSET})((?:\s++\w+:\S+)*+)")
_BROKEN_TIMES = regex.compile(
    r"\s*+-?\d+:\d\d?[:.,].*-->|\s*+\d\d:\d\d:\d\d[.,]\d{3}\b|\s*+--> ?\d"
)
_COMMENT = regex.compile(r"NOTE(?:\s.*)?|STYLE|REGION")
_VOICE = regex.compile(r"<v(?:\.[^\s<>]*+)?((?:\s[^<>]*+)?)>")
_TAG = regex.compile(r"</?(?:[bciuv]|lang|ruby|rt|font|\d[\d:.]++)(?:[\s.][^<>]*+)?>|\{\\an\d\}")
_NEW_SPEAKER = regex.compile(r"(?:^|(?<=\s))>{2,3}+")
_DASH = regex.compile(r"^[-–](?![\d-])\s?")
_SOUND = regex.compile(
    r"\[[^\[\]:]++\]|\([^()\p{Ll}\d]++\)|[♪♫\s]++|\((?i:laugh|applau|music)\w*\)"
)
_ANY_NAME = regex.compile(r"(?<name>[^:]{1,80}): (?<text>\P{Ll}.*)")
_LONGEST_PAUSE = 2  # A pause within a sentence lasts at most these seconds.
_NEARLY_ALL = 0.8
_ROLLED_LINES = 4


@dataclass
class _Cue:
    start: int  # Both are in whole seconds.
    end: int
    lines: list[Line]


class _Piece(NamedTuple):
    """A piece is a part of a cue that has one speaker."""

    cue: _Cue
    line: Line  # Its speaker is that of its voice tag.
    opens_cue: bool = False
    is_new_speaker: bool = False


def is_captions(lines: Sequence[Line]) -> bool:
    first = lines[0].text.strip()
    return first.startswith("WEBVTT") or (
        first.isdecimal() and any("-->" in line.text for line in lines[1:2])
    )


def read(lines: Sequence[Line], draft: Draft, name: str) -> None:
    """Adds the cues to the draft. Each begins a turn, unless its speaker continues a sentence."""
    cues = _unrolled(_cues(lines, draft, name))
    pieces = [
        piece._replace(opens_cue=index == 0)
        for cue in cues
        for index, piece in enumerate(_pieces(cue, draft))
    ]
    starts = names.inline_starts([piece.line for piece in pieces])
    if not _names_speakers(pieces, starts.found):
        return
    starts.found.update(_unusual_names(pieces, starts.found))
    named = [starts.found.get(i) for i, piece in enumerate(pieces) if piece.opens_cue]
    names_every_cue = any(a and b and a.speaker == b.speaker for a, b in pairwise(named))
    doubted = set(starts.doubted) - starts.found.keys()
    last_end = 0
    for i, (cue, line, opens_cue, is_new_speaker) in enumerate(pieces):
        start = starts.found.get(i)
        line = line.with_text((start.text if start else line.text).strip())
        last = draft.turns[-1] if draft.turns else None
        is_soon = cue.start - last_end <= _LONGEST_PAUSE
        continues = last and is_soon and _continues(last.lines[-1].text, line.text)
        is_unattached = opens_cue and not (continues or draft.awaits_text)
        last_end = cue.end
        if start and not (last and continues and start.speaker.strip() == last.speaker):
            draft.begin_turn(start.speaker, line)
        elif not start and (not last or is_new_speaker or (is_unattached and names_every_cue)):
            draft.begin_turn(UNKNOWN, line)
            draft.note(Remark.UNKNOWN, line)
        else:
            draft.continue_turn(line)
            if i in doubted or (is_unattached and not start):
                draft.note(Remark.JOINED if is_unattached else Remark.NO_NAME, line)


def _names_speakers(pieces: Sequence[_Piece], starts: dict[int, names.TurnStart]) -> bool:
    """Tells whether the captions name speakers. Those that do not may still have a few colons."""
    if any(pieces[i].line.speaker or pieces[i].is_new_speaker for i in starts):
        return True
    turns = Counter(start.speaker for start in starts.values() if not names.is_label(start.speaker))
    certain = [speaker for speaker, count in turns.items() if count > 1 or speaker.isupper()]
    cues = sum(piece.opens_cue for piece in pieces)
    opens = 0 in starts and (bool(certain) or len(turns) > 1)
    return opens or len(certain) > 1 or 2 * turns.total() > cues


def _unusual_names(
    pieces: Sequence[_Piece], starts: dict[int, names.TurnStart]
) -> dict[int, names.TurnStart]:
    """Takes anything before a colon for a name, where a meeting program names nearly every cue."""
    cues = [i for i, piece in enumerate(pieces) if piece.opens_cue]
    named = sum(i in starts and not pieces[i].line.speaker for i in cues)
    unusual = {
        i: names.TurnStart(match["name"], match["text"])
        for i in cues
        if i not in starts
        and (match := _ANY_NAME.fullmatch(pieces[i].line.text))
        and not names.is_label(match["name"])
        and (i == 0 or is_finished(pieces[i - 1].line.text))
    }
    return (
        unusual if named + len(unusual) >= _NEARLY_ALL * len(cues) and named >= len(unusual) else {}
    )


def _continues(before: str, after: str) -> bool:
    return before.endswith((",", "，", "、")) or (before[-1:].isalnum() and after[:1].islower())


def _seconds(offset: str) -> int:
    if "-" in offset:  # Teams gives a negative time to what was said just before the recording.
        return 0
    parts = regex.split(r"[.,]", offset)[0].split(":")[:3]
    return sum(int(part) * 60**power for power, part in enumerate(reversed(parts)))


def _cues(lines: Sequence[Line], draft: Draft, name: str) -> list[_Cue]:
    """Returns the cues. A cue's text runs to the next cue, through any blank lines."""
    times = {i: match for i, line in enumerate(lines) if (match := _TIMES.fullmatch(line.text))}
    is_webvtt = lines[0].text.lstrip().startswith("WEBVTT")
    cues: list[_Cue] = []
    next_number = "1"
    is_comment = False
    for i, line in enumerate(lines):
        text = line.text.strip()
        if line.after_blank or i in times:
            is_comment = is_webvtt and (i == 0 or bool(_COMMENT.fullmatch(text)))
        if match := times.get(i):
            cues.append(_Cue(_seconds(match[1]), _seconds(match[2]), []))
        elif _BROKEN_TIMES.match(text) and not is_comment:
            raise InputError(
                f"{name}, line {line.number}: this cue cannot be read; write its times on a line "
                "of their own, as 00:01:02.000 --> 00:01:04.000"
            )
        elif text == next_number and (i + 1 in times or (i + 1 == len(lines) and line.after_blank)):
            next_number = str(int(text) + 1)
        elif i + 1 in times and line.after_blank and i and _is_identifier(text, cues):
            next_number = str(int(text) + 1) if regex.fullmatch(r"\d{1,9}", text) else ""
            if " " in text or not any(map(str.isdigit, text)):
                draft.note(Remark.EVENT, line)
        elif cues and not is_comment:
            cues[-1].lines.append(line)
        elif i:
            draft.note(Remark.EVENT if cues else Remark.TITLE, line)
    return cues


def _is_identifier(text: str, cues: Sequence[_Cue]) -> bool:
    """Tells whether the line above a cue's times names that cue, or is text of the one before."""
    if " " not in text and any(map(str.isdigit, text)) and "<" not in text:
        return True
    return not cues or (bool(cues[-1].lines) and not regex.search(r"<v\b|[.?!。？！]$", text))


def _unrolled(cues: Sequence[_Cue]) -> Sequence[_Cue]:
    """Removes the repeats of live captions, which show the last lines again or let a line grow."""
    cues = [cue for cue in cues if cue.lines]
    shown = [[" ".join(_TAG.sub("", line.text).split()) for line in cue.lines] for cue in cues]
    overlaps = [
        _overlap(*texts) if cue.start - before.end <= 1 else 0
        for (before, cue), texts in zip(pairwise(cues), pairwise(shown), strict=True)
    ]
    steps = list(zip(overlaps, pairwise(shown), strict=True))
    rolls = sum(overlap > 0 and before != after for overlap, (before, after) in steps)
    has_whole_lines = any(
        overlap and after[overlap - 1] == before[-1] and len(before) + len(after) > 2
        for overlap, (before, after) in steps
    )
    if 2 * rolls < len(overlaps) or not (has_whole_lines or rolls > 1):
        return cues
    unrolled = list(cues[:1])
    for cue, (overlap, (before, after)) in zip(cues[1:], steps, strict=True):
        lines = cue.lines[overlap:]
        if overlap and (grown := after[overlap - 1].removeprefix(before[-1]).strip()):
            last = unrolled[-1].lines[-1]
            unrolled[-1].lines[-1] = last.with_text(f"{last.text} {grown}")
        if lines:
            unrolled.append(_Cue(cue.start, cue.end, lines))
        else:
            unrolled[-1].end = cue.end
    return unrolled


def _overlap(before: list[str], after: list[str]) -> int:
    """Counts how many of a cue's first lines were the last lines of the cue before."""
    for count in range(min(len(before), len(after), _ROLLED_LINES), 0, -1):
        if f"{' '.join(after[:count])} ".startswith(f"{' '.join(before[-count:])} ") and (
            after[: count - 1] == before[-count:-1]
        ):
            return count
    return 0


def _pieces(cue: _Cue, draft: Draft) -> Iterator[_Piece]:
    unvoiced, *voiced = _VOICE.split("\n".join(line.text for line in cue.lines))
    texts = [_untagged(text).strip() for text in unvoiced.split("\n")]
    has_dashes = bool(_DASH.match(texts[0]))
    for line, text in zip(cue.lines, texts, strict=False):
        if has_dashes:
            text = _DASH.sub(">> ", text)
        for index, part in enumerate(map(str.strip, _NEW_SPEAKER.split(text))):
            if _SOUND.fullmatch(part):
                draft.note(Remark.EVENT, line.with_text(part))
            elif part:
                yield _Piece(cue, line.with_text(part), is_new_speaker=index > 0)
    for voice, text in zip(voiced[::2], voiced[1::2], strict=True):
        speaker = html.unescape(voice).strip() or UNKNOWN
        yield _Piece(cue, cue.lines[0]._replace(text=_untagged(text), speaker=speaker))


def _untagged(text: str) -> str:
    return html.unescape(_TAG.sub("", text))
