"""Parquet files, and the Arrow files that Hugging Face's `save_to_disk` writes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items, plain
from focusjax.corpus.readers.lines import first_bytes, refuse_if_swollen

_ROWS = 64  # at a time: each may be a whole conversation
_BYTES_A_VALUE = 4


def read_rows(path: Path) -> Items:
    import pyarrow

    number = 0
    try:
        refuse_if_swollen(path, _unpacked_sizes(path))
        for batch in _batches(path):
            notes = json.loads((batch.schema.metadata or {}).get(b"huggingface", "{}"))
            features = notes.get("info", {}).get("features")
            for row in batch.to_pylist():
                number += 1
                yield f"{path}, row {number}", plain(_named(row, features))
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is damaged or cut short: {cause}; copy it again") from None


def _is_parquet(path: Path) -> bool:
    return first_bytes(path).startswith(b"PAR1")


def _batches(path: Path) -> Iterator[Any]:
    """Through our own file, so that pyarrow never takes the path for an address."""
    from pyarrow import ipc, parquet

    with path.open("rb") as file:
        if _is_parquet(path):
            reader = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            yield from reader.iter_batches(_ROWS, use_threads=False)
        elif first_bytes(path).startswith(b"ARROW1"):
            whole = ipc.open_file(file)
            yield from map(whole.get_batch, range(whole.num_record_batches))
        else:
            yield from ipc.open_stream(file)


def _unpacked_sizes(path: Path) -> Iterator[int]:
    """What the file admits to, and then what its repeated values come to."""
    from pyarrow import parquet

    if _is_parquet(path):
        with path.open("rb") as file:
            facts = parquet.read_metadata(file)
        for group in map(facts.row_group, range(facts.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                yield max(column.total_uncompressed_size, _BYTES_A_VALUE * column.num_values)
    yield from (batch.nbytes for batch in _batches(path))


def _named(value: Any, feature: Any) -> Any:
    """A dataset stores a class as its number, and the classes' names once."""
    if isinstance(feature, list):
        return _named(value, feature[0])
    if not isinstance(feature, dict):
        return value
    if "_type" in feature and "feature" in feature:
        return _named(value, feature["feature"])
    if isinstance(value, list):
        return [_named(own, feature) for own in value]
    if isinstance(value, dict):
        return {key: _named(own, feature.get(key)) for key, own in value.items()}
    if feature.get("_type") == "ClassLabel" and isinstance(value, int):
        return feature["names"][value] if 0 <= value < len(feature["names"]) else None
    return value
