"""The replies that a user chose, appended to a file that `train` reads."""

import os
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from focusjax.core.errors import InputError
from focusjax.corpus.records import Record, Turn, json_line
from focusjax.corpus.words import fold


class Choices:
    def __init__(self, path: Path, lead: str | None) -> None:
        if path.suffix.lower() != ".jsonl":
            raise InputError(f"choices are written as JSON Lines; name a .jsonl file, not {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()  # fails now, not at the first choice
        self._path, self._lead = path, lead

    def add(self, history: tuple[Turn, ...], text: str, focus: str | None) -> None:
        with self._path.open("ab+") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            unended = file.read(1) not in (b"", b"\n")  # as an editor may leave it
            file.write(b"\n" * unended + json_line(self._record(history, text, focus)))

    def _record(self, history: tuple[Turn, ...], text: str, focus: str | None) -> Record:
        name = f"chosen-{uuid4().hex}"  # its line's number could be another record's id
        if self._lead is None:
            return Record(name, post=history[-1].text, responses=(text,))
        # The lead's earlier turns have records of their own, and must not be learned twice.
        earlier = (replace(t, history_only=fold(t.speaker) == fold(self._lead)) for t in history)
        return Record(name, turns=(*earlier, Turn(self._lead, text, focus)))
