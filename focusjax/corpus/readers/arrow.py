"""Parquet files, and the Arrow files that Hugging Face's `save_to_disk` writes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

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
            features = notes.get("info", {}).get("features") or {}
            features = _features_of(pyarrow.struct(batch.schema)) | features
            for row in _in_microseconds(batch).to_pylist():
                number += 1
                yield f"{path}, row {number}", plain(_decoded(row, features))
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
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


def _in_microseconds(batch: Any) -> Any:
    """Python's times are no finer, and pyarrow gives finer ones only through pandas."""
    import pyarrow

    schema = pyarrow.schema([field.with_type(_coarser(field.type)) for field in batch.schema])
    return batch if schema.equals(batch.schema) else batch.cast(schema, safe=False)


def _coarser(kind: Any) -> Any:
    import pyarrow

    if "[ns" not in str(kind):
        return kind
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([field.with_type(_coarser(field.type)) for field in kind])
    if pyarrow.types.is_map(kind):
        return pyarrow.map_(_coarser(kind.key_type), _coarser(kind.item_type))
    if pyarrow.types.is_dictionary(kind):
        return _coarser(kind.value_type)
    if hasattr(kind, "value_type"):
        return pyarrow.large_list(_coarser(kind.value_type))
    if pyarrow.types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    return pyarrow.time64("us") if pyarrow.types.is_time(kind) else pyarrow.duration("us")


def _features_of(kind: Any) -> Any:
    """Where a type holds JSON, in the form in which a dataset's own notes would say it."""
    import pyarrow

    if getattr(kind, "extension_name", None) == "arrow.json":
        return {"_type": "Json"}
    if pyarrow.types.is_struct(kind):
        return {field.name: _features_of(field.type) for field in kind}
    return _features_of(kind.value_type) if hasattr(kind, "value_type") else None


def _decoded(value: Any, feature: Any) -> Any:
    """A dataset stores a class as its number, and values that differ in shape as JSON."""
    if isinstance(feature, list):
        return _decoded(value, feature[0])
    if not isinstance(feature, dict):
        return value
    if "_type" in feature and "feature" in feature:
        return _decoded(value, feature["feature"])
    if isinstance(value, list):
        return [_decoded(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: _decoded(item, feature.get(key)) for key, item in value.items()}
    if feature.get("_type") == "Json" and isinstance(value, str):
        return from_json(value)
    if feature.get("_type") == "ClassLabel" and isinstance(value, int):
        return feature["names"][value] if 0 <= value < len(feature["names"]) else None
    return value
