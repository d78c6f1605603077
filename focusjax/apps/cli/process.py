"""How memory is freed, which only a program that owns its process may decide."""

import atexit
import ctypes
import gc
import os
import platform
from importlib.util import find_spec

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_NEVER = -1


def has_only_a_cpu() -> bool:
    """Without asking JAX, which would start its threads and read its flags."""
    if chosen := os.getenv("JAX_PLATFORMS"):
        return chosen.startswith("cpu")
    return not any(map(find_spec, ("jax_plugins", "libtpu")))


def share_the_gpu() -> None:
    """Call before JAX starts, or it takes three quarters of a GPU that PyTorch needs too."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def keep_freed_memory() -> None:
    """Call before JAX starts its threads.

    glibc hands large buffers back to the system after every step. On a CPU, faulting them in
    again takes about a third of the training time. An accelerator's host would only hoard them.
    """
    if has_only_a_cpu() and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, _NEVER)):
            libc.mallopt(option, value)


def collect_garbage_seldom() -> None:
    """Imports, tracing and corpora make many lasting objects, which Python keeps rescanning."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
