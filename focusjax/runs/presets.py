"""A preset, a YAML file or a mapping, with dotted overrides on top, becomes a checked Config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import create_model

from focusjax.core.config import Config, ModelConfig
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides, checked, find_yaml, flatten, read_yaml, shipped
from focusjax.models.registry import model_class

PRESETS = shipped("configs")


def load_config(source: str | Path | Overrides, overrides: Overrides | None = None) -> Config:
    if not isinstance(source, Mapping):
        source = read_yaml(find_yaml(source, PRESETS, "preset"))
    settings = flatten(source)
    like = settings.pop("like", None)
    settings |= flatten(overrides or {})
    return build_config(settings if like is None else _inherited(like, settings) | settings)


def overridden(config: Config, overrides: Overrides) -> Config:
    return build_config(flatten(config.model_dump()) | flatten(overrides))


def _inherited(preset: Any, own: Overrides) -> dict[str, Any]:
    """A preset's settings, less the keys that another model lacks."""
    if str(preset) not in PRESETS:
        raise InputError(f"like: {preset} is no preset; choose from {', '.join(PRESETS)}")
    settings = flatten(load_config(preset).model_dump(exclude_unset=True))
    known = {f"model.{key}" for key in _model_section({**settings, **own}).model_fields}
    lacking = {key for key in settings if key.startswith("model.")} - known
    return {k: v for k, v in settings.items() if k not in lacking}


def _model_section(flat: Overrides) -> type[ModelConfig]:
    return model_class(str(flat.get("model.name"))).config_class


def build_config(flat: Overrides) -> Config:
    model_section, name = _model_section(flat), flat["model.name"]
    typed = create_model("Config", __base__=Config, model=(model_section, model_section(name=name)))
    return Config(**dict(checked(typed, flat)))
