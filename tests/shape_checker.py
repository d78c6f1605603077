"""The type checker for jaxtyping's import hook. It must not import focusjax."""

from functools import wraps
from typing import Any

from beartype import beartype
from beartype.roar import BeartypeCallHintViolation
from jaxtyping import AnnotationError

VIOLATIONS = {}  # by function, so that one run lists them all
CHECKED = set()


def check(function):
    """Only annotations that hold arrays. mypy checks the rest."""
    hints = function.__annotations__
    hints |= {name: Any for name, hint in hints.items() if "jaxtyping" not in repr(hint)}
    checking, name = beartype(function), f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def noting(*arguments, **options):
        CHECKED.add(name)
        try:
            return checking(*arguments, **options)
        except (BeartypeCallHintViolation, AnnotationError) as error:
            VIOLATIONS[name] = " ".join(str(error).split())[-400:]

    return noting
