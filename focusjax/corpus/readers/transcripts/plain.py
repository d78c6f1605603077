"""This module reads typed or pasted transcripts, where a turn runs from one name to the next."""

from collections.abc import Sequence
from itertools import groupby

import regex

from focusjax.corpus.readers.transcripts import names
from focusjax.corpus.readers.transcripts.drafts import Draft, Line, Remark, is_finished
from focusjax.corpus.readers.transcripts.names import TurnStart, TurnStarts
from focusjax.corpus.readers.transcripts.non_speech import is_event, is_rule
from focusjax.corpus.readers.transcripts.timestamps import LONE_DATE, LONE_STAMP, STAMP

_STAMPED = regex.compile(rf"\s*+{STAMP}[\s|–-]++")
_REACTION = regex.compile(r"\s*+(?::[\w+:-]{1,60}:|like|heart|laugh)\s++\d{1,3}")
_FOLLOW_UP_MINUTES = 15  # Within these, Slack shows a sender's next message under a bare time.
_FEWEST_FIELDS = 2
_MIN_TIMED_SHARE = 0.8


def read(lines: Sequence[Line], draft: Draft) -> None:
    starts, has_headings = _starts(lines)
    title = _title_length(lines, starts)
    times = _lone_times(lines, starts.found, has_headings)
    reactions = set[int]()
    if has_headings:
        reactions = _reactions(lines, starts.found)
        times |= _dividers(lines, starts.found)
        times |= {
            i + 1
            for i, start in starts.found.items()
            if any(line.text == start.stamp for line in lines[i + 1 : i + 2])
        }
    is_log = len(starts.found) > 1 and all(_STAMPED.match(lines[i].text) for i in starts.found)
    doubted = set(starts.doubted)
    for i, line in enumerate(lines):
        if i < title:
            draft.note(Remark.TITLE, line)
        elif start := starts.found.get(i):
            draft.begin_turn(start.speaker, line.with_text(start.text))
        elif i in times:
            draft.note(Remark.TIME, line)
        elif not draft.turns:
            draft.note(Remark.TITLE, line)
        elif (
            i in reactions
            or (is_event(line.text) and not draft.awaits_text)
            or (is_log and _is_logged_event(line, lines[next(iter(starts.found))]))
        ):
            draft.note(Remark.EVENT, line)
        else:
            draft.continue_turn(line)
            if i in doubted:
                draft.note(Remark.NO_NAME, line)


def _starts(lines: Sequence[Line]) -> tuple[TurnStarts, bool]:
    """Returns the starts by the layout that explains the file best, and if they are headings."""
    inline = names.inline_starts(lines)
    headings = max(
        names.heading_starts(lines),
        names.stacked_starts(lines),
        key=lambda starts: len(starts.found),
    )
    # A few messages under headings may hold any number of colons.
    opens_with_heading = len(headings.found) > 1 and all(
        i > min(headings.found) + 1 for i in list(inline.found)[:1]
    )
    has_speakers = len({start.speaker for start in inline.found.values()}) < len(inline.found)
    if len(headings.found) > len(inline.found) or (opens_with_heading and not has_speakers):
        return headings, True
    return inline, False


def _title_length(lines: Sequence[Line], starts: TurnStarts) -> int:
    """Counts the lines of an opening block of fields, such as `Date: 3 May` and `Agent: Ann`."""
    fields = 0
    for i, line in enumerate(lines):
        if fields and (line.after_blank or is_rule(line.text)):
            within = [start.speaker for j, start in starts.found.items() if j < i]
            later = {start.speaker for j, start in starts.found.items() if j >= i}
            is_form = fields >= _FEWEST_FIELDS or later.isdisjoint(within)
            return i if is_form and len(later) > 1 and len(set(within)) == len(within) else 0
        start = starts.found.get(i)
        if start and (start.stamp or is_finished(line.text) or not start.text.strip()):
            break
        match = names.inline_match(line.text)
        fields += bool(match and names.is_label(match["name"]))
    return 0


def _is_logged_event(line: Line, first: Line) -> bool:
    """Where each turn begins with a time, a line with such a time and no name is an event."""
    stamps = [_STAMPED.match(text) for text in (line.text, first.text)]
    shapes = {regex.sub(r"\d+|\b[AaPp]\b", "0", stamp[0]) for stamp in stamps if stamp}
    is_bare_clock = regex.match(r"\s*\d\d?:\d\d\s", line.text)  # "10:30 suits me" is speech.
    return all(stamps) and len(shapes) == 1 and not (is_bare_clock or names.inline_match(line.text))


def _lone_times(
    lines: Sequence[Line], starts: dict[int, TurnStart], has_headings: bool
) -> set[int]:
    """Finds the times on lines of their own that mark the transcript. Any other is speech."""
    lone = {
        i for i, line in enumerate(lines) if i not in starts and LONE_STAMP.fullmatch(line.text)
    }
    first = min(starts, default=0)
    marks = {i for i in lone if i < first or regex.search(r"[\[(（]|-->", lines[i].text)}
    times_each_turn = not has_headings and _times_each_turn(lines, starts, lone)
    opens_with_time = first - 1 in lone and len(lines[first - 1].text.strip()) <= len("10:02 AM")
    heading = TurnStart("")
    for is_lone, group in groupby(range(first, len(lines)), lone.__contains__):
        run = list(group)
        if not is_lone:
            heading = next((starts[i] for i in reversed(run) if i in starts), heading)
            continue
        before = run[0] - 1
        after = run[-1] + 1
        last = lines[run[-1]]
        text_follows = after < len(lines) and after not in starts
        if after in starts and last.text == starts[after].stamp:
            marks.add(run[-1])
        elif before in starts and not starts[before].text.strip():
            # It may be all that was said.
            has_more = text_follows or len(run) > 1
            if has_more and (times_each_turn or lines[run[0]].text == heading.stamp):
                marks.add(run[0])
        elif has_headings:
            if text_follows and _minutes_between(heading.stamp, last.text) <= _FOLLOW_UP_MINUTES:
                marks.add(run[-1])
        elif marks.isdisjoint(run) and (
            times_each_turn or _is_set_apart(last, lines[before], opens_with_time)
        ):
            marks.add(run[-1])
    return marks


def _times_each_turn(lines: Sequence[Line], starts: dict[int, TurnStart], lone: set[int]) -> bool:
    unasked = {i for i in lone if i == 0 or not names.BEFORE_A_TIME.search(lines[i - 1].text)}
    unasked = lone if min(starts, default=0) - 1 in lone else unasked
    between_turns = sum(i - 1 in unasked for i in (*starts, len(lines)))
    under_names = sum(i + 1 in unasked and not start.text for i, start in starts.items())
    return max(between_turns, under_names) >= max(2, _MIN_TIMED_SHARE * len(starts))


def _minutes_between(earlier: str, later: str) -> int:
    """Returns the minutes between two times, on a clock of twelve hours."""
    clocks = (regex.search(r"(\d{1,3}):(\d\d)", stamp) for stamp in (earlier, later))
    start, end = (60 * int(clock[1]) + int(clock[2]) if clock else 0 for clock in clocks)
    return (end - start) % 720


def _is_set_apart(time: Line, before: Line, opens_with_time: bool) -> bool:
    """Tells whether a time is no speech. One sign will not do: "9:30" may follow a sentence."""
    if names.BEFORE_A_TIME.search(before.text):
        return False
    is_more_than_a_clock = len(regex.findall(r"\d+", time.text)) > 2
    signs = is_more_than_a_clock, time.after_blank, is_finished(before.text)
    return opens_with_time or sum(signs) > 1


def _dividers(lines: Sequence[Line], starts: dict[int, TurnStart]) -> set[int]:
    """Finds the dates that a chat shows between one day's messages and the next's."""
    return {
        i
        for i in (start - 1 for start in starts)
        if i > 1
        and i - 1 not in starts
        and not LONE_STAMP.fullmatch(lines[i - 1].text)
        and LONE_DATE.fullmatch(lines[i].text)
        and (lines[i].after_blank or not lines[i].text.strip()[0].isalnum())
    }


def _reactions(lines: Sequence[Line], starts: dict[int, TurnStart]) -> set[int]:
    """Finds the emoji under a pasted message, each with its count."""
    found = set[int]()
    for i in range(1, len(lines)):
        for end in (i + 1, i + 2):
            text = " ".join(line.text for line in lines[i:end])
            if i - 1 not in starts and _REACTION.fullmatch(text):
                found.update(range(i, end))
    return found
