"""A public layer refuses a bad setting or a wrong shape, which broadcasting would take in silence.

Shapes are read from the annotations, so they are checked while JAX traces and cost nothing later.
Axes of one name must be equal, but one that is written `#name` may also be 1. `*batch` stands for
any leading axes, equal in all arguments. So does `...`, in which an axis may also be 1.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args, get_origin

import jax
import jax.numpy as jnp
import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_KINDS = {"Float": jnp.floating, "Int": jnp.integer, "Bool": jnp.bool, "Key": jax.dtypes.prng_key}


def check_setting(layer: object, name: str, is_valid: bool, wanted: str) -> None:
    if not is_valid:
        given = getattr(layer, name)
        raise ValueError(f"{type(layer).__name__}: {name} must be {wanted}, not {given!r}")


def check_size(layer: Any) -> None:
    is_valid = isinstance(layer.size, int | np.integer) and int(layer.size) > 0
    check_setting(layer, "size", is_valid, "a whole number above 0")


def _arrays(name: str, value: Any, hint: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each array within an argument, with its own annotation."""
    if hasattr(hint, "dim_str"):
        yield name, value, hint
    elif hasattr(hint, "_fields"):
        if not isinstance(value, hint):
            raise ValueError(f"{name} must be a {hint.__name__}, not {type(value).__name__}")
        for field, inner in zip(hint._fields, value, strict=True):
            yield from _arrays(f"{name}.{field}", inner, hint.__annotations__[field])
    elif get_origin(hint) is tuple:
        if not isinstance(value, tuple):
            raise ValueError(f"{name} must be a tuple of arrays, not {type(value).__name__}")
        for number, inner in enumerate(value):
            yield from _arrays(f"{name}[{number}]", inner, get_args(hint)[0])
    elif get_args(hint) and not isinstance(value, int | float | None):  # an array, or a constant
        yield from _arrays(name, value, get_args(hint)[0])


def _fits(shape: tuple[int, ...], axes: list[str], sizes: dict[str, Any]) -> bool:
    """Against the `sizes` of the earlier arguments, to which it adds its own."""
    spare = len(shape) - len(axes)
    if axes and axes[0] in ("...", "*batch"):
        leading, shape = shape[: spare + 1], shape[spare + 1 :]
        earlier = sizes.setdefault(axes[0], leading)
        if spare < -1 or len(leading) != len(earlier):
            return False
        pairs = zip(leading, earlier, strict=True)
        if not all(
            own == other or (axes[0] == "..." and 1 in (own, other)) for own, other in pairs
        ):
            return False
        sizes[axes[0]], axes = np.broadcast_shapes(leading, earlier), axes[1:]
    return len(shape) == len(axes) and all(
        (axis[0] == "#" and size == 1) or sizes.setdefault(axis.lstrip("#"), size) == size
        for axis, size in zip(axes, shape, strict=True)
    )


def _check(place: str, value: Any, hint: Any, sizes: dict[str, Any]) -> None:
    kind, known = hint.dtype.__name__, dict(sizes)
    wanted = f"{place} must be {kind}[{hint.dim_str.strip()}]" + f", given {known}" * bool(known)
    if not hasattr(value, "shape"):
        raise ValueError(f"{wanted}; it is a {type(value).__name__}")
    is_of_kind = jnp.issubdtype(value.dtype, _KINDS[kind])
    if not (is_of_kind and _fits(value.shape, hint.dim_str.split(), sizes)):
        raise ValueError(f"{wanted}; it is {value.dtype}{list(value.shape)}")


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    signature = inspect.signature(function)

    @wraps(function)
    def check_and_call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        sizes: dict[str, Any] = {}
        for name, given in signature.bind(*arguments, **options).arguments.items():
            hint = signature.parameters[name].annotation
            for array in _arrays(f"{function.__qualname__}: {name}", given, hint):
                _check(*array, sizes)
        return function(*arguments, **options)

    return check_and_call
