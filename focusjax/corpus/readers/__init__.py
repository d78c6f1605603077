"""Files to records. Each format gives items, which are fields by name, and those give records."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from focusjax.core.config import Columns, Reading
from focusjax.core.errors import InputError
from focusjax.corpus.readers import arrow, shapes, tables, transcripts
from focusjax.corpus.readers.cells import Wanted
from focusjax.corpus.readers.fields import Placed
from focusjax.corpus.readers.formats import Format, format_of, read_tables
from focusjax.corpus.readers.json_values import read_objects
from focusjax.corpus.readers.leaving_out import kept
from focusjax.corpus.readers.pairs import read_parallel


def read_records(path: Path, config: Reading) -> Placed:
    return read_files(path.parent, [path], config)


def read_files(
    folder: Path, paths: Sequence[Path], config: Reading, responses: bool = True
) -> Placed:
    """As one. A transcript is named by its path within `folder`.

    Without `responses`, pairs need none, and each stays a record of its own.
    """
    name = str(paths[0] if len(paths) == 1 else folder)
    return with_ids(name, _records(name, folder, paths, config, responses))


def with_ids(name: str, records: Placed) -> Placed:
    """One without an id takes its number, from 1."""
    count = 0
    for count, (place, record) in enumerate(records, start=1):
        if record.id is None:
            record.id = str(count)
        yield place, record
    if not count:
        raise InputError(f"{name} is empty; it needs at least one conversation or post")


def _records(
    name: str, folder: Path, paths: Sequence[Path], config: Reading, responses: bool
) -> Placed:
    encoding, columns = config.encoding, config.columns
    wanted = Wanted(columns.model_dump(exclude_none=True), tables.layouts(responses))
    formats = [format_of(path, encoding, wanted) for path in paths]
    for path, own in zip(paths, formats, strict=True):
        if own != formats[0]:
            raise InputError(f"{path} is {own}, but {paths[0]} is {formats[0]}; keep them apart")

    match formats[0]:
        case Format.DELIMITED | Format.WORKBOOK:
            for path in paths:
                for table in read_tables(path, encoding, wanted):
                    rows = kept(table.name, table.items(), config.leave_out)
                    yield from tables.records(table.name, rows, columns, responses)
            return
        case Format.PARALLEL:
            pairs = chain.from_iterable(read_parallel(path, encoding, responses) for path in paths)
            yield from tables.records(
                name, kept(name, pairs, config.leave_out), Columns(), responses
            )
            return
        case Format.TRANSCRIPT:
            items, columns = transcripts.read_all(folder, paths, encoding), Columns()
        case Format.ARROW:
            items = chain.from_iterable(map(arrow.read_rows, paths))
        case Format.JSON:
            items = chain.from_iterable(read_objects(path, encoding) for path in paths)
    yield from shapes.records(name, kept(name, items, config.leave_out), columns, responses)
