"""How memory is freed, which only a program that owns its process may decide."""

import atexit
import ctypes
import gc
import platform

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_NEVER = -1


def keep_freed_memory() -> None:
    """Call before JAX starts its threads.

    glibc hands large buffers back to the system after every step. On a CPU, faulting them in
    again takes about a third of the training time.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, _NEVER)):
            libc.mallopt(option, value)


def collect_garbage_seldom() -> None:
    """Imports, tracing and corpora make many lasting objects, which Python keeps rescanning."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
