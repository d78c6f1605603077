"""Settings of the whole process, which the command line may change and a library may not."""

import atexit
import ctypes
import gc
import io
import os
import platform
import sys
from contextlib import suppress
from importlib.util import find_spec

from platformdirs import user_cache_path

# These are the options of `mallopt`, from glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_NEVER = -1


def has_only_a_cpu() -> bool:
    """Answers without asking JAX, which would start its threads and read its flags."""
    if chosen := os.getenv("JAX_PLATFORMS"):
        return chosen.startswith("cpu")
    return not any(map(find_spec, ("jax_plugins", "libtpu")))


def share_the_gpu() -> None:
    """Stops JAX from preallocating a GPU that PyTorch needs too. Call it before JAX starts."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def keep_freed_memory() -> None:
    """Makes malloc keep freed memory. Call it before JAX starts its threads.

    glibc hands large buffers back to the system after every step. On a CPU, faulting them in
    again takes about a third of the training time. An accelerator's host would only hoard them.
    """
    if has_only_a_cpu() and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, _NEVER)):
            libc.mallopt(option, value)


def print_any_text() -> None:
    """Files and pipes are in UTF-8, whatever the locale. A terminal shows what it can."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            with suppress(io.UnsupportedOperation):  # It has already been read from.
                encoding = None if stream.isatty() else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace")


def collect_garbage_seldom() -> None:
    """Imports, tracing and corpora make many lasting objects, which Python keeps rescanning."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


_MAX_CACHE_BYTES = 2 * 1024**3
_MIN_COMPILE_SECONDS = 0.02


def use_compilation_cache() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has configured it."""
    import jax

    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    if jax.distributed.is_initialized():
        # Only host 0 writes it. On a GPU, the others could wait for it to join their compiling.
        return
    folder = user_cache_path("focusjax") / "compiled"
    with suppress(OSError):  # A read-only home only costs time.
        folder.mkdir(0o700, parents=True, exist_ok=True)  # Whoever writes here can run code.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_COMPILE_SECONDS)
