"""One run as a server holds it: its responder, the queues before it, and its compiled programs."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import call
from typing import Any, NamedTuple

from focusjax.apps.web.schema import About, Answer, Approved, Beginning, Input, Question
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.queueing import BatchingQueue
from focusjax.inference.explanations import Explanation
from focusjax.inference.prefix_cache import LARGE_BLOCK
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

_BATCH_SIZE = 2  # More would slow an RNN's lone request, which is padded to this size.
_QUIET_SECONDS = 1.0  # A slow model compiles ahead only after so long without a request.


class Answered(NamedTuple):
    answer: Answer
    input_tokens: int
    reply_tokens: int


class _Asked(NamedTuple):
    question: Question
    on_partial: Callable[[Answer], None] | None = None


class Desk:
    def __init__(self, run: Run, top: int) -> None:
        self.run = run
        self.top = top
        batch_size = min(run.config.decode.batch_size, _BATCH_SIZE)
        self.responder = Responder(run, static_shapes=True, batch_size=batch_size)
        self._weak_below = self.responder.weak_below
        if self.responder.sheet:
            console.print(str(self.responder.sheet))
        capacity = self.responder.capacity
        self._queue = BatchingQueue(self._answer, capacity.requests_per_batch, capacity.threads)
        self._typists = ThreadPoolExecutor(capacity.typists)
        self._compiler = ThreadPoolExecutor(capacity.threads)
        self._warm_up()

    @property
    def waiting(self) -> int:
        return self._queue.waiting

    def ask(
        self, question: Question, on_partial: Callable[[Answer], None] | None = None
    ) -> Future[Answered]:
        """`on_partial` gets the suggestions that are ready while others are still searched for."""
        if (question.top or self.top) > self.top:
            raise InputError(
                f"at most {self.top} suggestions can be asked for; "
                "restart the server with a higher --top"
            )
        asked = _Asked(question, on_partial)
        if question.prefix or question.dwell_on:  # These could share no search with the others.
            return self._typists.submit(lambda: self._answer([asked])[0])
        return self._queue.put(asked)

    def complete(self, beginning: Beginning) -> Future[str]:
        example = beginning.example(self.run)
        return self._typists.submit(self.responder.complete, example, beginning.prefix)

    def read_ahead(self, given: Input) -> Future[None]:
        return self._typists.submit(self.responder.read_ahead, given.example(self.run))

    def about(self, records_choices: bool) -> About:
        run, sheet = self.run, self.responder.sheet
        return About(
            name=run.folder.resolve().name,
            model=run.config.model.name,
            lead=run.config.data.lead,
            other_speakers=run.other_speakers,
            focuses=list(self.responder.focuses),
            records_choices=records_choices,
            reads_ahead=self.responder.capacity.is_slow_to_read,
            weak_below=self._weak_below,
            approved=sheet and Approved(rows=len(sheet.rows), triggers=len(sheet.triggers)),
        )

    def stop_compiling(self) -> None:
        self._compiler.shutdown(wait=False, cancel_futures=True)

    def _answer(self, batch: Sequence[_Asked]) -> list[Answered]:
        requests = [self._request(asked) for asked in batch]
        explained = self.responder.explain(requests)
        return list(map(self._answered, (asked.question for asked in batch), requests, explained))

    def _request(self, asked: _Asked) -> Request:
        question, on_partial = asked
        traced = question.explain
        request = Request(
            question.example(self.run),
            self.top,
            question.focus,
            question.dwell_on,
            question.prefix or "",
            question.shown,
            traced=not self.responder.capacity.is_slow_to_read if traced is None else traced,
        )
        if on_partial is None:
            return request
        answered = partial(self._answered, question, request)
        return request._replace(on_partial=lambda found: on_partial(answered(found).answer))

    def _answered(
        self, question: Question, request: Request, explained: list[Explanation]
    ) -> Answered:
        values = self.responder.known(request.example).latest()
        answer = Answer.of(
            explained, question.top, question.texts(self.run), values, request.traced
        )
        input_tokens = len(explained[0].source.tokens) if explained else 0
        reply_tokens = sum(len(each.reply.tokens) for each in explained[: len(answer.candidates)])
        return Answered(answer, input_tokens, reply_tokens)

    def _warm_up(self) -> None:
        """Compiles what requests need. A slow model answers once it has done the first."""
        responder, plain = self.responder, Question(post="?")
        capacity = responder.capacity

        def ask(count: int = 1, **fields: Any) -> Callable[[], Any]:
            return partial(self._answer, [_Asked(plain.model_copy(update=fields))] * count)

        warm_ups: list[Callable[[], Any]] = [
            ask(explain=True),
            # The steps after a reply's first token have a program of their own.
            partial(responder.complete, plain.example(self.run), "? ? ?"),
            *(ask(focus=focus) for focus in responder.focuses[:1]),
        ]
        if not capacity.is_slow_to_read:
            list(self._compiler.map(call, [ask(explain=False), *warm_ups]))
            return
        self.ask(plain).result()
        long = Question(post="? " * LARGE_BLOCK).example(self.run)
        warm_ups.insert(0, partial(responder.read_ahead, long))
        for warm_up in warm_ups + [ask(count) for count in (2, 4, capacity.requests_per_batch)]:
            self._compiler.submit(self._when_quiet, warm_up)

    def _when_quiet(self, warm_up: Callable[[], Any]) -> None:
        while (wait := _QUIET_SECONDS - self._queue.idle_seconds) > 0:
            time.sleep(wait)
        warm_up()
