"""This module reads Parquet files, and the Arrow files of Hugging Face's `save_to_disk`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import ipc, parquet
from pydantic_core import from_json

from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import Items, to_json_value
from focusjax.corpus.readers.lines import check_unpacked_size, first_bytes

_BATCH_SIZE = 64  # Each row may be a whole conversation.
_BYTES_PER_VALUE = 4


def read_rows(path: Path) -> Items:
    number = 0
    try:
        check_unpacked_size(path, _unpacked_sizes(path))
        for batch in _batches(path):
            metadata = json.loads((batch.schema.metadata or {}).get(b"huggingface", "{}"))
            features = metadata.get("info", {}).get("features") or {}
            features = _features_of(pyarrow.struct(batch.schema)) | features
            for row in _in_microseconds(batch).to_pylist():
                number += 1
                yield f"{path}, row {number}", to_json_value(_decoded(row, features))
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is damaged or cut short: {cause}; copy it again") from None


def _is_parquet(path: Path) -> bool:
    return first_bytes(path).startswith(b"PAR1")


def _batches(path: Path) -> Iterator[Any]:
    """Opens the file itself, so that pyarrow never takes the path for a URL."""
    with path.open("rb") as file:
        if _is_parquet(path):
            parquet_file = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            yield from parquet_file.iter_batches(_BATCH_SIZE, use_threads=False)
        elif first_bytes(path).startswith(b"ARROW1"):
            reader = ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from ipc.open_stream(file)


def _unpacked_sizes(path: Path) -> Iterator[int]:
    """Yields the sizes that the file declares, and then those of its decoded batches."""
    if _is_parquet(path):
        with path.open("rb") as file:
            metadata = parquet.read_metadata(file)
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                yield max(column.total_uncompressed_size, _BYTES_PER_VALUE * column.num_values)
    yield from (batch.nbytes for batch in _batches(path))


def _in_microseconds(batch: Any) -> Any:
    """Drops nanoseconds, which pyarrow gives to Python only through pandas."""
    schema = pyarrow.schema(
        [field.with_type(_microsecond_type(field.type)) for field in batch.schema]
    )
    return batch if schema.equals(batch.schema) else batch.cast(schema, safe=False)


def _microsecond_type(dtype: Any) -> Any:
    if "[ns" not in str(dtype):
        return dtype
    if pyarrow.types.is_struct(dtype):
        return pyarrow.struct([field.with_type(_microsecond_type(field.type)) for field in dtype])
    if pyarrow.types.is_map(dtype):
        return pyarrow.map_(_microsecond_type(dtype.key_type), _microsecond_type(dtype.item_type))
    if pyarrow.types.is_dictionary(dtype):
        return _microsecond_type(dtype.value_type)
    if hasattr(dtype, "value_type"):
        return pyarrow.large_list(_microsecond_type(dtype.value_type))
    if pyarrow.types.is_timestamp(dtype):
        return pyarrow.timestamp("us", dtype.tz)
    return pyarrow.time64("us") if pyarrow.types.is_time(dtype) else pyarrow.duration("us")


def _features_of(dtype: Any) -> Any:
    """Marks where a type holds JSON, in the form of a Hugging Face dataset's features."""
    if getattr(dtype, "extension_name", None) == "arrow.json":
        return {"_type": "Json"}
    if pyarrow.types.is_struct(dtype):
        return {field.name: _features_of(field.type) for field in dtype}
    return _features_of(dtype.value_type) if hasattr(dtype, "value_type") else None


def _decoded(value: Any, feature: Any) -> Any:
    """Decodes what a dataset encodes: a class as its number, and irregular values as JSON."""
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
