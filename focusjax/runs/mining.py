"""Drafts a sheet of approved replies from a run's training split, for `focusjax replies mine`."""

from collections.abc import Iterator
from pathlib import Path

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.files import write_new
from focusjax.core.settings import Overrides
from focusjax.core.streams import Spool, chunks
from focusjax.corpus.examples import Example
from focusjax.corpus.mining import MinedReply, draft_bytes, mine
from focusjax.facts.checker import FactChecker, Known
from focusjax.facts.statistics import learn_checker
from focusjax.focuses.labeller import NO_FOCUS
from focusjax.runs.focus_names import examples_as_trained
from focusjax.runs.run import Run


def _blanked_replies(
    run: Run, checker: FactChecker, examples: list[Example]
) -> Iterator[MinedReply]:
    focuses = iter(run.codec.focuses(examples))
    for example in examples:
        for reply, focus in zip(example.replies, focuses, strict=False):
            name = None if focus == NO_FOCUS else run.focuses[focus]
            yield MinedReply(example.conversation_id, checker.blanked(reply, Known()), name)


def write_draft(folder: Path, data: Path | None, out: Path, named: Overrides | None = None) -> None:
    if out.suffix.lower() != ".csv":
        raise InputError(f"the sheet is written as CSV; name a .csv file, not {out}")
    run = Run.open(folder, named)
    replies = Spool[MinedReply]()
    train = examples_as_trained(run, data).train
    checker = run.codec.facts or learn_checker(train)
    for examples in chunks(train, 4096):
        for reply in _blanked_replies(run, checker, examples):
            replies.append(reply)
    if not (rows := mine(replies)):
        raise InputError(
            "no reply or sentence occurs in two conversations of the training split; "
            "write your own sheet, with one column named text"
        )
    write_new({out: draft_bytes(rows)})
    console.print(
        f"wrote {counted(len(rows), 'row')} to {out}. Keep those that you approve, "
        f"and then add decode.replies={out}"
    )
