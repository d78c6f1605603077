"""MultiWOZ 2.1's validation and test dialogues, split anew, with dialogue acts as focuses."""

import json
import zipfile
from pathlib import Path
from typing import Any

from focusjax.corpus.public.sources import Source, split_by_id
from focusjax.corpus.records import Record, Turn

SOURCE = Source(
    "MultiWOZ 2.1 is by Budzianowski et al. and Eric et al., under CC BY 4.0.",
    "https://raw.githubusercontent.com/thu-coai/ConvLab-2/"
    "b014b81fcb1ff74f54681917eee39c14c87af3e5/data/multiwoz/",
    (
        ("val.json.zip", "25ddfd4d0b01304012b54e2d98caa038c91d95295c4b519cc721b9b616f506dc"),
        ("test.json.zip", "438deb6ff5402cef5ff29cc0d5a10db818c1e9142727c1d631e71b563c66a5b4"),
    ),
)

# A turn takes the first focus one of whose acts it has, with or without the act's domain.
_FOCUSES = {
    "no_match": {"NoOffer", "NoBook"},
    "booked": {"Book", "OfferBooked"},
    "offer_booking": {"OfferBook", "Booking-Inform"},
    "request": {"Request", "Select"},
    "recommend": {"Recommend"},
    "inform": {"Inform"},
    "closing": {"bye", "reqmore", "welcome", "greet"},
}


def _turn(number: int, entry: dict[str, Any]) -> Turn:
    if number % 2 == 0:
        return Turn(speaker="customer", text=entry["text"])
    acts = {name for act in entry.get("dialog_act", ()) for name in (act, act.partition("-")[2])}
    focus = next((focus for focus, own in _FOCUSES.items() if own & acts), None)
    return Turn(speaker="agent", text=entry["text"], focus=focus)


def convert(files: list[Path]) -> dict[str, list[Record]]:
    return split_by_id(
        Record(id=name, turns=tuple(_turn(*entry) for entry in enumerate(dialogue["log"])))
        for file in files
        for name, dialogue in json.loads(zipfile.Path(file, file.stem).read_bytes()).items()
    )
