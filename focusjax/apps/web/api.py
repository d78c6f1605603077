"""The routes, and the server that listens for them."""

import asyncio
import re
import secrets
import socket
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException, Response
from fastapi import Path as InPath
from fastapi import Request as HTTPRequest
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from focusjax import __version__
from focusjax.apps.web.guard import guards, problem
from focusjax.apps.web.schema import (
    CHOICE_ID,
    About,
    Answer,
    Approved,
    Beginning,
    Choice,
    Completion,
    Problem,
    Question,
)
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.queueing import BatchingQueue
from focusjax.corpus.choices import Choices
from focusjax.corpus.records import describe
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

Result = TypeVar("Result")

_STATIC = Path(__file__).parent / "static"
_BATCH_SIZE = 2  # More would slow a lone request, which is padded to this size.


def make_app(
    run: Run,
    top: int,
    choices: Choices | None,
    allowed_hosts: Sequence[str] | None,
    token: str | None = None,
) -> FastAPI:
    """Builds the app, and compiles every program that a request can need."""
    batch_size = min(run.config.decode.batch_size, _BATCH_SIZE)
    responder = Responder(run, static_shapes=True, batch_size=batch_size)
    weak_below = responder.weak_below
    if responder.sheet:
        console.print(str(responder.sheet))

    def answer(questions: Sequence[Question]) -> list[Answer]:
        if any((q.top or top) > top for q in questions):
            raise InputError(f"top may be at most {top}; restart the server with a higher --top")
        explained = responder.explain(
            Request(q.example(), top, q.focus, q.dwell_on, q.prefix or "", q.shown)
            for q in questions
        )
        values = (responder.known(question.example()).latest() for question in questions)
        return list(map(Answer.of, explained, questions, values))

    # The responder keeps a typed prefix's state for the next request, so these run one at a time.
    serial_worker = ThreadPoolExecutor(1)
    queue = BatchingQueue(answer, responder.capacity.requests_per_batch, responder.capacity.threads)

    def ask(question: Question) -> Future[Answer]:
        if question.prefix or question.dwell_on:
            return serial_worker.submit(lambda: answer([question])[0])
        return queue.put(question)

    async def unless_disconnected(request: HTTPRequest, future: Future[Result]) -> Result:
        job: asyncio.Future[Any] = asyncio.wrap_future(future)
        disconnect = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([job, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the client has gone")
            return job.result()
        finally:
            job.cancel()
            disconnect.cancel()

    def recording() -> Choices:
        if choices is None:
            raise HTTPException(HTTPStatus.CONFLICT, "start the server with --record FILE.jsonl")
        return choices

    warm_ups: list[Future[Any]] = [  # They run in parallel, since each compiles on one core.
        *(ask(Question(post="?", focus=focus)) for focus in (None, *responder.focuses[:1])),
        # The steps after a reply's first token have a program of their own.
        serial_worker.submit(responder.complete, Question(post="?").example(), "? ? ?"),
    ]
    for warm_up in warm_ups:
        warm_up.result()

    app = FastAPI(
        title="focusjax",
        version=__version__,
        docs_url=None,  # Both of FastAPI's documentation pages need the network.
        redoc_url=None,
        middleware=guards(allowed_hosts, token),
        responses={"4XX": {"model": Problem, "description": "The request was refused."}},
        exception_handlers={
            InputError: _refuse,
            RequestValidationError: _refuse,
            OSError: _refuse_failed_save,
        },
    )
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/api/run")
    def about() -> About:
        sheet = responder.sheet
        return About(
            name=run.folder.resolve().name,
            model=run.config.model.name,
            lead=run.config.data.lead,
            other_speakers=run.other_speakers,
            focuses=list(responder.focuses),
            records_choices=choices is not None,
            weak_below=weak_below,
            approved=Approved(rows=len(sheet.rows), triggers=len(sheet.triggers))
            if sheet
            else None,
        )

    @app.post("/api/suggest")
    async def suggest(question: Question, request: HTTPRequest) -> Answer:
        """Suggest replies to a conversation or a post, with what each attended to and copied."""
        return await unless_disconnected(request, ask(question))

    @app.post("/api/complete")
    async def complete(beginning: Beginning, request: HTTPRequest) -> Completion:
        """Complete as much of a reply as the model is sure of."""
        job = serial_worker.submit(responder.complete, beginning.example(), beginning.prefix)
        return Completion(completion=await unless_disconnected(request, job))

    @app.post("/api/choices", status_code=HTTPStatus.NO_CONTENT)
    def choose(choice: Choice) -> None:
        """Add a chosen reply to the server's --record file."""
        file = recording()
        if responder.focuses:  # A misspelt focus would become a decoder of the next run.
            responder.focus_id(choice.focus)
        file.add(choice.history(), choice.text, choice.focus, choice.id)

    @app.delete("/api/choices/{id}", status_code=HTTPStatus.NO_CONTENT)
    def take_back(id: Annotated[str, InPath(pattern=CHOICE_ID)]) -> None:
        """Remove the choice that was sent with this id, if there is one."""
        recording().remove(id)

    return app


async def _refuse(_: Any, error: Any) -> Response:
    """Names the cause alone. FastAPI's message would send the whole request back."""
    detail = str(error) if isinstance(error, InputError) else describe(error).removeprefix("body.")
    return problem(HTTPStatus.UNPROCESSABLE_ENTITY, detail)


async def _refuse_failed_save(_: Any, error: Any) -> Response:
    return problem(HTTPStatus.INSUFFICIENT_STORAGE, f"it was not saved: {error.strerror}")


_LOOPBACK_NAMES = "localhost", "127.0.0.1", "[::1]"
_TOKEN = re.compile(r"[!-~]{8,}")
_SHUTDOWN_SECONDS = 3


def serve(
    run: Run, top: int, choices: Choices | None, host: str, port: int, token: str | None
) -> None:
    """Serves until interrupted. It makes a token if that is empty, or missing on a public host."""
    if token and not _TOKEN.fullmatch(token):
        raise InputError("a token needs 8 or more ASCII letters, digits or marks, and no space")
    is_ipv6 = ":" in host
    try:  # This comes before compiling, so that a taken port is refused at once.
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error.strerror}; "
            "choose another --port or --host"
        ) from None
    with listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        address, port = listener.getsockname()[:2]
        is_local = ip_address(address).is_loopback
        if token == "" or not (is_local or token):
            token = secrets.token_urlsafe(16)
            console.print(f"the token is {token}\nset FOCUSJAX_TOKEN to keep one between starts")
        console.print("compiling the search")
        url_host = f"[{host}]" if is_ipv6 else host
        allowed_hosts = [*_LOOPBACK_NAMES, url_host] if is_local else None
        app = make_app(run, top, choices, allowed_hosts, token)
        print(f"serving at http://{url_host}:{port}", flush=True)
        config = uvicorn.Config(
            app, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        uvicorn.Server(config).run([listener])
