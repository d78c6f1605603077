"""A run's pretrained backbone: which one suits it, the commit that it has, and its terms."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import yaml

from focusjax.core.config import Config
from focusjax.core.devices import device_memory
from focusjax.corpus.examples import Example
from focusjax.corpus.words import bare_words
from focusjax.facts.english import is_english
from focusjax.layers.kernels.forms import for_cpu

# A backbone is identified by its checksum, so its location may change at any time.
BACKBONE_KEY = "model.backbone"

# Each pair has a backbone for a CPU or a small GPU, and one for an accelerator with room.
_FOR_ENGLISH = "HuggingFaceTB/SmolLM2-360M", "HuggingFaceTB/SmolLM2-1.7B"
_FOR_OTHER_LANGUAGES = "Qwen/Qwen3-0.6B-Base", "Qwen/Qwen3-1.7B-Base"
_ROOM_FOR_THE_LARGER = 11e9  # JAX takes about 12 GB of a card of 16.
_REPLIES_FOR_THE_LANGUAGE = 5000
_LEAST_ENGLISH = 0.6  # Other languages in Latin letters share many short words with English.

_COMMIT = re.compile(r"[0-9a-f]{40}")
_CARD = "README.md"
_FRONT_MATTER = re.compile(r"\s*---\s*?\n(.*?)\n---", re.DOTALL)
_LICENSE_FIELDS = "license", "license_name", "license_link"


def suitable_backbone(examples: Iterable[Example] = ()) -> str:
    """Returns what `model.backbone=auto` means on this device, for the replies' language."""
    replies = (example.replies[0] for example in islice(examples, _REPLIES_FOR_THE_LANGUAGE))
    words = [word for reply in replies for word in bare_words(reply) if word.isalpha()]
    in_english = sum(map(is_english, words)) >= _LEAST_ENGLISH * len(words)
    smaller, larger = _FOR_ENGLISH if in_english else _FOR_OTHER_LANGUAGES
    return smaller if for_cpu() or device_memory() < _ROOM_FOR_THE_LARGER else larger


def backbone_of(config: Config) -> str:
    """Returns the backbone's name or folder, or an empty string for a model without one."""
    return str(getattr(config.model, "backbone", ""))


def with_backbone(config: Config, backbone: str) -> Config:
    model = config.model.model_copy(update={"backbone": backbone})
    return config.model_copy(update={"model": model})


def pinned(config: Config, noted: str | None) -> Config:
    """Replaces a branch or a tag, which can move, by the `noted` NAME@COMMIT of that repository."""
    repository, _, revision = backbone_of(config).partition("@")
    if noted and noted.partition("@")[0] == repository and not _COMMIT.fullmatch(revision):
        return with_backbone(config, noted)
    return config


def license_of(backbone: str) -> dict[str, str | list[str]]:
    """Returns the licence fields of the backbone's model card, or none if that cannot be read."""
    with suppress(OSError, ValueError, ImportError, yaml.YAMLError):
        front_matter = _FRONT_MATTER.match(_card_of(backbone).read_text("utf-8-sig"))
        fields = yaml.safe_load(front_matter[1]) if front_matter else None
        if isinstance(fields, dict) and fields.get("license"):
            if not str(fields.get("license_link")).startswith("http"):  # It names a file of theirs.
                fields.pop("license_link", None)
            return {name: fields[name] for name in _LICENSE_FIELDS if fields.get(name)}
    return {}


def _card_of(backbone: str) -> Path:
    repository, _, revision = backbone.partition("@")
    # Without a commit it is a folder's name, which a stranger's model on the hub may have too.
    if Path(backbone).is_dir() or not _COMMIT.fullmatch(revision):
        return Path(backbone, _CARD)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, _CARD, revision=revision))
    except Exception as error:  # Its HTTP client has errors of its own, which differ by version.
        raise OSError from error
