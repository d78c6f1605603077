"""What a file is: by its first bytes, else by its suffix, else by its first lines."""

import re
import zipfile
from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from pathlib import Path

from focusjax.core.errors import InputError
from focusjax.corpus.readers import delimited, workbooks
from focusjax.corpus.readers.cells import HeadedRows, Wanted
from focusjax.corpus.readers.lines import first_bytes, is_gzipped, kind_of, read_pieces


class Format(StrEnum):
    JSON = "JSON"
    DELIMITED = "a table"
    WORKBOOK = "an Excel workbook"
    ARROW = "Parquet or Arrow"
    PARALLEL = "a parallel file"
    TRANSCRIPT = "a transcript"


READ = (
    "focusjax reads JSON, JSON Lines, CSV, TSV, Excel, Parquet, .src beside .tgt, and transcripts "
    "as WebVTT, SubRip or plain text"
)

_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv"], Format.DELIMITED),
    **dict.fromkeys([".src", ".tgt"], Format.PARALLEL),
    **dict.fromkeys([".vtt", ".srt"], Format.TRANSCRIPT),
}
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ARROW = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_UNREAD = {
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
_LINES_SEEN = 50


def format_of(path: Path, encoding: str, wanted: Wanted) -> Format:
    if not path.is_file():  # a pipe can be read only once
        return _BY_SUFFIX.get(kind_of(path), Format.JSON)
    if known := _by_first_bytes(path, encoding) or _BY_SUFFIX.get(kind_of(path)):
        return known
    lines = list(islice(filter(str.strip, read_pieces(path, encoding)), _LINES_SEEN))
    if not lines:
        return Format.TRANSCRIPT if kind_of(path) == ".txt" else Format.JSON
    if _JSON.match(lines[0]):
        return Format.JSON
    if delimited.is_table(lines, wanted):
        return Format.DELIMITED
    return Format.JSON if kind_of(path) in (".json", ".jsonl") else Format.TRANSCRIPT


def read_tables(path: Path, encoding: str, wanted: Wanted) -> Iterator[HeadedRows]:
    if path.is_file() and _by_first_bytes(path, encoding) == Format.WORKBOOK:
        return workbooks.read_sheets(path, wanted)
    return iter([delimited.read_table(path, encoding, wanted)])


def _by_first_bytes(path: Path, encoding: str) -> Format | None:
    """None for text."""
    start = first_bytes(path)
    what = next((name for mark, name in _UNREAD.items() if re.match(mark, start)), None)
    if start.startswith((_ZIP, _OLD_OFFICE, *_ARROW)) and is_gzipped(path):
        what = "no text once it is unpacked, so unpack it first"
    elif start.startswith(_ARROW):
        return Format.ARROW
    elif start.startswith(_ZIP):
        what = _in_a_zip(path)
    elif start.startswith(_OLD_OFFICE) and kind_of(path) != ".xls":
        what = "an old Office document, or a workbook with a password"
    elif start.startswith(_OLD_OFFICE):
        return Format.WORKBOOK
    elif not what and start.count(0) > 3 and b"\0" not in "a".encode(encoding):
        what = 'binary, or text that needs data.encoding=utf-16, as Excel\'s "Unicode Text" does'
    if what == Format.WORKBOOK:
        return Format.WORKBOOK
    if what:
        raise InputError(f"{path} is {what}; {READ}")
    return None


def _in_a_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        return "a workbook or a zip archive that is cut short"
    kinds = {"xl/workbook.xml": Format.WORKBOOK, **_IN_A_ZIP}
    return next((kind for name, kind in kinds.items() if name in names), "a zip archive")
