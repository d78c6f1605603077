"""Follows a link to a run, so that a server takes another run without a restart."""

import os
import threading
from pathlib import Path

from focusjax.apps.web.desk import Desk
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides
from focusjax.runs.run import Run


class CurrentDesk:
    """The old desk answers until the new one is ready, and then finishes what it has begun."""

    def __init__(self, link: Path, overrides: Overrides, top: int) -> None:
        self._link = link
        self._overrides = overrides
        self._top = top
        self._tried = link.resolve()
        self._desk = Desk(Run.open_for_decoding(self._tried, overrides), top)
        self._opening = threading.Lock()

    def get(self) -> Desk:
        """Returns the desk in use, and starts to open another if the link has been changed."""
        target = self._link.resolve()
        # While a link is being replaced, it may be missing for a moment.
        if (
            target != self._tried
            and os.path.lexists(self._link)
            and self._opening.acquire(blocking=False)
        ):
            self._tried = target
            threading.Thread(target=self._open, args=[target]).start()
        return self._desk

    def close(self) -> None:
        self._desk.stop_compiling()

    def _open(self, folder: Path) -> None:
        old = self._desk
        try:
            run = Run.open_for_decoding(folder, self._overrides)
            if run.config.data.lead != old.run.config.data.lead:
                raise InputError("it has another lead; restart the server to use it")
            self._desk = Desk(run, self._top)
        except Exception as error:  # Whatever is wrong with the new run, the old one still works.
            console.print(f"still serving {old.run.folder}, as {folder} did not open: {error}")
        else:
            old.stop_compiling()
            console.print(f"now serving {folder}")
        finally:
            self._opening.release()
