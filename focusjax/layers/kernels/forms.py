"""Chooses which of two equal forms of a computation is traced: the CPU's, or the batched one.

A CPU gains by skipping work: it branches on the data, and reads single rows. A GPU waits on the
host at such a branch, and a TPU is slow at scattered rows, so both get a few large operations.
The forms "cudnn" and "pallas" are the batched one with that library's recurrent kernels.
"""

from contextlib import AbstractContextManager
from typing import Any, Literal

import jax

Form = Literal["cpu", "batched", "cudnn", "pallas"]

_chosen = jax.make_user_context(None)  # Unlike a global, this is part of jit's cache key.
_reverse_mode_only = jax.make_user_context(False)


def form(name: Form) -> AbstractContextManager[Any]:
    """Forces a form on what is traced within the context, whatever the device."""
    return _chosen(name)


def chosen_form() -> Form | None:
    return _chosen.value


def reverse_mode_only() -> AbstractContextManager[Any]:
    """Allows faster backward passes of our own within the context. They rule out `jax.jvp`."""
    return _reverse_mode_only(True)


def has_own_backward_pass() -> bool:
    return _reverse_mode_only.value


def for_cpu() -> bool:
    return (_chosen.value or jax.default_backend()) == "cpu"
