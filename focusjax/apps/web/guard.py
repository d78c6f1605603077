"""Refuses a request by its headers, before its body is read."""

from collections.abc import Awaitable, Callable, Collection
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse

MOST_BYTES = 256 * 1024
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def problem(status: HTTPStatus, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)


def _refusal(request: Request, names: Collection[str] | None) -> Response | None:
    headers = request.headers
    host = headers.get("host", "").lower()
    # Another site can point a name of its own at this machine, and so share our origin.
    if names and urlsplit(f"//{host}").hostname not in names:
        return problem(HTTPStatus.FORBIDDEN, f"ask for one of {', '.join(sorted(names))}")
    if request.method != "POST":
        return None
    if "origin" in headers and urlsplit(headers["origin"]).netloc.lower() != host:
        return problem(HTTPStatus.FORBIDDEN, "another site's page may not post here")
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return problem(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json")
    if "transfer-encoding" in headers or "content-length" not in headers:
        return problem(HTTPStatus.LENGTH_REQUIRED, "send a Content-Length")
    if int(headers["content-length"]) > MOST_BYTES:
        detail = f"the limit is {MOST_BYTES:,} bytes; send the last turns alone"
        return problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail)
    return None


async def guard(
    names: Collection[str] | None,
    request: Request,
    answer: Callable[[Request], Awaitable[Response]],
) -> Response:
    """`names` are the host names to answer to, or None for any."""
    try:
        refusal = _refusal(request, names)
    except ValueError:
        refusal = problem(HTTPStatus.BAD_REQUEST, "the Host or Origin header is malformed")
    response = refusal or await answer(request)
    response.headers.update(_HEADERS)
    return response
