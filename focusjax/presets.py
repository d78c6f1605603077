"""A preset or YAML file, with dotted overrides on top, becomes a checked Config."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from flax.traverse_util import unflatten_dict
from pydantic import ValidationError, create_model

from focusjax.config import Config, ModelConfig, Section
from focusjax.errors import InputError
from focusjax.models import MODELS

Overrides = Mapping[str, Any]
Settings = TypeVar("Settings", bound=Section)


def shipped(folder: str) -> dict[str, Path]:
    """YAML files by name. A wheel has them inside the package; a checkout has them beside it."""
    package = Path(__file__).parent
    roots = package.parent, package
    return {path.stem: path for root in roots for path in sorted(root.glob(f"{folder}/*.yaml"))}


PRESETS = shipped("configs")


def load_config(source: str | Path, overrides: Overrides | None = None) -> Config:
    path = PRESETS.get(str(source), Path(source))
    if not path.is_file():
        raise InputError(f"{source} is neither a YAML file nor a preset ({', '.join(PRESETS)})")
    settings = flatten(read_yaml(path))
    like = settings.pop("like", None)
    settings |= flatten(overrides or {})
    return build_config(settings if like is None else _inherited(like, settings) | settings)


def _inherited(preset: Any, own: Overrides) -> dict[str, Any]:
    """A preset's settings, less the keys that another model lacks."""
    if str(preset) not in PRESETS:
        raise InputError(f"like: {preset} is no preset; choose from {', '.join(PRESETS)}")
    settings = flatten(load_config(preset).model_dump(exclude_unset=True))
    known = {f"model.{key}" for key in _model_section({**settings, **own}).model_fields}
    lacking = {key for key in settings if key.startswith("model.")} - known
    return {k: v for k, v in settings.items() if k not in lacking}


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
    """{"train": {"max_steps": 5}} becomes {"train.max_steps": 5}."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _model_section(flat: Overrides) -> type[ModelConfig]:
    name = str(flat.get("model.name"))
    if name not in MODELS:
        raise InputError(f"model.name must be one of {', '.join(MODELS)}, not {name}")
    return MODELS[name].config_class


def build_config(flat: Overrides) -> Config:
    model_section, name = _model_section(flat), flat["model.name"]
    typed = create_model("Config", __base__=Config, model=(model_section, model_section(name=name)))
    return Config(**dict(checked(typed, flat)))


def checked(section: type[Settings], flat: Overrides) -> Settings:
    """Dotted keys as a section in which every key has a default."""
    known = flatten(section().model_dump())
    for key in flat:
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
            raise InputError(f"unknown key {key}; the nearest is {nearest}")
    try:
        return section(**unflatten_dict(dict(flat), sep="."))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        place = f"{key}={flat[key]}" if key in flat else key
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{place}: {message}" if place else message) from None
