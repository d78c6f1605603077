"""This module reads data in memory: a list, a Hugging Face dataset, or a data frame or its rows."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from focusjax.core.config import Reading
from focusjax.core.errors import InputError
from focusjax.corpus.readers import nested, with_ids
from focusjax.corpus.readers.fields import Fields, PlacedRecords, to_json_value
from focusjax.corpus.readers.leaving_out import apply_leave_out

IN_MEMORY = Path("the data in memory")  # It stands for a file's name in messages.


def read_items(data: Any, config: Reading) -> PlacedRecords:
    """Yields the records. Each item is read once, so a generator will do."""
    # This is Polars. Iterating over a data frame would give its columns.
    if hasattr(data, "iter_rows"):
        data = data.iter_rows(named=True)
    elif hasattr(data, "iterrows"):
        data = data.to_dict("records")
    if not isinstance(data, Iterable):
        raise InputError(f"data must be a path, or records or rows; not a {type(data).__name__}")
    name = str(IN_MEMORY)
    items = (_item(f"{name}, item {number}", item) for number, item in enumerate(data, start=1))
    return with_ids(
        name, nested.records(name, apply_leave_out(name, items, config.leave_out), config.columns)
    )


def _item(place: str, item: Any) -> tuple[str, Fields]:
    if hasattr(item, "_asdict"):  # It comes from `itertuples`.
        item = item._asdict()
    elif isinstance(item, tuple) and len(item) == 2:  # It comes from `iterrows`.
        item = item[1]
    if not hasattr(item, "items"):
        raise InputError(f"{place} is a {type(item).__name__}; give each as a dictionary")
    return place, to_json_value(dict(item.items()))
