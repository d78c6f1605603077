"""This module tells a file's format: by its first bytes, else its suffix, else its first lines."""

import re
import zipfile
from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from pathlib import Path

from focusjax.core.errors import InputError
from focusjax.corpus.readers import delimited, workbooks
from focusjax.corpus.readers.cells import HeaderSpec, Table
from focusjax.corpus.readers.lines import first_bytes, is_gzipped, read_pieces, suffix_of


class Format(StrEnum):
    JSON = "JSON"
    DELIMITED = "a table"
    WORKBOOK = "an Excel workbook"
    ARROW = "Parquet or Arrow"
    PARALLEL = "a parallel file"
    TRANSCRIPT = "a transcript"


SUPPORTED_FORMATS = (
    "focusjax reads JSON, JSON Lines, CSV, TSV, Excel, Parquet, .src beside .tgt, and transcripts "
    "as WebVTT, SubRip or plain text"
)

_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv"], Format.DELIMITED),
    **dict.fromkeys([".src", ".tgt"], Format.PARALLEL),
    **dict.fromkeys([".vtt", ".srt"], Format.TRANSCRIPT),
}
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_ARROW = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_UNSUPPORTED = {
    rb"%PDF-": "a PDF",
    rb"\{\\rtf": "rich text",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "HTML or XML",
    rb"SQLite format": "an SQLite database",
    rb"\x1f\x8b": "gzipped, but not named .gz",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar": "an archive",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x89PNG|\xff\xd8\xff|GIF8\da": "a picture",
    rb"RIFF(?s:.{4})WAVE|ID3[\x02-\x04]|\0(?s:.{3})ftyp": "a recording",
    rb"version \S+git-lfs": "only a Git LFS pointer, whose file `git lfs pull` fetches",
}
_IN_A_ZIP = {
    "word/document.xml": "a Word document",
    "xl/workbook.bin": "a binary workbook (.xlsb)",
    "content.xml": "an OpenDocument file",
    "Index/Document.iwa": "a Numbers or Pages file",
}
_JSON = re.compile(r'\s*(\{|\[\s*([\[\]{"]|$))')
_SAMPLED_LINES = 50


def format_of(path: Path, encoding: str, spec: HeaderSpec) -> Format:
    if not path.is_file():  # A pipe can be read only once.
        return _BY_SUFFIX.get(suffix_of(path), Format.JSON)
    if known := _by_first_bytes(path, encoding) or _BY_SUFFIX.get(suffix_of(path)):
        return known
    lines = list(islice(filter(str.strip, read_pieces(path, encoding)), _SAMPLED_LINES))
    if not lines:
        return Format.TRANSCRIPT if suffix_of(path) == ".txt" else Format.JSON
    if _JSON.match(lines[0]):
        return Format.JSON
    if delimited.is_table(lines, spec):
        return Format.DELIMITED
    return Format.JSON if suffix_of(path) in (".json", ".jsonl") else Format.TRANSCRIPT


def read_tables(path: Path, encoding: str, spec: HeaderSpec) -> Iterator[Table]:
    if path.is_file() and _by_first_bytes(path, encoding) == Format.WORKBOOK:
        return workbooks.read_sheets(path, spec)
    return iter([delimited.read_table(path, encoding, spec)])


def _by_first_bytes(path: Path, encoding: str) -> Format | None:
    """Returns a binary format, or None for text. One that is not supported is refused by name."""
    start = first_bytes(path)
    what = next((name for magic, name in _UNSUPPORTED.items() if re.match(magic, start)), None)
    if start.startswith((_ZIP, _OLD_OFFICE, *_ARROW)) and is_gzipped(path):
        what = "no text once it is unpacked, so unpack it first"
    elif start.startswith(_ARROW):
        return Format.ARROW
    elif start.startswith(_ZIP):
        what = _in_a_zip(path)
    elif start.startswith(_OLD_OFFICE):
        is_xls = suffix_of(path) == ".xls"
        what = (
            Format.WORKBOOK if is_xls else "an old Office document, or a workbook with a password"
        )
    elif not what and start.count(0) > 3 and b"\0" not in "a".encode(encoding):
        what = 'binary, or text that needs data.encoding=utf-16, as Excel\'s "Unicode Text" does'
    if what == Format.WORKBOOK:
        return Format.WORKBOOK
    if what:
        raise InputError(f"{path} is {what}; {SUPPORTED_FORMATS}")
    return None


def _in_a_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        return "a workbook or a zip archive that is cut short"
    kinds = {"xl/workbook.xml": Format.WORKBOOK, **_IN_A_ZIP}
    return next((kind for name, kind in kinds.items() if name in names), "a zip archive")
