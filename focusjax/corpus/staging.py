"""This module writes several private files into a folder, all of them or none."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from focusjax.core.errors import InputError


@contextmanager
def staged(folder: Path) -> Iterator[Callable[[str], BinaryIO]]:
    """Gives a function that opens a new file by its name. The files appear when the block ends.

    After a failure nothing new is left, not even the folder.
    """
    with ExitStack() as undo:
        try:
            for missing in reversed(
                [path for path in (folder, *folder.parents) if not path.exists()]
            ):
                missing.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, missing)
            staging = TemporaryDirectory(prefix=".partial-", dir=folder)
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        with staging as name:
            yield partial(_create, Path(name))
            for file in sorted(Path(name).iterdir()):
                target = folder / file.name
                if not target.exists():
                    undo.callback(target.unlink, missing_ok=True)
                file.replace(target)
        undo.pop_all()


def _create(folder: Path, name: str) -> BinaryIO:
    return open(folder / name, "xb", opener=partial(os.open, mode=0o600))


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
