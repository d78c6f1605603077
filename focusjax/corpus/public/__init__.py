"""`focusjax data prepare`: public corpora, from their original files to JSON Lines."""

import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.files import write_new
from focusjax.corpus.public import dailydialog_pp, meddg, multiwoz
from focusjax.corpus.public.sources import Source, fetch, find
from focusjax.corpus.records import Record, json_line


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

    files_of = {out / f"{split}.jsonl.gz": records for split, records in splits.items()}
    write_new({path: b"".join(map(json_line, records)) for path, records in files_of.items()})
    for path, records in files_of.items():
        console.print(f"wrote {counted(len(records), 'record')} to {path}")
    console.print(source.credit)
