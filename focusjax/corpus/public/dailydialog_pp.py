"""DailyDialog++: a context's turns, joined, are a post with five responses."""

import json
import re
from dataclasses import replace
from pathlib import Path

from focusjax.corpus.public.sources import Source
from focusjax.corpus.records import RECORD, Record

SOURCE = Source(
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


def convert(files: list[Path]) -> dict[str, list[Record]]:
    """A post that an earlier split has is dropped, so that none of test's is trained on."""
    splits: dict[str, list[Record]] = {}
    for split, file in zip(("test", "valid", "train"), files, strict=True):
        earlier = {record.post for records in splits.values() for record in records}
        entries = map(json.loads, filter(bytes.strip, file.read_bytes().splitlines()))
        records = (
            Record(post=" ".join(e["context"]), responses=e["positive_responses"]) for e in entries
        )
        kept = (
            record
            for record in records
            if record.post not in earlier
            and not _EMAIL_ADDRESS.search(RECORD.dump_json(record).decode())
        )
        splits[split] = [replace(r, id=f"{split}-{n}") for n, r in enumerate(kept)]
    return splits
