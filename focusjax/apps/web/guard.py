"""Middleware that refuses a request for its host, origin, token, type, size or slowness."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from hmac import compare_digest
from http import HTTPStatus
from typing import NamedTuple

from fastapi import HTTPException, Request, Response
from fastapi.middleware import Middleware
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from focusjax.core.errors import InputError

MAX_BODY_BYTES = 256 * 1024
BODY_TIMEOUT_S = 10.0
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
# Starlette's two checks refuse in plain text, but the API promises these statuses and a cause.
_REWORDED = {
    400: (403, "the Host header must be a loopback name, such as localhost or 127.0.0.1"),
    413: (413, f"the limit is {MAX_BODY_BYTES:,} bytes; send the last turns alone"),
}
_BEARER = HTTPBearer(auto_error=False)
_ORIGIN = re.compile(r"[a-z][a-z\d+.-]*://([a-z\d.-]+|\[[\da-f:]+\])(:\d{1,5})?")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


class Access(NamedTuple):
    """Who may use a server."""

    hosts: Sequence[str] | None = None  # These are the names of its Host header. None allows any.
    token: str | None = None
    origins: Sequence[str] = ()  # Pages of these other sites may call it.


def checked_origin(given: str) -> str:
    """Returns an origin as a browser sends it."""
    if not _ORIGIN.fullmatch(origin := given.lower().removesuffix("/")):
        raise InputError(
            f"--allow-origin {given}: name one site without a path, as in https://desk.example"
        )
    return _DEFAULT_PORT.sub(r"\1\2", origin)


def guards(access: Access) -> list[Middleware]:
    """Returns the middleware, outermost first. Checking the host stops DNS rebinding."""
    return [
        Middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            allow_private_network=True,
        ),
        Middleware(_ResponseFormat),
        Middleware(TrustedHostMiddleware, access.hosts),
        Middleware(_RequestChecks, access),
        Middleware(RequestBodyLimitMiddleware, MAX_BODY_BYTES),
    ]


def problem(
    scope: Scope, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Under /v1 it has OpenAI's form, in which a bad body has the status 400."""
    if not scope["path"].startswith("/v1/"):
        return JSONResponse({"detail": detail}, status, headers)
    code = "invalid_api_key" if status == HTTPStatus.UNAUTHORIZED else None
    error = {"message": detail, "type": "invalid_request_error", "param": None, "code": code}
    is_bad_body = status == HTTPStatus.UNPROCESSABLE_ENTITY
    return JSONResponse(
        {"error": error}, HTTPStatus.BAD_REQUEST if is_bad_body else status, headers
    )


@dataclass(frozen=True)
class _ResponseFormat:
    """Adds the security headers to every response, and rewords Starlette's refusals."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reworded = None

        async def send_formatted(message: Message) -> None:
            nonlocal reworded
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                is_plain = headers.get("content-type", "").startswith("text/plain")
                if is_plain and "range" not in Headers(scope=scope):  # A bad range is a 400 too.
                    reworded = _REWORDED.get(message["status"])
            if not reworded:
                await send(message)

        await self.app(scope, receive, send_formatted)
        if reworded:
            await problem(scope, *reworded, _SECURITY_HEADERS)(scope, receive, send)


@dataclass(frozen=True)
class _RequestChecks:
    """Checks the token, the origin and the type before the body is read.

    As a dependency, FastAPI's bearer would leave /openapi.json open and run after JSON parsing.
    """

    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        is_post = scope.get("method") == "POST"
        await (refusal or self.app)(scope, _with_deadline(receive) if is_post else receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        headers = request.headers
        path = request.scope["path"]
        token, refusal = self.access.token, partial(problem, request.scope)
        # The page needs no token, since it is what asks for one.
        if token and path not in ("/", "/health") and not path.startswith("/static/"):
            bearer = await _BEARER(request)
            if not (bearer and compare_digest(bearer.credentials.encode(), token.encode())):
                detail = "send the token as Authorization: Bearer TOKEN"
                return refusal(HTTPStatus.UNAUTHORIZED, detail, {"WWW-Authenticate": "Bearer"})
        if request.method != "POST":
            return None
        origin = headers.get("origin", "").lower()
        is_ours = origin.partition("://")[2] == headers.get("host", "").lower()
        if "origin" in headers and not (is_ours or origin in self.access.origins):
            detail = "another site's page may post here only if --allow-origin names it"
            return refusal(HTTPStatus.FORBIDDEN, detail)
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json")
        return None


def _with_deadline(receive: Receive) -> Receive:
    deadline: float | None = asyncio.get_running_loop().time() + BODY_TIMEOUT_S

    async def receive_in_time() -> Message:
        nonlocal deadline
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            detail = "the body did not arrive in time"
            raise HTTPException(
                HTTPStatus.REQUEST_TIMEOUT, detail, {"Connection": "close"}
            ) from None
        if not message.get("more_body"):
            deadline = None  # From here on, the app only waits for a disconnect.
        return message

    return receive_in_time
