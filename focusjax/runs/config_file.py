"""A run's config.yaml, which its owner may edit and comment on."""

import io
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import SingleQuotedScalarString

from focusjax.core.config import Config
from focusjax.core.errors import InputError, naming_if_damaged
from focusjax.core.settings import Overrides, flatten, read_yaml
from focusjax.runs.migrations import RENAMED_KEYS, upgrade_settings, with_current_names
from focusjax.runs.presets import build_config, keys_of_model


def read_stored(path: Path) -> dict[str, Any]:
    """Returns the dotted keys as they are written, without migrating them."""
    with naming_if_damaged(path):
        return flatten(read_yaml(path))


def config_of(path: Path, stored: Overrides, last_key: str) -> Config:
    """Validates the `stored` keys of the file `path`, which was written down to `last_key`."""
    settings = with_current_names(stored)
    is_whole = last_key in stored or RENAMED_KEYS.get(last_key) in stored
    try:
        config = build_config(upgrade_settings(stored, keys_of_model(settings)))
    except InputError as error:
        if is_whole:
            raise InputError(f"{path}: {error}") from None
    if not is_whole:  # Defaults would stand in for the rest.
        raise InputError(
            f"{path} is damaged: it ends before {last_key}, or has a section twice; "
            "put the missing lines back, or restore it from a copy"
        )
    return config


def last_key_of(config: Config) -> str:
    return list(flatten(config.model_dump()))[-1]


def new_yaml(config: Config) -> bytes:
    return yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True).encode()


def edited_yaml(path: Path, config: Config) -> bytes:
    """Returns the file with the values of `config`. Its comments and its order stay."""
    editor = YAML()
    editor.preserve_quotes = True
    editor.allow_duplicate_keys = True
    editor.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = editor.load(path)
    settings = flatten(config.model_dump(mode="json"))
    _update(document, settings, "")
    present = flatten(document)
    for key, value in settings.items():
        if key not in present:
            *sections, name = key.split(".")
            section = document
            for section_name in sections:
                section = section.setdefault(section_name, {})
            section[name] = _quoted(value)
    editor.dump(document, content := io.BytesIO())
    return content.getvalue()


def _update(section: MutableMapping[str, Any], settings: Overrides, prefix: str) -> None:
    for name, value in list(section.items()):
        key = f"{prefix}{name}"
        if isinstance(value, MutableMapping):
            _update(value, settings, f"{key}.")
        elif key not in settings:
            del section[name]
        elif value != settings[key]:
            section[name] = _quoted(settings[key])


def _quoted(value: Any) -> Any:
    """Quotes a string, since ruamel writes YAML 1.2 and PyYAML would read a bare `no` as false."""
    return SingleQuotedScalarString(value) if isinstance(value, str) else value
