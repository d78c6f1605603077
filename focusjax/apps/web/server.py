"""Listens, and runs the API until it is interrupted."""

import socket
from contextlib import suppress
from ipaddress import ip_address

import uvicorn

from focusjax.apps.web.api import make_app
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.corpus.choices import Choices
from focusjax.runs.run import Run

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
