"""This package reads files as records.

A file's format gives items, which are fields by name. Flat items become records in `tables`,
and nested ones in `nested`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, starmap
from pathlib import Path

from focusjax.core.config import Columns, Reading
from focusjax.core.errors import InputError
from focusjax.corpus.readers import nested, tables, transcripts, whole_files
from focusjax.corpus.readers.cells import HeaderSpec
from focusjax.corpus.readers.fields import Items, PlacedRecords
from focusjax.corpus.readers.formats import Format, format_of, read_tables
from focusjax.corpus.readers.json_values import read_objects
from focusjax.corpus.readers.leaving_out import apply_leave_out
from focusjax.corpus.readers.pairs import read_parallel


def read_records(path: Path, config: Reading) -> PlacedRecords:
    return read_files(path, [path], config)


def read_files(
    root: Path,
    paths: Sequence[Path],
    config: Reading,
    are_conversations: bool = False,
    *,
    responses: bool = True,
) -> PlacedRecords:
    """Reads the files as one. `root` is their folder, or the only file.

    Without `responses`, pairs need none, and each stays a record of its own. If the files
    `are_conversations`, and not a dataset's shards, a record without an id takes its file's name.
    """
    name = str(paths[0] if len(paths) == 1 else root)
    folder = root if root.is_dir() else root.parent
    layouts = (*tables.layouts(responses), whole_files.LAYOUT)
    spec = HeaderSpec(config.columns.model_dump(exclude_none=True), layouts)
    by_format = defaultdict[Format, dict[Path, str]](dict)
    for path in paths:
        by_format[format_of(path, config.encoding, spec)][path] = whole_files.id_of(folder, path)

    def items_of(file_format: Format, ids: Mapping[Path, str]) -> Items:
        for path, conversation in ids.items():
            if file_format == Format.PARALLEL:
                yield from read_parallel(path, config.encoding, responses)
                continue
            if file_format == Format.ARROW:
                from focusjax.corpus.readers import arrow  # Importing pyarrow takes a while.

                items = arrow.read_rows(path)
            else:
                items = read_objects(path, config.encoding)
            yield from whole_files.items_of(conversation, items, config.columns, are_conversations)

    def records_of(file_format: Format, ids: Mapping[Path, str]) -> PlacedRecords:
        if file_format in (Format.DELIMITED, Format.WORKBOOK):
            return _table_records(ids, config, spec, responses)
        if file_format == Format.TRANSCRIPT:
            items = transcripts.read_all(name, ids, config.encoding)
        else:
            items = items_of(file_format, ids)
        # The items of transcripts and parallel files have our names, whatever the user's are.
        columns = config.columns if file_format in (Format.JSON, Format.ARROW) else Columns()
        items = apply_leave_out(name, items, config.leave_out)
        return nested.records(name, items, columns, responses)

    return with_ids(name, chain.from_iterable(starmap(records_of, by_format.items())))


def with_ids(name: str, records: PlacedRecords) -> PlacedRecords:
    """Gives each record without an id its number, from 1."""
    count = 0
    for count, (place, record) in enumerate(records, start=1):
        if record.id is None:
            record.id = str(count)
        yield place, record
    if not count:
        raise InputError(f"{name} is empty; it needs at least one conversation or post")


def _table_records(
    ids: Mapping[Path, str], config: Reading, spec: HeaderSpec, responses: bool
) -> PlacedRecords:
    for path, conversation in ids.items():
        for number, table in enumerate(read_tables(path, config.encoding, spec), start=1):
            sheet = f"{conversation}/{number}" if number > 1 else conversation
            rows = whole_files.rows_of(sheet, table.items(), config.columns)
            rows = apply_leave_out(table.name, rows, config.leave_out)
            yield from tables.records(table.name, rows, config.columns, responses)
