"""`focusjax data prepare`: public corpora, from their original files to JSON Lines."""

import gzip
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from focusjax.console import console, counted
from focusjax.data.public import dailydialog_pp, meddg, multiwoz
from focusjax.data.public.sources import Source, fetch, find
from focusjax.data.records import Record, json_line
from focusjax.errors import InputError
from focusjax.files import write_whole


class PublicCorpus(NamedTuple):
    source: Source
    convert: Callable[[list[Path]], Mapping[str, list[Record]]]


CORPORA = {
    "multiwoz": PublicCorpus(multiwoz.SOURCE, multiwoz.convert),
    "dailydialog_pp": PublicCorpus(dailydialog_pp.SOURCE, dailydialog_pp.convert),
    "meddg": PublicCorpus(meddg.SOURCE, meddg.convert),
}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, EOFError, RecursionError)


def prepare(name: str, out: Path, original: Path | None = None) -> None:
    if name not in CORPORA:
        raise InputError(f"unknown corpus {name}; choose one of {', '.join(CORPORA)}")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out must be a folder")
    source, convert = CORPORA[name]
    files = find(source, original) if original else fetch(name, source)
    try:
        splits = convert(files)
    except (*_MALFORMED, pickle.UnpicklingError, zipfile.BadZipFile) as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"{original} does not hold {name} as it was released: {problem}") from None

    contents = {out / f"{split}.jsonl.gz": _lines(records) for split, records in splits.items()}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists with other content; choose another --out")
    for (path, content), records in zip(contents.items(), splits.values(), strict=True):
        write_whole(path, content)
        console.print(f"wrote {counted(len(records), 'record')} to {path}")
    console.print(source.credit)


def _lines(records: list[Record]) -> bytes:
    return gzip.compress(b"".join(map(json_line, records)), mtime=0)
