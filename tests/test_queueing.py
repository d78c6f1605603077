import threading

import pytest

from focusjax.core.queueing import BatchingQueue


def test_waiting_questions_share_a_batch_and_neither_failures_nor_hang_ups():
    begun, go_on, batches = threading.Event(), threading.Event(), []

    def invert(numbers):
        begun.set()
        go_on.wait(10)
        batches.append(numbers)
        return [1 / number for number in numbers]

    queue = BatchingQueue(invert, max_batch_size=3, threads=1)
    queue.put(1)
    begun.wait(10)
    half, gone, zero, fifth = map(queue.put, (2, 3, 0, 5))
    gone.cancel()
    assert queue.idle_seconds == 0
    go_on.set()
    assert (half.result(10), fifth.result(10)) == (0.5, 0.2)
    with pytest.raises(ZeroDivisionError):
        zero.result()
    assert batches == [[1], [2, 0], [2], [0], [5]]


def test_a_queue_is_not_idle_while_it_answers():
    queue = BatchingQueue(lambda _: [queue.idle_seconds], max_batch_size=1, threads=1)
    assert queue.idle_seconds > 0
    assert queue.put("?").result(10) == 0
