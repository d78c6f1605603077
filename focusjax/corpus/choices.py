"""This module records the replies that a user chose, in a file that no failure leaves cut."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from focusjax.core.errors import InputError
from focusjax.core.files import PRIVATE_FILE, write_whole
from focusjax.corpus.examples import Example
from focusjax.corpus.outcomes import Outcome, Shown, judge
from focusjax.corpus.records import Record, Turn, fields_of
from focusjax.corpus.words import BLANK, fold

CHOSEN = "chosen-"  # The id of each choice begins so.

_OUTCOME = "outcome"
_open_private = partial(os.open, mode=PRIVATE_FILE)


class Choices:
    def __init__(self, path: Path, lead: str | None) -> None:
        if path.suffix.lower() != ".jsonl":
            raise InputError(f"choices are written as JSON Lines; name a .jsonl file, not {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._lead = lead
        self._counted: tuple[tuple[int, int], list[Outcome]] = (0, 0), []
        # Other servers may record here too. The lock is a file of its own, as ours is replaced.
        target = path.resolve()
        self._lock = FileLock(target.with_name(f".{target.name}.lock"))
        with self._lock:
            self._append(b"")  # An unwritable file fails now, not at the first choice.

    def add(
        self,
        history: tuple[Turn, ...],
        text: str,
        focus: str | None,
        key: str | None = None,
        shown: Sequence[Shown] | None = None,
        completed: int = 0,
    ) -> str:
        """Records a choice in place of any earlier one with that key, and returns the key.

        It has an outcome only if the caller says what was `shown`, even if that was nothing.
        """
        if not text:
            raise InputError("the reply has no text")
        if BLANK in text:
            raise InputError(f"the reply has an open blank, {BLANK}; fill it in first")
        key = key or uuid4().hex  # A line number could be another record's id.
        record = self._record(f"{CHOSEN}{key}", history, text, focus)
        fields = fields_of(record)
        if shown is not None:
            outcome = Outcome(
                time=datetime.now().astimezone().replace(microsecond=0),
                shown=list(shown),
                characters=len(text),
                **judge(text, list(shown), completed)._asdict(),
            )
            fields[_OUTCOME] = outcome.model_dump(mode="json")
        line = f"{json.dumps(fields, ensure_ascii=False, separators=(',', ':'))}\n".encode()
        with self._lock:
            if not self._replace(key, line):
                self._append(line)
        return key

    def remove(self, key: str) -> None:
        with self._lock:
            self._replace(key, b"")

    def outcomes(self) -> list[Outcome]:
        """The file is read again only if it has changed, as when another server adds to it."""
        with self._lock:
            if not self._path.exists():
                return []
            stat = self._path.stat()
            if (version := (stat.st_mtime_ns, stat.st_size)) != self._counted[0]:
                self._counted = version, list(read_outcomes(self._path))
            return self._counted[1]

    def _replace(self, key: str, new: bytes) -> bool:
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        start = f'{{"id":"{CHOSEN}{key}"'.encode()
        if found := any(line.startswith(start) for line in lines):
            write_whole(
                self._path, b"".join(new if old.startswith(start) else old for old in lines)
            )
        return found

    def _append(self, line: bytes) -> None:
        with open(self._path, "ab+", buffering=0, opener=_open_private) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 1))
            # An editor may have dropped the last newline.
            if line and file.read(1) not in (b"", b"\n"):
                line = b"\n" + line
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise

    def _record(self, name: str, history: tuple[Turn, ...], text: str, focus: str | None) -> Record:
        if self._lead is None:
            if not history:
                raise InputError("there is no text to reply to")
            return Record(name, post=history[-1].text, responses=(text,))
        if not all(turn.speaker for turn in history):
            raise InputError("this run learns from conversations; send turns, each with a speaker")
        # The lead's earlier turns have records of their own, and must not be learned twice.
        earlier = (replace(t, history_only=fold(t.speaker) == fold(self._lead)) for t in history)
        return Record(name, turns=(*earlier, Turn(self._lead, text, focus)))


def conversation_of(example: Example) -> str:
    """Each choice is a record of its own, and many may be of one chat, so all count as one."""
    return CHOSEN if CHOSEN in example.conversation_id else example.conversation_id


def read_outcomes(path: Path) -> Iterator[Outcome]:
    return (outcome for _, outcome in outcomes_by_id(path))


def outcomes_by_id(path: Path) -> Iterator[tuple[str, Outcome]]:
    """Yields the outcomes in a file, which may hold other records and damaged lines too."""
    with path.open("rb") as lines:
        for line in lines:
            if f'"{_OUTCOME}"'.encode() in line:
                with suppress(ValueError, KeyError, TypeError):
                    fields = json.loads(line)
                    outcome = Outcome.model_validate(fields[_OUTCOME])
                    yield str(fields.get("id")), outcome
