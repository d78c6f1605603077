"""Chooses which of two equal forms of a computation is traced: the CPU's, or the batched one.

A CPU gains by skipping work: it branches on the data, and reads single rows. A GPU waits on the
host at such a branch, and a TPU is slow at scattered rows, so both get a few large operations.
"""

from contextlib import AbstractContextManager
from typing import Any, Literal

import jax

Form = Literal["cpu", "batched"]

_chosen = jax.make_user_context(None)  # Unlike a global, this is part of jit's cache key.


def form(name: Form) -> AbstractContextManager[Any]:
    """Forces a form on what is traced within the context, whatever the device."""
    return _chosen(name)


def for_cpu() -> bool:
    return (_chosen.value or jax.default_backend()) == "cpu"
