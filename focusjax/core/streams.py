"""Iterables that can be read many times and are never held whole, for corpora beyond memory."""

import heapq
import os
import pickle
import random
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import Generic, TypeVar

Item = TypeVar("Item")

_ITEMS_PER_PICKLE = 128
_BYTES_IN_MEMORY = 2**24


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def sample(items: Iterable[Item], count: int, seed: int) -> list[Item]:
    """Draws at most `count` items in one pass, and returns them in their original order."""
    uniform = random.Random(seed).random
    drawn = heapq.nsmallest(count, enumerate(items), key=lambda _: uniform())
    return [item for _, item in sorted(drawn, key=itemgetter(0))]


def prefetch(items: Iterator[Item], count: int) -> Iterator[Item]:
    """Yields an endless iterator's items, of which a background thread keeps `count` ready."""
    with ThreadPoolExecutor(1) as thread:
        ready = deque(thread.submit(next, items) for _ in range(count))
        while True:
            ready.append(thread.submit(next, items))
            yield ready.popleft().result()


class Stream(Generic[Item]):
    """An iterable that calls `make` for a new iterator each time."""

    def __init__(self, make: Callable[[], Iterator[Item]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[Item]:
        return self._make()


class Spool(Generic[Item]):
    """An append-only list that spills to a nameless temporary file, which goes with the process."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []
        self._unwritten: list[Item] = []

    def append(self, item: Item) -> None:
        if len(self._unwritten) == _ITEMS_PER_PICKLE:
            self._offsets.append(self._file.seek(0, os.SEEK_END))
            pickle.dump(self._unwritten, self._file)
            self._unwritten = []
        self._unwritten.append(item)

    def __len__(self) -> int:
        return len(self._offsets) * _ITEMS_PER_PICKLE + len(self._unwritten)

    def __iter__(self) -> Iterator[Item]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield from pickle.load(self._file)
        yield from self._unwritten
