"""Dynamic batching: requests that wait for the model at the same time are answered together."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class BatchingQueue(Generic[Item, Result]):
    def __init__(
        self,
        answer: Callable[[Sequence[Item]], Sequence[Result]],
        max_batch_size: int,
        threads: int,
    ) -> None:
        self._answer = answer
        self._max_batch_size = max_batch_size
        self._threads = ThreadPoolExecutor(threads)
        self._lock = threading.Lock()
        self._waiting = deque[tuple[Item, Future[Result]]]()
        self._running = 0
        self._last_ended = time.monotonic()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._waiting or self._running else time.monotonic() - self._last_ended

    def put(self, item: Item) -> Future[Result]:
        """Queues an item, which never waits for a batch to fill. A cancelled one is dropped."""
        self._waiting.append((item, future := Future[Result]()))
        self._threads.submit(self._run_next_batch)
        return future

    def _run_next_batch(self) -> None:
        with self._lock:
            taken = [
                self._waiting.popleft()
                for _ in range(min(self._max_batch_size, len(self._waiting)))
            ]
            self._running += 1
        if batch := [job for job in taken if job[1].set_running_or_notify_cancel()]:
            self._run(batch)
        with self._lock:
            self._running -= 1
            self._last_ended = time.monotonic()

    def _run(self, batch: list[tuple[Item, Future[Result]]]) -> None:
        """Retries a failed batch item by item, so that one request's failure is not another's."""
        try:
            results = self._answer([item for item, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            for job in batch:
                self._run([job])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)
