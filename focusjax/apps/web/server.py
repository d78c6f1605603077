"""Listens for requests, with a token wherever other hosts could send them."""

import re
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from focusjax.apps.web.api import make_app
from focusjax.apps.web.current import CurrentDesk
from focusjax.apps.web.guard import Access, checked_origin
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides
from focusjax.corpus.choices import Choices

_LOOPBACK_NAMES = "localhost", "127.0.0.1", "[::1]"
_TOKEN = re.compile(r"[!-~]{8,}")
_SHUTDOWN_SECONDS = 3


def serve(
    run: Path,
    overrides: Overrides,
    top: int,
    record: Path | None,
    address: tuple[str, int],
    token: str | None,
    origins: Sequence[str],
) -> None:
    """Serves until interrupted. It makes a token if that is empty, or missing on a public host."""
    if token and not _TOKEN.fullmatch(token):
        raise InputError("a token needs 8 or more ASCII letters, digits or marks, and no space")
    origins = [checked_origin(origin) for origin in origins]
    host, port = address
    is_ipv6 = ":" in host
    try:  # This comes before compiling, so that a taken port is refused at once.
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error.strerror}; "
            "choose another --port or --host"
        ) from None
    with listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        bound_to, port = listener.getsockname()[:2]
        is_local = ip_address(bound_to).is_loopback
        if token == "" or not (is_local or token):
            token = secrets.token_urlsafe(16)
            console.print(f"the token is {token}\nset FOCUSJAX_TOKEN to keep one between starts")
        console.print("compiling the search")
        desks = CurrentDesk(run, overrides, top)
        choices = Choices(record, desks.get().run.config.data.lead) if record else None
        url_host = f"[{host}]" if is_ipv6 else host
        hosts = [*_LOOPBACK_NAMES, url_host] if is_local else None
        app = make_app(desks, choices, Access(hosts, token, origins))
        print(f"serving at http://{url_host}:{port}", flush=True)
        config = uvicorn.Config(
            app, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        uvicorn.Server(config).run([listener])
