"""Colab's Drive, as a folder that is linked in only while it is mounted."""

import os
from pathlib import Path

_STORE, _mounted = Path(os.environ["DRIVE_STORE"]), []


def mount(path):
    if not Path(path).exists():
        Path(path).symlink_to(_STORE)
    _mounted[:] = [Path(path)]


def flush_and_unmount():
    _mounted.pop().unlink()
    _STORE.with_name("flushed").touch()
