"""This module turns records into examples: a history, and the replies that followed it."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from focusjax.core.config import Reading
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.streams import Stream
from focusjax.corpus.folders import checked_layout
from focusjax.corpus.readers import read_files
from focusjax.corpus.records import Record, Turn, checked_prefix
from focusjax.corpus.splits import Corpus, Records
from focusjax.corpus.words import count_names, find_name, fold

_TURNS_SHOWN = 6


class Example(NamedTuple):
    id: str
    conversation: tuple[Turn, ...]  # All the examples of a conversation share this tuple.
    position: int  # This is the index of the reply's turn.
    replies: tuple[str, ...] = ()
    focus: str | None = None

    @property
    def history(self) -> tuple[Turn, ...]:
        return self.conversation[: self.position]

    def recent(self, turns: int) -> tuple[Turn, ...]:
        return self.conversation[max(0, self.position - turns) : self.position]

    def said_by(self, speaker: str | None, turns: int) -> list[str]:
        """Returns the texts of the speaker's last turns, the latest first."""
        said = (turn.text for turn in reversed(self.history) if fold(turn.speaker) == fold(speaker))
        return list(islice(said, turns))

    @property
    def conversation_id(self) -> str:
        is_post = self.position == len(self.conversation)
        return self.id if is_post else self.id.rpartition("#")[0]

    def shown_history(self) -> str:
        """Returns the last few turns as text, for people to read."""
        turns = self.recent(_TURNS_SHOWN)
        return "\n".join(f"{turn.speaker}: {turn.text}".removeprefix(": ") for turn in turns)


def prompt(record: Record) -> Example:
    """Returns an example whose history is the whole record, and whose reply is still to come."""
    turns = record.spoken
    if not turns:
        raise InputError("there is no text to reply to")
    return Example(str(record.id), turns, len(turns))


def read_prompts(path: Path, config: Reading) -> list[tuple[Record, Example]]:
    layout = checked_layout(path)
    if not layout.whole:
        raise InputError(f"{path} holds several splits; name one's file or folder")
    prompts = []
    records = read_files(path, layout.whole, config, layout.are_conversations, responses=False)
    for place, record in records:
        if not record.spoken:
            raise InputError(f"{place}: there is no text to reply to; remove it")
        try:
            record.prefix = checked_prefix(record.prefix)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        prompts.append((record, prompt(record)))
    return prompts


def find_lead(records: Records, given: str | None) -> str | None:
    """Returns the speaker whose turns are the replies. A corpus of posts has none."""
    speakers = list(count_names(records.speakers))
    if not speakers:
        return None
    choices = ", ".join(speakers[:20])
    if given is None:
        labelled = list(count_names(records.labelled))
        if len(labelled) != 1:
            raise InputError(
                f"add data.lead=NAME to say whose replies are wanted: one of {choices}"
                + ("" if labelled else ". If a column has labels, add data.columns.focus=NAME")
            )
        given = labelled[0]
    if (lead := find_name(given, speakers)) is None:
        raise InputError(f"data.lead={given} never speaks; set it to one of: {choices}")
    return lead


def split_examples(corpus: Corpus, name: str, lead: str | None) -> Stream[Example]:
    """Returns the examples of one split, and reports the blank texts that were skipped."""
    records = corpus.split(name)
    if records.blanks:
        console.print(f"{name}: skipped {counted(records.blanks, 'blank text')}")
    check_has_examples(corpus, name, lead)
    return examples_of(records, lead)


def check_has_examples(corpus: Corpus, name: str, lead: str | None) -> None:
    if not any(examples_of(corpus.split(name), lead)):
        raise InputError(
            f"the {name} split of {corpus.path} has no example: it needs a post with a response, "
            "or a turn of data.lead that follows another turn. One file needs at least three "
            "conversations or posts to be split"
        )


def examples_of(records: Iterable[Record], lead: str | None) -> Stream[Example]:
    return Stream(lambda: (example for record in records for example in _examples_of(record, lead)))


def _examples_of(record: Record, lead: str | None) -> Iterator[Example]:
    spoken = record.spoken
    if spoken and (responses := tuple(filter(None, record.responses or ()))) and record.post:
        yield Example(str(record.id), spoken, 1, responses)
    if not record.turns:
        return
    # Ids count every turn of the file, blank ones too, so that they can be looked up there.
    numbered = [(number, turn) for number, turn in enumerate(record.turns) if turn.text]
    for position, (number, turn) in enumerate(numbered):
        if position and fold(turn.speaker) == fold(lead) and not turn.history_only:
            yield Example(f"{record.id}#{number}", spoken, position, (turn.text,), turn.focus)
