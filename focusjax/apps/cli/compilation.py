"""The per-user cache of compiled programs."""

from contextlib import suppress

import jax
from platformdirs import user_cache_path

_MOST_BYTES = 2 * 1024**3
_LEAST_SECONDS = 0.1


def use_compilation_cache() -> None:
    """Unless JAX's own settings already name a folder, or turn the cache off."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    if jax.distributed.is_initialized():
        # Only host 0 writes it. On a GPU, the others could wait for it to join their compiling.
        return
    folder = user_cache_path("focusjax") / "compiled"
    with suppress(OSError):  # a read-only home only costs time
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # who can write here can run code
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_SECONDS)
