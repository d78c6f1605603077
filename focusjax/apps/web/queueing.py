"""Questions that wait for the model at the same time are answered together."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Asked = TypeVar("Asked")
Result = TypeVar("Result")


class Queue(Generic[Asked, Result]):
    def __init__(
        self, answer: Callable[[Sequence[Asked]], Sequence[Result]], most: int, threads: int
    ) -> None:
        self._answer, self._most = answer, most
        self._threads, self._lock = ThreadPoolExecutor(threads), threading.Lock()
        self._waiting = deque[tuple[Asked, Future[Result]]]()

    def put(self, asked: Asked) -> Future[Result]:
        """Nothing waits for company. What is cancelled before its turn is dropped."""
        self._waiting.append((asked, future := Future[Result]()))
        self._threads.submit(self._take_a_batch)
        return future

    def _take_a_batch(self) -> None:
        with self._lock:
            taken = [self._waiting.popleft() for _ in range(min(self._most, len(self._waiting)))]
        if batch := [job for job in taken if job[1].set_running_or_notify_cancel()]:
            self._settle(batch)

    def _settle(self, batch: list[tuple[Asked, Future[Result]]]) -> None:
        """One question's failure must not be another's."""
        try:
            results = self._answer([asked for asked, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            for job in batch:
                self._settle([job])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)
