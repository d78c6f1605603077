"""Files to records. Each format gives items, which are fields by name, and those give records."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from focusjax.core.config import Columns, Reading
from focusjax.core.errors import InputError
from focusjax.corpus.readers import arrow, shapes, tables, transcripts, whole_files
from focusjax.corpus.readers.cells import Wanted
from focusjax.corpus.readers.fields import Placed
from focusjax.corpus.readers.formats import Format, format_of, read_tables
from focusjax.corpus.readers.json_values import read_objects
from focusjax.corpus.readers.leaving_out import kept
from focusjax.corpus.readers.pairs import read_parallel


def read_records(path: Path, config: Reading) -> Placed:
    return read_files(path.parent, [path], config)


def read_files(
    folder: Path,
    paths: Sequence[Path],
    config: Reading,
    are_conversations: bool = False,
    *,
    responses: bool = True,
) -> Placed:
    """Reads the files as one. A file that is a conversation is named by its path in `folder`.

    Without `responses`, pairs need none, and each stays a record of its own. If the files
    `are_conversations`, and not a dataset's shards, a record without an id takes its file's name.
    """
    name = str(paths[0] if len(paths) == 1 else folder)
    layouts = (*tables.layouts(responses), whole_files.LAYOUT)
    wanted = Wanted(config.columns.model_dump(exclude_none=True), layouts)
    by_format = defaultdict[Format, dict[Path, str]](dict)
    for path in paths:
        by_format[format_of(path, config.encoding, wanted)][path] = whole_files.id_of(folder, path)
    records = (
        _table_records(ids, config, wanted, responses)
        if kind in (Format.DELIMITED, Format.WORKBOOK)
        else _records(name, kind, ids, config, responses, are_conversations)
        for kind, ids in by_format.items()
    )
    return with_ids(name, chain.from_iterable(records))


def with_ids(name: str, records: Placed) -> Placed:
    """One without an id takes its number, from 1."""
    count = 0
    for count, (place, record) in enumerate(records, start=1):
        if record.id is None:
            record.id = str(count)
        yield place, record
    if not count:
        raise InputError(f"{name} is empty; it needs at least one conversation or post")


def _table_records(
    ids: Mapping[Path, str], config: Reading, wanted: Wanted, responses: bool
) -> Placed:
    for path, conversation in ids.items():
        for number, table in enumerate(read_tables(path, config.encoding, wanted), start=1):
            sheet = f"{conversation}/{number}" if number > 1 else conversation
            rows = whole_files.rows_of(sheet, table.items(), config.columns)
            rows = kept(table.name, rows, config.leave_out)
            yield from tables.records(table.name, rows, config.columns, responses)


def _records(
    name: str,
    kind: Format,
    ids: Mapping[Path, str],
    config: Reading,
    responses: bool,
    are_conversations: bool,
) -> Placed:
    encoding = config.encoding
    if kind == Format.PARALLEL:
        pairs = chain.from_iterable(read_parallel(path, encoding, responses) for path in ids)
        return tables.records(name, kept(name, pairs, config.leave_out), Columns(), responses)
    if kind == Format.TRANSCRIPT:
        items = transcripts.read_all(name, ids, encoding)
        return shapes.records(name, kept(name, items, config.leave_out), Columns(), responses)
    items = chain.from_iterable(
        whole_files.items_of(
            conversation,
            arrow.read_rows(path) if kind == Format.ARROW else read_objects(path, encoding),
            config.columns,
            are_conversations,
        )
        for path, conversation in ids.items()
    )
    return shapes.records(name, kept(name, items, config.leave_out), config.columns, responses)
