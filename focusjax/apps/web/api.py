"""The routes."""

import asyncio
import json
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi import Path as InPath
from fastapi.exceptions import RequestValidationError
from fastapi.middleware import Middleware
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException as Refusal

from focusjax import __version__
from focusjax.apps.web import chat_completions
from focusjax.apps.web.current import CurrentDesk
from focusjax.apps.web.desk import Desk
from focusjax.apps.web.guard import Access, guards, problem
from focusjax.apps.web.metrics import Metrics
from focusjax.apps.web.schema import (
    CHOICE_ID,
    About,
    Answer,
    Beginning,
    Choice,
    Completion,
    Input,
    Pasted,
    Problem,
    Question,
    SentTurn,
)
from focusjax.core.errors import InputError
from focusjax.corpus.choices import Choices
from focusjax.corpus.outcomes import Usage
from focusjax.corpus.records import describe

Result = TypeVar("Result")

_STATIC = Path(__file__).parent / "static"
_JSON_LINES = "application/x-ndjson"
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # A proxy would hold lines.


def make_app(desks: CurrentDesk, choices: Choices | None, access: Access) -> FastAPI:
    metrics = Metrics(desks, choices)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        desks.close()

    app = FastAPI(
        title="focusjax",
        version=__version__,
        docs_url=None,  # Both of FastAPI's documentation pages need the network.
        redoc_url=None,
        lifespan=lifespan,
        middleware=[Middleware(metrics.measuring), *guards(access)],
        responses={"4XX": {"model": Problem, "description": "The request was refused."}},
        exception_handlers=dict.fromkeys(
            (InputError, RequestValidationError, OSError, Refusal), _refuse
        ),
    )
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """Count requests, latency, the queue and recorded replies, in Prometheus's format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/run")
    def about() -> About:
        return desks.get().about(records_choices=choices is not None)

    _add_suggesting(app, desks)
    _add_recording(app, desks, choices)
    _add_chat_completions(app, desks)
    return app


def _add_suggesting(app: FastAPI, desks: CurrentDesk) -> None:
    @app.post("/api/suggest", response_model=Answer)
    async def suggest(question: Question, request: Request) -> Any:
        """Suggest replies to a conversation or a post.

        With `Accept: application/x-ndjson`, each line is the answer so far, and the last is whole.
        """
        if _JSON_LINES in request.headers.get("accept", ""):
            return await _stream_answers(desks.get(), question, request)
        return (await _unless_disconnected(request, desks.get().ask(question))).answer

    @app.post("/api/complete")
    async def complete(beginning: Beginning, request: Request) -> Completion:
        """Complete as much of a reply as the model is sure of."""
        job = desks.get().complete(beginning)
        return Completion(completion=await _unless_disconnected(request, job))

    @app.post("/api/prefill", status_code=HTTPStatus.NO_CONTENT)
    async def prefill(given: Input, request: Request) -> None:
        """Read an unfinished input ahead, so that the answer to the finished one comes sooner."""
        await _unless_disconnected(request, desks.get().read_ahead(given))

    @app.post("/api/transcript")
    def transcript(pasted: Pasted) -> list[SentTurn]:
        """Read a transcript as `train` does."""
        return pasted.turns(desks.get().run)


def _add_recording(app: FastAPI, desks: CurrentDesk, choices: Choices | None) -> None:
    def recording() -> Choices:
        if choices is None:
            raise HTTPException(HTTPStatus.CONFLICT, "start the server with --record FILE.jsonl")
        return choices

    @app.post("/api/choices", status_code=HTTPStatus.NO_CONTENT)
    def choose(choice: Choice) -> None:
        """Add a chosen reply to the server's --record file."""
        file, desk = recording(), desks.get()
        if desk.responder.focuses:  # A misspelt focus would become a decoder of the next run.
            desk.responder.focus_id(choice.focus)
        history = choice.record(desk.run).spoken
        file.add(history, choice.text, choice.focus, choice.id, choice.shown, choice.completed)

    @app.delete("/api/choices/{id}", status_code=HTTPStatus.NO_CONTENT)
    def take_back(id: Annotated[str, InPath(pattern=CHOICE_ID)]) -> None:
        """Remove the choice that was sent with this id, if there is one."""
        recording().remove(id)

    @app.get("/api/usage")
    def usage() -> Usage:
        """Count the recorded replies whose suggestions were taken, edited or passed over."""
        return Usage.of(recording().outcomes())


def _add_chat_completions(app: FastAPI, desks: CurrentDesk) -> None:
    @app.get("/v1/models")
    def models() -> dict[str, Any]:
        return {"object": "list", "data": [chat_completions.model_of(desks.get().run)]}

    @app.get("/v1/models/{name}")
    def model(name: str) -> dict[str, Any]:
        if (served := chat_completions.model_of(desks.get().run))["id"] != name:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"the only model is {served['id']}")
        return served

    @app.post("/v1/chat/completions", response_model=None)
    async def chat(body: chat_completions.ChatRequest, request: Request) -> Any:
        """Suggest replies in OpenAI's protocol. The choices are the suggestions, best first."""
        desk = desks.get()
        answered = await _unless_disconnected(request, desk.ask(body.question()))
        whole = chat_completions.completion(desk.run, answered)
        if not body.stream:
            return whole
        events = chat_completions.events(whole, body.stream_options)
        return StreamingResponse(events, media_type="text/event-stream", headers=_UNBUFFERED)


async def _unless_disconnected(
    request: Request, future: Future[Result] | asyncio.Future[Result]
) -> Result:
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


async def _stream_answers(desk: Desk, question: Question, request: Request) -> Response:
    """The response begins with the first answer, so that a refusal still has its own status."""
    partial_answers = asyncio.Queue[Answer | None]()
    loop = asyncio.get_running_loop()

    def put(answer: Answer | None) -> None:
        loop.call_soon_threadsafe(partial_answers.put_nowait, answer)

    job = desk.ask(question, on_partial=put)
    job.add_done_callback(lambda _: put(None))
    try:
        first = await _unless_disconnected(request, asyncio.ensure_future(partial_answers.get()))
    finally:
        job.cancel()  # This drops it only if it is still waiting.
    if first is None:
        job.result()

    async def lines(answer: Answer | None) -> AsyncIterator[str]:
        while answer is not None:
            yield f"{answer.model_dump_json()}\n"
            answer = await partial_answers.get()
        try:
            yield f"{job.result().answer.model_dump_json()}\n"
        except InputError as error:
            yield f"{json.dumps({'detail': str(error)})}\n"

    return StreamingResponse(lines(first), media_type=_JSON_LINES, headers=_UNBUFFERED)


async def _refuse(request: Request, error: Any) -> Response:
    """Names the cause alone. FastAPI's message would send the whole request back."""
    refusal = partial(problem, request.scope)
    if isinstance(error, OSError):
        return refusal(HTTPStatus.INSUFFICIENT_STORAGE, f"it was not saved: {error.strerror}")
    if isinstance(error, Refusal):
        is_unknown = error.detail == HTTPStatus.NOT_FOUND.phrase
        hint = "there is no such route; see /openapi.json. An OpenAI client's URL ends in /v1"
        return refusal(error.status_code, hint if is_unknown else error.detail, error.headers)
    if isinstance(error, InputError):
        return refusal(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
    is_malformed = error.errors()[0]["type"] == "json_invalid"
    detail = "the body is not valid JSON" if is_malformed else describe(error).removeprefix("body.")
    return refusal(HTTPStatus.UNPROCESSABLE_ENTITY, detail)
