import socket
import threading
from contextlib import contextmanager

import uvicorn

from focusjax.apps.web.api import make_app
from focusjax.corpus.choices import Choices
from focusjax.runs.run import Run


@contextmanager
def serving(folder, record=None, token=None, overrides=None):
    """A real server on a free loopback port. Gives its address."""
    run = Run.open(folder).for_decoding(overrides or {})
    app = make_app(run, 3, record and Choices(record, run.config.data.lead), ["127.0.0.1"], token)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
