"""Pairs on disk: written a part at a time, and read through a memory map."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from focusjax.tokens.batches import Pairs, Ragged

_SIDES = ("source", "target")
_TYPES = {
    "source": np.int32,
    "source_bounds": np.int64,
    "target": np.int32,
    "target_bounds": np.int64,
    "focus": np.int32,
}


def write_pairs(folder: Path, parts: Iterable[Pairs]) -> None:
    folder.mkdir()
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in _TYPES}

        def write(name: str, values: np.ndarray) -> None:
            files[name].write(values.astype(_TYPES[name]).tobytes())

        written = dict.fromkeys(_SIDES, 0)
        for side in _SIDES:
            write(f"{side}_bounds", np.zeros(1))
        for pairs in parts:
            write("focus", pairs.focus)
            for side, ragged in zip(_SIDES, (pairs.source, pairs.target), strict=True):
                write(side, ragged.tokens)
                write(f"{side}_bounds", written[side] + ragged.bounds[1:])
                written[side] += len(ragged.tokens)


def map_pairs(folder: Path) -> Pairs:
    arrays = {name: np.memmap(folder / name, kind, "r") for name, kind in _TYPES.items()}
    source, target = (Ragged(arrays[side], arrays[f"{side}_bounds"]) for side in _SIDES)
    return Pairs(source, target, arrays["focus"])
