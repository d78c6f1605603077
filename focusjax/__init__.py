"""Focus-aware dialogue response generation in JAX.

The names in `__all__` are the public API. Other submodules are free to change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from focusjax.core.errors import InputError, TrainingError

if TYPE_CHECKING:
    from focusjax.core.candidates import Candidate
    from focusjax.evaluation.evaluate import evaluate
    from focusjax.inference.suggester import Suggester, load
    from focusjax.training.launch import train

__version__ = "0.2.0"

__all__ = [
    "Candidate",
    "InputError",
    "Suggester",
    "TrainingError",
    "evaluate",
    "layers",
    "load",
    "models",
    "train",
]

# Imported on first use, so that `focusjax --help` does not wait for JAX.
_HOMES = {
    "Candidate": "core.candidates",
    "Suggester": "inference.suggester",
    "evaluate": "evaluation.evaluate",
    "load": "inference.suggester",
    "train": "training.launch",
}


def __getattr__(name: str) -> Any:
    if name in ("layers", "models"):
        return import_module(f"focusjax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'focusjax' has no attribute {name!r}")
    return getattr(import_module(f"focusjax.{_HOMES[name]}"), name)
