"""MedDG's labelled file: a pickled list of dialogues, whose turns list their entities by type."""

import pickle
from pathlib import Path
from typing import Any, NoReturn

from focusjax.corpus.public.sources import Source, split_by_id
from focusjax.corpus.records import Record, Turn

SOURCE = Source("MedDG is by Liu et al. It has no stated licence.")

_FOCUSES = ("Medicine", "Test", "Disease", "Attribute", "Symptom")  # a turn takes its first


class _PlainData(pickle.Unpickler):
    """Any code in a pickle is reached through `find_class`."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is read")


def _turn(entry: dict[str, Any]) -> Turn:
    speaker = entry["id"].lower()
    focus = next((name for name in _FOCUSES if entry.get(name)), "Other")
    return Turn(
        speaker=speaker, text=entry["Sentence"], focus=focus if speaker == "doctor" else None
    )


def convert(files: list[Path]) -> dict[str, list[Record]]:
    with files[0].open("rb") as file:
        dialogues = _PlainData(file).load()
    return split_by_id(
        Record(id=f"meddg-{number}", turns=tuple(map(_turn, dialogue)))
        for number, dialogue in enumerate(dialogues)
    )
