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
from flax import linen as nn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_DTYPES = {"Float": jnp.floating, "Int": jnp.integer, "Bool": jnp.bool, "Key": jax.dtypes.prng_key}


def check_setting(layer: object, name: str, is_valid: bool, wanted: str) -> None:
    if not is_valid:
        value = getattr(layer, name)
        raise ValueError(f"{type(layer).__name__}: {name} must be {wanted}, not {value!r}")


class SizedLayer(nn.Module):
    """A layer with a field `size`, which is checked as soon as the layer is made."""

    def __post_init__(self: Any) -> None:
        is_valid = isinstance(self.size, int | np.integer) and int(self.size) > 0
        check_setting(self, "size", is_valid, "a whole number above 0")
        super().__post_init__()


def _arrays(name: str, value: Any, hint: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yields each array within an argument, with its name and its annotation."""
    if hasattr(hint, "dim_str"):
        yield name, value, hint
    elif hasattr(hint, "_fields"):
        if not isinstance(value, hint):
            raise ValueError(f"{name} must be a {hint.__name__}, not {type(value).__name__}")
        for field, item in zip(hint._fields, value, strict=True):
            yield from _arrays(f"{name}.{field}", item, hint.__annotations__[field])
    elif get_origin(hint) is tuple:
        if not isinstance(value, tuple):
            raise ValueError(f"{name} must be a tuple of arrays, not {type(value).__name__}")
        for number, item in enumerate(value):
            yield from _arrays(f"{name}[{number}]", item, get_args(hint)[0])
    elif get_args(hint) and not isinstance(value, int | float | None):  # The hint is a union.
        yield from _arrays(name, value, get_args(hint)[0])


def _shape_matches(shape: tuple[int, ...], axes: list[str], sizes: dict[str, Any]) -> bool:
    """Compares a shape with the axis `sizes` of the earlier arguments, and adds its new axes."""
    if axes and axes[0] in ("...", "*batch"):
        name, *axes = axes
        split = len(shape) - len(axes)
        leading, shape = shape[:split], shape[split:]
        earlier = sizes.setdefault(name, leading)
        if split < 0 or len(leading) != len(earlier):
            return False
        pairs = zip(leading, earlier, strict=True)
        if not all(new == old or (name == "..." and 1 in (new, old)) for new, old in pairs):
            return False
        sizes[name] = np.broadcast_shapes(leading, earlier)
    return len(shape) == len(axes) and all(
        (axis[0] == "#" and size == 1) or sizes.setdefault(axis.lstrip("#"), size) == size
        for axis, size in zip(axes, shape, strict=True)
    )


def _check(place: str, value: Any, hint: Any, sizes: dict[str, Any]) -> None:
    kind = hint.dtype.__name__
    wanted = f"{place} must be {kind}[{hint.dim_str.strip()}]"
    if sizes:
        wanted += f", given {sizes}"
    if not hasattr(value, "shape"):
        raise ValueError(f"{wanted}; it is a {type(value).__name__}")
    dtype_matches = jnp.issubdtype(value.dtype, _DTYPES[kind])
    if not (dtype_matches and _shape_matches(value.shape, hint.dim_str.split(), sizes)):
        raise ValueError(f"{wanted}; it is {value.dtype}{list(value.shape)}")


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a function check its array arguments against their annotations."""
    signature = inspect.signature(function)

    @wraps(function)
    def check_and_call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        sizes: dict[str, Any] = {}
        for name, value in signature.bind(*arguments, **options).arguments.items():
            hint = signature.parameters[name].annotation
            for array in _arrays(f"{function.__qualname__}: {name}", value, hint):
                _check(*array, sizes)
        return function(*arguments, **options)

    return check_and_call
