"""This module drafts a sheet of approved replies from what the lead says in many conversations."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex
from rapidfuzz.distance import LCSseq

from focusjax.core.streams import chunks
from focusjax.corpus.approved import LONGEST_ROW
from focusjax.corpus.spreadsheets import sheet_bytes
from focusjax.corpus.words import bare_words, near_copies

_MOST_MINED = 10_000

_BETWEEN_SENTENCES = regex.compile(
    r"(?<=[.!?])(?<!\b(?:mr|mrs|ms|dr|prof|st|vs|etc|\p{L})\.)\s+|(?<=[。！？])(?![。！？”」])",
    regex.IGNORECASE,
)


class MinedReply(NamedTuple):
    conversation: str
    text: str
    focus: str | None


@dataclass
class _Stats:
    """These are the counts for all the texts that have the same words."""

    conversations: set[str] = field(default_factory=set)
    spellings: Counter[str] = field(default_factory=Counter)
    focuses: Counter[str | None] = field(default_factory=Counter)

    def absorb(self, other: "_Stats") -> None:
        """Adds the counts of a near copy, but not its spellings."""
        self.conversations |= other.conversations
        self.focuses += other.focuses

    def cells(self) -> tuple[str, str, str]:
        """Returns the row. A text that serves many focuses gets none, and is offered under any."""
        labels = Counter({name: count for name, count in self.focuses.items() if name})
        focus = next((name for name in labels if 2 * labels[name] > labels.total()), "")
        return self.spellings.most_common(1)[0][0], focus, str(len(self.conversations))


def _parts(replies: Iterable[MinedReply]) -> Iterator[tuple[MinedReply, str, tuple[str, ...]]]:
    for reply in replies:
        for part in dict.fromkeys([reply.text, *_BETWEEN_SENTENCES.split(reply.text)]):
            if len(part) <= LONGEST_ROW and any(map(str.isalpha, part)):
                yield reply, part, bare_words(part)


def _only_adds_words(words: Sequence[str], others: Sequence[str]) -> bool:
    """Rows that swap a word stay apart, since "the red one" must not stand for "the blue one"."""
    return LCSseq.similarity(words, others) == min(len(words), len(others))


def mine(replies: Iterable[MinedReply]) -> list[tuple[str, str, str]]:
    """Returns the text, focus and count of each reply or sentence that conversations share.

    The replies have blanks for their values already.
    It walks `replies` twice, so that the many which were said once take little memory.
    """
    first_conversation: dict[int, int] = {}
    repeated: set[int] = set()
    for reply, _, words in _parts(replies):
        if first_conversation.setdefault(hash(words), hash(reply.conversation)) != hash(
            reply.conversation
        ):
            repeated.add(hash(words))
    stats = defaultdict[tuple[str, ...], _Stats](_Stats)
    for reply, part, words in _parts(replies):
        if hash(words) in repeated:
            stats[words].conversations.add(reply.conversation)
            stats[words].spellings[part] += 1
            stats[words].focuses[reply.focus] += 1

    kept: list[tuple[str, ...]] = []
    common = sorted(stats, key=lambda words: -len(stats[words].conversations))[: 2 * _MOST_MINED]
    for chunk in chunks(common, 256):
        near = near_copies(chunk, kept + chunk)
        columns = list(range(len(kept)))  # These are the columns of `near` that were kept.
        for column, (words, row) in enumerate(zip(chunk, near, strict=True), len(kept)):
            alike = (kept[place] for place in row[columns].nonzero()[0])
            if other := next((other for other in alike if _only_adds_words(words, other)), None):
                stats[other].absorb(stats[words])
            else:
                kept.append(words)
                columns.append(column)
    rows = (stats[words].cells() for words in kept)
    return sorted(rows, key=lambda row: -int(row[2]))[:_MOST_MINED]


def draft_bytes(rows: Sequence[Sequence[str]]) -> bytes:
    """Returns the draft as CSV. Its column of triggers is left for the user to fill in."""
    cells = ((text, focus, "", count) for text, focus, count in rows)
    return sheet_bytes([("text", "focus", "triggers", "count"), *cells])
