"""The routes, and the server that listens for them."""

import asyncio
import re
import secrets
import socket
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException, Response
from fastapi import Path as InPath
from fastapi import Request as Client
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from focusjax import __version__
from focusjax.apps.web.guard import Guard, problem
from focusjax.apps.web.queueing import Queue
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
from focusjax.corpus.choices import Choices
from focusjax.corpus.records import describe
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

Result = TypeVar("Result")

_STATIC = Path(__file__).parent / "static"
_ROWS_A_SEARCH = 2  # more would slow a lone question, which is padded to as many


def make_app(
    run: Run,
    top: int,
    choices: Choices | None,
    names: Collection[str] | None,
    token: str | None = None,
) -> FastAPI:
    """Compiles all that the page asks for, so that it never waits for that."""
    rows = min(run.config.decode.batch_size, _ROWS_A_SEARCH)
    responder = Responder(run, static_shapes=True, batch_size=rows)
    weak_below = responder.weak_below
    if responder.sheet:
        console.print(str(responder.sheet))

    def answer(questions: Sequence[Question]) -> list[Answer]:
        if any((own.top or top) > top for own in questions):
            raise InputError(f"top may be at most {top}; restart the server with a higher --top")
        explained = responder.explain(
            Request(own.example(), top, own.focus, own.dwell_on, own.prefix or "", own.shown)
            for own in questions
        )
        values = (responder.known(question.example()).latest() for question in questions)
        return list(map(Answer.of, explained, questions, values))

    # What keeps a typed text for the next request must take turns.
    in_turn = ThreadPoolExecutor(1)
    queue = Queue(answer, responder.capacity.requests_per_batch, responder.capacity.threads)

    def ask(question: Question) -> Future[Answer]:
        if question.prefix or question.dwell_on:
            return in_turn.submit(lambda: answer([question])[0])
        return queue.put(question)

    async def unless_gone(client: Client, future: Future[Result]) -> Result:
        job: asyncio.Future[Any] = asyncio.wrap_future(future)
        gone = asyncio.ensure_future(client.receive())
        try:
            await asyncio.wait([job, gone], return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the client has gone")
            return job.result()
        finally:
            job.cancel()
            gone.cancel()

    def recording() -> Choices:
        if choices is None:
            raise HTTPException(HTTPStatus.CONFLICT, "start the server with --record FILE.jsonl")
        return choices

    rehearsals: list[Future[Any]] = [  # side by side, as compiling takes one core each
        *(ask(Question(post="?", focus=focus)) for focus in (None, *responder.focuses[:1])),
        in_turn.submit(responder.complete, Question(post="?").example(), ""),
    ]
    for rehearsal in rehearsals:
        rehearsal.result()

    app = FastAPI(
        title="focusjax",
        version=__version__,
        docs_url=None,  # both of FastAPI's own pages need the network
        redoc_url=None,
        responses={"4XX": {"model": Problem, "description": "The request was refused."}},
        exception_handlers={
            InputError: _refuse,
            RequestValidationError: _refuse,
            OSError: _unsaved,
        },
    )
    app.add_middleware(Guard, names, token)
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
    async def suggest(question: Question, client: Client) -> Answer:
        """Replies to a conversation or a post, with what each attended to and copied."""
        return await unless_gone(client, ask(question))

    @app.post("/api/complete")
    async def complete(begun: Beginning, client: Client) -> Completion:
        """As much of the rest of a reply as the model is sure of."""
        job = in_turn.submit(responder.complete, begun.example(), begun.prefix)
        return Completion(completion=await unless_gone(client, job))

    @app.post("/api/choices", status_code=HTTPStatus.NO_CONTENT)
    def choose(choice: Choice) -> None:
        """Add a chosen reply to the server's --record file."""
        file = recording()
        if responder.focuses:  # or a slip would become a decoder of the next run
            responder.focus_id(choice.focus)
        file.add(choice.history(), choice.text, choice.focus, choice.id)

    @app.delete("/api/choices/{id}", status_code=HTTPStatus.NO_CONTENT)
    def take_back(id: Annotated[str, InPath(pattern=CHOICE_ID)]) -> None:
        """Remove the choice that was sent with this id, if there is one."""
        recording().remove(id)

    return app


async def _refuse(_: Any, error: Any) -> Response:
    """FastAPI's own message would send the whole request back."""
    detail = str(error) if isinstance(error, InputError) else describe(error).removeprefix("body.")
    return problem(HTTPStatus.UNPROCESSABLE_ENTITY, detail)


async def _unsaved(_: Any, error: Any) -> Response:
    return problem(HTTPStatus.INSUFFICIENT_STORAGE, f"it was not saved: {error.strerror}")


_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
_TOKEN = re.compile(r"[!-~]{8,}")
_SECONDS_TO_STOP = 3


def serve(
    run: Run, top: int, choices: Choices | None, host: str, port: int, token: str | None
) -> None:
    """An empty token, or none on an address that others can reach, is replaced by a new one."""
    if token and not _TOKEN.fullmatch(token):
        raise InputError("a token needs 8 or more ASCII letters, digits or marks, and no space")
    is_ipv6 = ":" in host
    try:  # before the compiling, so that a taken port is refused at once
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
        names = _LOOPBACK_NAMES | {host.lower()} if is_local else None
        app = make_app(run, top, choices, names, token)
        print(f"serving at http://{f'[{host}]' if is_ipv6 else host}:{port}", flush=True)
        config = uvicorn.Config(
            app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_STOP
        )
        uvicorn.Server(config).run([listener])
