"""This module lists the public corpora: where their files are, and how they become records."""

import hashlib
import json
import pickle
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from focusjax.corpus import sgd
from focusjax.corpus.folders import SPLITS
from focusjax.corpus.records import RECORD, Record, Turn


class Download(NamedTuple):
    credit: str
    address: str = ""  # Without one, the user brings a single file.
    checksums: tuple[tuple[str, str], ...] = ()  # These are each file's name and SHA-256.


def split_by_id(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Splits the records about 80/10/10, in the same way on every machine."""
    splits: dict[str, list[Record]] = {name: [] for name in SPLITS}
    for record in records:
        tenth = int(hashlib.sha256(str(record.id).encode()).hexdigest(), 16) % 10
        splits[{0: "test", 1: "valid"}.get(tenth, "train")].append(record)
    return splits


MULTIWOZ = Download(
    "MultiWOZ 2.1 is by Budzianowski et al. and Eric et al., under CC BY 4.0.",
    "https://raw.githubusercontent.com/thu-coai/ConvLab-2/"
    "b014b81fcb1ff74f54681917eee39c14c87af3e5/data/multiwoz/",
    (
        ("val.json.zip", "25ddfd4d0b01304012b54e2d98caa038c91d95295c4b519cc721b9b616f506dc"),
        ("test.json.zip", "438deb6ff5402cef5ff29cc0d5a10db818c1e9142727c1d631e71b563c66a5b4"),
    ),
)

# A turn takes the first focus one of whose acts it has, with or without the act's domain.
_MULTIWOZ_FOCUSES = {
    "no_match": {"NoOffer", "NoBook"},
    "booked": {"Book", "OfferBooked"},
    "offer_booking": {"OfferBook", "Booking-Inform"},
    "request": {"Request", "Select"},
    "recommend": {"Recommend"},
    "inform": {"Inform"},
    "closing": {"bye", "reqmore", "welcome", "greet"},
}


def _multiwoz_turn(number: int, entry: dict[str, Any]) -> Turn:
    if number % 2 == 0:
        return Turn(speaker="customer", text=entry["text"])
    acts = {name for act in entry.get("dialog_act", ()) for name in (act, act.partition("-")[2])}
    focus = next((focus for focus, wanted in _MULTIWOZ_FOCUSES.items() if wanted & acts), None)
    return Turn(speaker="agent", text=entry["text"], focus=focus)


def convert_multiwoz(files: list[Path]) -> dict[str, list[Record]]:
    """Splits its validation and test dialogues anew, with dialogue acts as focuses."""
    return split_by_id(
        Record(id=name, turns=tuple(_multiwoz_turn(*entry) for entry in enumerate(dialogue["log"])))
        for file in files
        for name, dialogue in json.loads(zipfile.Path(file, file.stem).read_bytes()).items()
    )


DAILYDIALOG_PP = Download(
    "DailyDialog++ is by Sai et al., with contexts from DailyDialog, under CC BY-NC-SA 4.0.",
    "https://raw.githubusercontent.com/iitmnlp/DailyDialog-plusplus/"
    "4b02f9ff671e7e27d8e6b8a1925158bd5729abda/dataset/",
    (
        ("test.json", "e8202c3d4b11008a13061b15c4d8ce1f6d05baa9104a9c1f5caa5450134522fa"),
        ("dev.json", "afbdee92c9ab372f599c605609676fceba517f83286d58555f0404f4364b5bfa"),
        ("data_positives.json", "36ae33206b536161816dbbb611843c0dc5172612bc94f604a8484f812ebdc0a9"),
    ),
)

_EMAIL_ADDRESS = re.compile(r"\w@\w")


def _json_lines(file: Path) -> list[Any]:
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def convert_dailydialog_pp(files: list[Path]) -> dict[str, list[Record]]:
    """Joins each context's turns into a post, which has five responses.

    A post that an earlier split has is dropped, so that none of test's is trained on.
    """
    splits: dict[str, list[Record]] = {}
    for split, file in zip(("test", "valid", "train"), files, strict=True):
        earlier = {record.post for records in splits.values() for record in records}
        records = (
            Record(post=" ".join(entry["context"]), responses=entry["positive_responses"])
            for entry in _json_lines(file)
        )
        kept = (
            record
            for record in records
            if record.post not in earlier
            and not _EMAIL_ADDRESS.search(RECORD.dump_json(record).decode())
        )
        splits[split] = [replace(r, id=f"{split}-{n}") for n, r in enumerate(kept)]
    return splits


ESCONV = Download(
    "ESConv is by Liu et al., for academic use, under CC BY-NC 4.0.",
    "https://raw.githubusercontent.com/eatinghungry/FADO/"
    "1fe4b3907356a375813b9dd4a771bee3c0e319f3/_reformat/",
    (
        ("train.txt", "3479656501c3469a4ba1a70eda7f04621b02e39b01482515f5f254e0f14434d4"),
        ("valid.txt", "64a641ee1235bf70d809e0eb8789fb2302ffda57a1ee03048e33c9b588e50833"),
        ("test.txt", "0fcbe0d35e1a5c713572d01d1aaff65742475d8131de68357bb49e1449936a73"),
    ),
)

_ESCONV_SPEAKERS = {"usr": "seeker", "sys": "supporter"}


def _esconv_turn(entry: dict[str, Any]) -> Turn:
    return Turn(_ESCONV_SPEAKERS[entry["speaker"]], entry["text"], entry.get("strategy"))


def convert_esconv(files: list[Path]) -> dict[str, list[Record]]:
    """Keeps its usual split, with the supporters' own strategies as focuses."""
    return {
        file.stem: [
            Record(id=f"{file.stem}-{number}", turns=tuple(map(_esconv_turn, entry["dialog"])))
            for number, entry in enumerate(_json_lines(file))
        ]
        for file in files
    }


MEDDG = Download("MedDG is by Liu et al. It has no stated licence.")

# A turn takes the first of these that it has.
_MEDDG_FOCUSES = ("Medicine", "Test", "Disease", "Attribute", "Symptom")


class _PlainData(pickle.Unpickler):
    """It cannot run code, since a pickle reaches any code through `find_class`."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is read")


def _meddg_turn(entry: dict[str, Any]) -> Turn:
    speaker = entry["id"].lower()
    focus = next((name for name in _MEDDG_FOCUSES if entry.get(name)), "Other")
    return Turn(speaker, entry["Sentence"], focus if speaker == "doctor" else None)


def convert_meddg(files: list[Path]) -> dict[str, list[Record]]:
    """Reads its labelled file: a pickled list of dialogues, whose turns list their entities."""
    with files[0].open("rb") as file:
        dialogues = _PlainData(file).load()
    return split_by_id(
        Record(id=f"meddg-{number}", turns=tuple(map(_meddg_turn, dialogue)))
        for number, dialogue in enumerate(dialogues)
    )


SGD = Download(
    "The Schema-Guided Dialogue data set is by Rastogi et al., under CC BY-SA 4.0.",
    "https://raw.githubusercontent.com/google-research-datasets/dstc8-schema-guided-dialogue/"
    "e852981ae34990f4358979625854259302feaa78/train/",
    tuple((f"dialogues_{number:03}.json", digest) for number, digest in sgd.CHECKSUMS.items()),
)


def convert_sgd(files: list[Path]) -> dict[str, list[Record]]:
    """Splits some of its training dialogues anew, with dialogue acts as focuses."""
    return split_by_id(record for file in files for record in sgd.records(file))


class PublicCorpus(NamedTuple):
    source: Download
    convert: Callable[[list[Path]], Mapping[str, list[Record]]]


CORPORA = {
    "multiwoz": PublicCorpus(MULTIWOZ, convert_multiwoz),
    "dailydialog_pp": PublicCorpus(DAILYDIALOG_PP, convert_dailydialog_pp),
    "esconv": PublicCorpus(ESCONV, convert_esconv),
    "sgd": PublicCorpus(SGD, convert_sgd),
    "meddg": PublicCorpus(MEDDG, convert_meddg),
}
