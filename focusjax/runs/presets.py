"""A preset, a YAML file or a mapping, with dotted overrides on top, becomes a checked Config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from pydantic import create_model

from focusjax.core.config import Config, ModelConfig, is_class_path
from focusjax.core.errors import InputError
from focusjax.core.settings import (
    Overrides,
    checked,
    find_yaml,
    flatten,
    read_yaml,
    refuse_empty,
    shipped,
)
from focusjax.models.registry import model_class
from focusjax.runs.backbones import BACKBONE_KEY, suitable_backbone
from focusjax.runs.folder import CONFIG, is_run
from focusjax.runs.migrations import upgrade_settings

PRESETS = shipped("configs")
BATCH_SIZE_KEY = "train.batch_size"


def is_preset(source: str | Path | Overrides) -> bool:
    if isinstance(source, Mapping):
        return False
    return str(source) in PRESETS or Path(source).resolve() in map(Path.resolve, PRESETS.values())


def read_source(source: str | Path | Overrides) -> dict[str, Any]:
    """Returns a source's dotted keys, without inherited ones. A run's config.yaml is migrated."""
    if isinstance(source, Mapping):
        return flatten(source)
    path = find_yaml(source, PRESETS, "preset")
    settings = flatten(read_yaml(path))
    if path.name == CONFIG and is_run(path.parent):
        return upgrade_settings(settings, known_keys=())
    return settings


def refuse_unnamed_class(folder: Path, stored: Overrides, overrides: Overrides) -> None:
    """Importing runs code, so a run's own files are never enough to make that happen."""
    name = stored.get("model.name")
    if is_class_path(name) and flatten(overrides).get("model.name") != name:
        raise InputError(
            f"{folder} is a run of the class {name}, which is imported only if you name it; "
            f"if you trust that code, add model.name={name}"
        )


def load_config(source: str | Path | Overrides, overrides: Overrides | None = None) -> Config:
    settings = read_source(source)
    if not isinstance(source, Mapping) and is_run(Path(source).parent):
        refuse_unnamed_class(Path(source).parent, settings, overrides or {})
    like = settings.pop("like", None)
    settings |= flatten(overrides or {})
    refuse_empty(settings)
    if settings.get(BATCH_SIZE_KEY) == "auto":  # A run stores the number, and resumes with it.
        settings[BATCH_SIZE_KEY] = jax.device_count()
    if settings.get(BACKBONE_KEY) == "auto":  # `train` chooses again when it knows the language.
        settings[BACKBONE_KEY] = suitable_backbone()
    return build_config(settings if like is None else _inherited(like, settings) | settings)


def overridden(config: Config, overrides: Overrides) -> Config:
    refuse_empty(flatten(overrides))
    return build_config(flatten(config.model_dump()) | flatten(overrides))


def _inherited(preset: Any, overrides: Overrides) -> dict[str, Any]:
    """Returns a preset's settings, without the keys that the inheriting model lacks."""
    if str(preset) not in PRESETS:
        raise InputError(f"like: {preset} is no preset; choose from {', '.join(PRESETS)}")
    settings = flatten(load_config(preset).model_dump(exclude_unset=True))
    known = {f"model.{key}" for key in _model_section({**settings, **overrides}).model_fields}
    lacking = {key for key in settings if key.startswith("model.")} - known
    return {k: v for k, v in settings.items() if k not in lacking}


def _model_section(flat: Overrides) -> type[ModelConfig]:
    return model_class(str(flat.get("model.name"))).config_class


def _config_class(flat: Overrides) -> type[Config]:
    model_section = _model_section(flat)
    default = model_section(name=flat["model.name"])
    return create_model("Config", __base__=Config, model=(model_section, default))


def keys_of_model(flat: Overrides) -> set[str]:
    """Returns every key that a config of this `model.name` has."""
    return set(flatten(_config_class(flat)().model_dump()))  # type: ignore[call-arg]


def build_config(flat: Overrides) -> Config:
    return Config(**dict(checked(_config_class(flat), flat)))
