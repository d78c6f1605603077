"""Transcripts, one conversation a file: lines of `Name: text`, WebVTT or SubRip."""

import html
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import regex
import webvtt
from webvtt.errors import MalformedCaptionError, MalformedFileError

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items
from focusjax.corpus.readers.lines import MAX_LINE, kind_of, read_lines
from focusjax.corpus.words import fold

_TIME = r"(?:\d[\d/.-]{4,9},?[ T])?\d{1,3}(?::\d\d){1,2}(?:[.,]\d+)?(?:\s?[AaPp]\.?[Mm]\.?)?"
_STAMP = rf"[\[(（]?{_TIME}(?: ?--> ?{_TIME})?[\])）]?"
_NAME = r"[\[【]?(?<name>[\p{L}\p{N}\p{So}@+][^:：?!。，？！\"“=<>]{0,59}?)[\]】]?"
_SPOKEN = regex.compile(
    rf"\s*+(?:{_STAMP}[\s|–-]*)?+(?:[-*>~]{{1,2}}\s?)?{_NAME}"
    rf"\s*+(?:{_STAMP})?\**\s*+(?!(?<=\d):\d\d|://)[:：]\**(?<text>.*)"
)
# Some exports give a name and a time on a line above the text.
_HEADING = regex.compile(rf"(?|{_STAMP}\s++{_NAME}|{_NAME}\s++{_STAMP})(?<text>)")
_ONLY_A_STAMP = regex.compile(rf"\s*{_STAMP}\s*")
_DIRECTION = regex.compile(r"\p{Bidi_Control}")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>")
_TAG = re.compile(r"</?(?:[bciuv]|lang|ruby|rt|font|\d[\d:.]+)(?:[\s.][^<>]*)?>|\{\\an\d\}")
_PHONE_DIGITS = 5
_ARROW = "-->"
_TITLE_LINES = 3
_LONGEST_PAUSE = 2  # seconds, within a sentence


@dataclass
class _Turn:
    speaker: str
    parts: list[str]


def _is_captions(lines: Sequence[str]) -> bool:
    return lines[0].startswith("WEBVTT") or (
        lines[0].strip().isdecimal() and _ARROW in "".join(lines[1:2])
    )


def is_transcript(lines: Sequence[str]) -> bool:
    """By its first lines that are not blank."""
    return _is_captions(lines) or any(name for name, _ in _speakers([*map(_tidied, lines)]))


def _tidied(line: str) -> str:
    return _DIRECTION.sub("", line).rstrip()


def read_all(folder: Path, paths: Sequence[Path], encoding: str) -> Items:
    most, first_seen = Counter[str | None](), dict[str | None, str]()
    for path in paths:
        turns = _read(path, encoding)
        most |= Counter(fold(turn.speaker) for turn in turns)
        for turn in turns:
            first_seen.setdefault(fold(turn.speaker), f"{turn.speaker} (in {path.name})")
        name = path.relative_to(folder).as_posix()
        fields = [{"speaker": turn.speaker, "text": " ".join(turn.parts)} for turn in turns]
        yield str(path), {"id": name[: name.lower().rindex(kind_of(path))], "turns": fields}
    once = [first_seen[name] for name, count in most.items() if count == 1]
    if once and len(most) > 2:
        console.print(
            f"{counted(len(once), 'name')} in the transcripts never spoke twice: "
            f"{', '.join(once[:5])}. Indent a line that only goes on with a text, and drop a "
            "heading with 'data.leave_out=speaker=Date|Subject'"
        )


def _read(path: Path, encoding: str) -> list[_Turn]:
    lines, size = [], 0
    for line in read_lines(path, encoding):
        lines.append(_tidied(line))
        if (size := size + len(line)) > MAX_LINE:
            raise InputError(
                f"{path} has over {MAX_LINE:,} characters; keep one conversation a file"
            )
    if not (filled := [line for line in lines if line]):
        return []
    turns = _of_captions(path, lines) if _is_captions(filled) else _of_lines(path, lines)
    if not turns:
        raise InputError(f"{path} names no speaker; begin each turn with `Name: `")
    return turns


def _is_plainly_a_name(name: str) -> bool:
    """And not the start of a sentence, as in "Here is the plan: rest"."""
    words = name.split()
    in_lower_case = sum(word[0].islower() for word in words)
    return len(words) <= 2 or 2 * in_lower_case < len(words)


def _named(match: regex.Match | None) -> regex.Match | None:
    """A number is a name only if it is as long as a telephone's."""
    name = match["name"] if match else ""
    return (
        match
        if any(map(str.isalpha, name)) or sum(map(str.isdigit, name)) >= _PHONE_DIGITS
        else None
    )


def _speakers(lines: Sequence[str]) -> list[tuple[str | None, str]]:
    """Each line's speaker, if it names one, and its text. A name that recurs is one."""
    ways = ([_named(way(line)) for line in lines] for way in (_SPOKEN.match, _HEADING.fullmatch))
    found = max(ways, key=lambda matches: sum(map(bool, matches)))
    counts = Counter(own["name"] for own in found if own)
    spoken, margin, awaits_text = list[tuple[str | None, str]](), math.inf, False
    for line, own in zip(lines, found, strict=True):
        indent = len(line) - len(line.lstrip())
        goes_on = awaits_text or indent > margin
        if own and (counts[own["name"]] > 1 or (_is_plainly_a_name(own["name"]) and not goes_on)):
            spoken.append((own["name"].strip(), own["text"]))
            margin, awaits_text = indent, not own["text"].strip()
        else:
            spoken.append((None, line))
            awaits_text = False
    return spoken


def _of_lines(path: Path, lines: list[str]) -> list[_Turn]:
    turns, titles = list[_Turn](), list[str]()
    for speaker, text in _speakers([own for own in lines if not _ONLY_A_STAMP.fullmatch(own)]):
        if speaker:
            turns.append(_Turn(speaker, [text]))
        elif turns:
            turns[-1].parts.append(text)
        elif text:
            titles.append(text)
    if turns and (titles[_TITLE_LINES:] or re.search("[:：] ", " ".join(titles))):
        console.print(f"{path}: skipped {counted(len(titles), 'line')} before the first speaker")
    return turns


def _cues(path: Path, lines: list[str]) -> list[webvtt.Caption]:
    """The library passes over a cue that it cannot read."""
    start = next(at for at, line in enumerate(lines) if line)
    kind = "vtt" if lines[start].startswith("WEBVTT") else "srt"
    try:
        cues: list[webvtt.Caption] = webvtt.from_buffer(lines[start:], format=kind).captions
    except (MalformedCaptionError, MalformedFileError) as error:
        raise InputError(f"{path} has captions that cannot be read: {error}") from None
    timed = [at for at, line in enumerate(lines[:-1]) if _ARROW in line and lines[at + 1]]
    cues = [cue for cue in cues if cue.lines]
    for place, at in enumerate(timed):
        if len(timed) > len(cues) and (
            place == len(cues) or cues[place].lines[0].strip() != lines[at + 1].strip()
        ):
            raise InputError(
                f"{path}, line {at + 1}: this cue cannot be read; put a blank line before it, "
                "and write its times as 00:01:02.000 --> 00:01:04.000"
            )
    return cues


def _voices(cue: webvtt.Caption) -> Iterator[tuple[str | None, str]]:
    before, *voiced = _VOICE.split("\n".join(cue.lines))
    for voice, text in [(None, before), *zip(voiced[::2], voiced[1::2], strict=True)]:
        text = html.unescape(_TAG.sub("", text))
        if voice is not None:
            yield html.unescape(voice).strip() or "unknown", text
        else:
            yield from ((None, line) for line in text.split("\n") if line.strip())


def _of_captions(path: Path, lines: list[str]) -> list[_Turn]:
    """A speaker's next cue is a new turn, unless it goes on with a sentence."""
    pieces = [(cue, *own) for cue in _cues(path, lines) for own in _voices(cue)]
    spoken = [(voice, text) for _, voice, text in pieces]
    if not any(voice for voice, _ in spoken):
        spoken = _speakers([text for _, text in spoken])
    turns, ended = list[_Turn](), 0
    for (cue, *_), (speaker, text) in zip(pieces, spoken, strict=True):
        last, text = turns[-1] if turns else None, text.strip()
        is_prompt, ended = cue.start_in_seconds - ended <= _LONGEST_PAUSE, cue.end_in_seconds
        if last and speaker == last.speaker and is_prompt and _goes_on(last.parts[-1], text):
            speaker = None
        if speaker:
            turns.append(_Turn(speaker, [text]))
        elif last:
            last.parts.append(text)
    return turns


def _goes_on(before: str, after: str) -> bool:
    return before.endswith((",", "，", "、")) or (before[-1:].isalnum() and after[:1].islower())
