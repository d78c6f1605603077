"""Reads YAML files and dotted keys into validated settings."""

import difflib
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from focusjax.core.config import Section
from focusjax.core.errors import InputError

Overrides = Mapping[str, Any]
Settings = TypeVar("Settings", bound=Section)


def shipped(folder: str) -> dict[str, Path]:
    """Returns a folder's YAML files by name, from inside a wheel or from beside a checkout."""
    package = Path(__file__).parents[1]
    root = package if (package / folder).is_dir() else package.parent
    return {path.stem: path for path in sorted(root.glob(f"{folder}/*.yaml"))}


def find_yaml(source: str | Path, named: Mapping[str, Path], kind: str) -> Path:
    path = named.get(str(source), Path(source))
    if not path.is_file():
        raise InputError(f"{source} is neither a YAML file nor a {kind} ({', '.join(named)})")
    return path


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            settings = yaml.safe_load(file)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold keys and values")
    return settings


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns {"train": {"max_steps": 5}} into {"train.max_steps": 5}."""
    if not isinstance(settings, Mapping):
        raise InputError(f'settings must be a mapping such as {{"seed": 1}}, not {settings!r}')
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def refuse_empty(settings: Overrides) -> None:
    """Refuses an empty value, so that an unset shell variable cannot switch a setting off."""
    for key, value in settings.items():
        if isinstance(value, str) and not value.strip():
            raise InputError(f"{key} has an empty value; give it one, or write {key}=null")


def _nested(flat: Overrides) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, last = key.split(".")
        reduce(lambda outer, name: outer.setdefault(name, {}), sections, nested)[last] = value
    return nested


def checked(section: type[Settings], flat: Overrides) -> Settings:
    """Validates dotted keys as a section, in which every key must have a default."""
    known = flatten(section().model_dump())
    for key in flat:
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
            raise InputError(f"unknown key {key}; the nearest is {nearest}")
    try:
        return section(**_nested(flat))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        # Pydantic appends the name of a union's member to the key.
        if key not in flat and (parent := key.rpartition(".")[0]) in flat:
            key = parent
        where = f"{key}={flat[key]}" if key in flat else key
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{where}: {message}" if where else message) from None
