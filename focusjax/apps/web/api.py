"""The routes, and the server that listens for them."""

import asyncio
import socket
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from typing import Any, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from focusjax import __version__
from focusjax.apps.web.guard import guard, problem
from focusjax.apps.web.schema import About, Answer, Choice, Problem, Question
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.choices import Choices
from focusjax.corpus.records import describe
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

Result = TypeVar("Result")

_STATIC = Path(__file__).parent / "static"


def make_app(run: Run, top: int, choices: Choices | None, names: Collection[str] | None) -> FastAPI:
    """Compiles both searches, so that no request waits for that."""
    responder = Responder(run, few_shapes=True)
    worker = ThreadPoolExecutor(1)  # requests take their turn, and /health does not wait for them

    def answer(question: Question) -> Answer:
        if (question.top or top) > top:
            raise InputError(f"top may be at most {top}; restart the server with a higher --top")
        (own,) = responder.explain(
            [Request(question.example(), top, question.focus, question.dwell_on)]
        )
        return Answer.of(own[: question.top])

    async def in_turn(work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(worker.submit(work, *arguments))

    for focus in (None, *responder.focuses[:1]):
        answer(Question(post="?", focus=focus))

    app = FastAPI(
        title="focusjax",
        version=__version__,
        docs_url=None,  # both of FastAPI's own pages need the network
        redoc_url=None,
        responses={"4XX": {"model": Problem, "description": "The request was refused."}},
        exception_handlers=dict.fromkeys([InputError, RequestValidationError], _refuse),
    )
    app.middleware("http")(partial(guard, names))
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/api/run")
    async def about() -> About:
        return About(
            name=run.folder.resolve().name,
            model=run.config.model.name,
            lead=run.config.data.lead,
            other_speakers=run.other_speakers,
            focuses=list(responder.focuses),
            records_choices=choices is not None,
        )

    @app.post("/api/suggest")
    async def suggest(question: Question) -> Answer:
        """Replies to a conversation or a post, with what each attended to and copied."""
        return await in_turn(answer, question)

    @app.post("/api/choices", status_code=HTTPStatus.NO_CONTENT)
    async def choose(choice: Choice) -> None:
        """Append a chosen reply to the server's --record file."""
        if choices is None:
            raise HTTPException(HTTPStatus.CONFLICT, "start the server with --record FILE.jsonl")
        if responder.focuses:  # or a slip would become a decoder of the next run
            responder.focus_id(choice.focus)
        await in_turn(choices.add, choice.example().history, choice.text, choice.focus)

    return app


async def _refuse(_: Any, error: Any) -> Response:
    """FastAPI's own message would send the whole request back."""
    detail = str(error) if isinstance(error, InputError) else describe(error).removeprefix("body.")
    return problem(HTTPStatus.UNPROCESSABLE_ENTITY, detail)


_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}


def serve(run: Run, top: int, choices: Choices | None, host: str, port: int) -> None:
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
        if not is_local:
            console.print("there is no login: whoever can reach this address can use the model")
        console.print("compiling the search")
        app = make_app(run, top, choices, _LOOPBACK_NAMES | {host.lower()} if is_local else None)
        print(f"serving at http://{f'[{host}]' if is_ipv6 else host}:{port}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
