import socket
import threading
from contextlib import contextmanager

import uvicorn

from focusjax.apps.web.api import make_app
from focusjax.apps.web.current import CurrentDesk
from focusjax.apps.web.guard import Access
from focusjax.corpus.choices import Choices


@contextmanager
def serving(folder, record=None, token=None, overrides=None, origins=()):
    """A real server on a free loopback port. Gives its address."""
    desks = CurrentDesk(folder, overrides or {}, 3)
    choices = record and Choices(record, desks.get().run.config.data.lead)
    app = make_app(desks, choices, Access(["127.0.0.1"], token, origins))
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
