"""The compiled search and scorer, and batches in the few shapes that they are compiled for."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import jax
import numpy as np

from focusjax.core.config import Config
from focusjax.core.console import track
from focusjax.core.devices import by_rows
from focusjax.inference.decoding import Found, Trace, score_replies, search, trace
from focusjax.models.base import Model
from focusjax.tokens.batches import Ragged, Rows

_NARROWEST = 32  # tokens: shorter inputs share one compiled shape
_FEW_BATCHES = 16  # up to here, padding all alike costs less than compiling another shape


@cache
def searcher(model: Model, traced: bool, *settings: Any) -> Callable[..., Any]:
    def find(shared: Any, source: Any, emphasis: Any) -> tuple[Found, Trace | None]:
        params, key = shared
        found = search(model, params, source, key, *settings, emphasis)
        replies = found.hypotheses.tokens
        return found, trace(model, params, source, key, replies, emphasis) if traced else None

    return by_rows(find)


@cache
def scorer(model: Model, conditions: int) -> Callable[..., Any]:
    return by_rows(
        lambda shared, *pair: score_replies(model, shared[0], *pair, shared[1], conditions)
    )


def batches(
    sources: Ragged, config: Config, one_shape: bool, task: str
) -> Iterator[tuple[Rows, np.ndarray]]:
    """Sources of like length together, padded to powers of two."""
    order, widest = np.argsort(sources.lengths, kind="stable"), config.data.max_source_length
    height = min(config.decode.batch_size, _power_of_two(len(order)))
    height += -height % jax.local_device_count()
    for first in track(range(0, len(order), height), task):
        rows = order[first : first + height]
        alike = order if len(order) <= _FEW_BATCHES * height else rows
        width = max(_NARROWEST, _power_of_two(sources.lengths[alike].max()))
        yield rows, sources.pad(rows, height, widest if one_shape else min(width, widest))


def _power_of_two(least: int) -> int:
    return 1 << int(least - 1).bit_length()
