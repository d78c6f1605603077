"""A preset or YAML file, with dotted overrides on top, becomes a checked Config."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from flax.traverse_util import unflatten_dict
from pydantic import ValidationError, create_model

from focusjax.config import Config
from focusjax.errors import InputError
from focusjax.models import MODELS

Overrides = Mapping[str, Any]

# A wheel carries the presets inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parent
PRESETS = {
    path.stem: path
    for folder in (_PACKAGE.parent, _PACKAGE)
    for path in sorted(folder.glob("configs/*.yaml"))
}


def load_config(source: str | Path, overrides: Overrides | None = None) -> Config:
    path = PRESETS.get(str(source), Path(source))
    if not path.is_file():
        raise InputError(f"{source} is neither a YAML file nor a preset ({', '.join(PRESETS)})")
    try:
        with path.open("rb") as file:
            settings = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold keys and values, as the presets do")
    return build_config({**flatten(settings), **flatten(overrides or {})})


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"train": {"max_steps": 5}} becomes {"train.max_steps": 5}."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def build_config(flat: Overrides) -> Config:
    name = str(flat.get("model.name"))
    if name not in MODELS:
        raise InputError(f"model.name must be one of {', '.join(MODELS)}, not {name}")
    model_section = MODELS[name].config_class
    known = flatten(Config(model=model_section(name=name)).model_dump())
    for key in flat:
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
            raise InputError(f"unknown key {key}; the nearest is {nearest}")
    nested = unflatten_dict(dict(flat), sep=".")
    try:
        checked = create_model("Config", __base__=Config, model=(model_section, ...))(**nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        place = f"{key}={flat[key]}" if key in flat else key
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{place}: {message}" if place else message) from None
    return Config(**dict(checked))
