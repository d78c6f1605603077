"""The two kinds of failure that get a message instead of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class InputError(ValueError):
    """A mistake in a file, key or argument. The message names the place and the remedy."""


class TrainingError(RuntimeError):
    """Training cannot go on. The last good checkpoint is kept."""


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        remedy = f"install the {extra} extra: in a clone of focusjax, pip install '.[{extra}]'"
        raise InputError(f"this needs {' and '.join(missing)}; {remedy}")


@contextmanager
def advising(remedy: str) -> Iterator[None]:
    """Replaces the advice after a message's semicolon, for a file that no setting applies to."""
    try:
        yield
    except InputError as error:
        cause, semicolon, _ = str(error).rpartition("; ")
        raise InputError(f"{cause}; {remedy}" if semicolon else str(error)) from None


@contextmanager
def naming_if_damaged(path: Path) -> Iterator[Path]:
    """Reports any failure to parse a file of ours as damage. Libraries raise all kinds for it."""
    try:
        yield path
    except Exception as error:
        if isinstance(error, MemoryError | OSError) and not isinstance(error, FileNotFoundError):
            raise
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"{path} is damaged: {cause}; restore it from a copy") from None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


@contextmanager
def naming_keys_if_out_of_memory(keys: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:  # JAX raises either of the last two.
        if is_out_of_memory(error):
            raise TrainingError(f"the device ran out of memory; lower {keys}") from error
        raise
