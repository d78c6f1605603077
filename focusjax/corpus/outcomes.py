"""What became of the suggestions: how many were taken, edited or passed over, and what it saved."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Literal, NamedTuple, Self, get_args

from pydantic import AwareDatetime, BaseModel, Field
from rapidfuzz.distance import Indel, LCSseq

from focusjax.corpus.records import Label, Text
from focusjax.corpus.words import BLANK, WORD, tokenize

Verdict = Literal["taken", "edited", "passed_over", "none_shown"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
NO_FOCUS = "no focus"

_EDITED_ABOVE = 0.5  # A reply with this ROUGE-L against a suggestion was made from it.


class Shown(BaseModel):
    text: Text = Field(max_length=2000)
    focus: Label = None


class Outcome(BaseModel):
    """It is stored with each recorded choice."""

    time: AwareDatetime
    shown: list[Shown]
    verdict: Verdict
    focus: str | None  # It is that of the suggestion that was used, or else of the first.
    characters: int
    saved: int  # So many of the characters were not typed.


class Judgement(NamedTuple):
    verdict: Verdict
    focus: str | None
    saved: int


def judge(reply: str, shown: list[Shown], completed: int) -> Judgement:
    """Compares a reply with the suggestions. `completed` of its characters were completions."""
    completed = min(completed, len(reply))
    if not shown:
        return Judgement("none_shown", None, completed)
    for suggestion in shown:
        parts = suggestion.text.split(BLANK)
        if _is_filled_in(reply, parts):
            return Judgement("taken", suggestion.focus, sum(map(len, parts)))
    words = tokenize(reply)
    likeness = [Indel.normalized_similarity(words, tokenize(each.text)) for each in shown]
    if max(likeness) < _EDITED_ABOVE:
        return Judgement("passed_over", shown[0].focus, completed)
    nearest = shown[likeness.index(max(likeness))]
    kept = _characters_kept(reply, nearest.text)
    return Judgement("edited", nearest.focus, min(len(reply), kept + completed))


def was_used(suggestion: Shown, reply: str) -> bool:
    return judge(reply, [suggestion], 0).verdict != "passed_over"


def _characters_kept(reply: str, suggestion: str) -> int:
    """Counts those of the whole words that both have, with their share of the spaces."""
    words, offered = (WORD.findall(text) for text in (reply, suggestion))
    blocks = LCSseq.editops(words, offered).as_matching_blocks()
    kept = sum(len(word) for block in blocks for word in words[block.a : block.a + block.size])
    return round(len(reply) * kept / max(1, sum(map(len, words))))


def _is_filled_in(reply: str, parts: list[str]) -> bool:
    """Tells whether the reply is these parts, with some text between each two."""
    if len(parts) == 1:
        return reply == parts[0]
    end = len(parts[0])
    for part in parts[1:-1]:
        if (found := reply.find(part, end + 1)) < 0:
            return False
        end = found + len(part)
    has_ends = reply.startswith(parts[0]) and reply.endswith(parts[-1])
    return has_ends and end < len(reply) - len(parts[-1])


class Tally(BaseModel):
    replies: int
    taken: int
    edited: int
    passed_over: int
    none_shown: int
    characters: int
    saved: int

    @classmethod
    def of(cls, outcomes: list[Outcome]) -> Self:
        verdicts = Counter(outcome.verdict for outcome in outcomes)
        return cls(
            replies=len(outcomes),
            characters=sum(outcome.characters for outcome in outcomes),
            saved=sum(outcome.saved for outcome in outcomes),
            **{verdict: verdicts[verdict] for verdict in VERDICTS},
        )


class Usage(BaseModel):
    total: Tally
    by_focus: dict[str, Tally]
    by_week: dict[str, Tally] = Field(description="Each week is named by its Monday.")

    @classmethod
    def of(cls, outcomes: Iterable[Outcome]) -> Self:
        outcomes = list(outcomes)
        focuses, weeks = defaultdict(list), defaultdict(list)
        for outcome in outcomes:
            focuses[outcome.focus or NO_FOCUS].append(outcome)
            monday = outcome.time.date() - timedelta(outcome.time.weekday())
            weeks[monday.isoformat()].append(outcome)
        return cls(
            total=Tally.of(outcomes),
            by_focus={name: Tally.of(focuses[name]) for name in sorted(focuses)},
            by_week={name: Tally.of(weeks[name]) for name in sorted(weeks)},
        )
