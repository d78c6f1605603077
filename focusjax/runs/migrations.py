"""Opens what earlier releases stored. It works in memory, so an old run may be read-only.

A change of a key adds a line to one of the tables. A stored config lists every key that its
release had, so the tables need no version numbers.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt64

from focusjax.core.config import Config
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides
from focusjax.corpus.split_ids import learnt_hashes
from focusjax.corpus.splits import load_corpus

FORMAT_VERSION = 3

# The old name of a key, and its name today.
RENAMED_KEYS: dict[str, str] = {}
# Keys that no longer exist. Their stored values are ignored.
DROPPED_KEYS: set[str] = set()
# Keys that older runs lack, with the value that makes such a run behave as it did. A new key needs
# a line only if that is not its default. A `model.*` key applies to the models that have it.
ADDED_KEYS: dict[str, Any] = {
    "data.split": "shuffled",
    "data.blanks": False,
}
# Keys whose default has changed, with the default that grid results of formats 1 and 2 had.
FORMER_DEFAULTS: dict[str, Any] = {}
# A value that presets had, and the one that took its place. Stored runs and grids keep the first.
CHANGED_PRESETS: dict[str, tuple[Any, Any]] = {
    "data.max_source_length": (56, 128),
}

# Reports had no checksum, and are known by all of these texts.
UNSEALED_REPORT = b"'unsafe-inline'\">\n<title>", " · focusjax</title>\n<style>".encode()
UNSEALED_GRID_FILES = {".md": b"rouge:rouge-score", ".tex": b"rouge:rouge-score", ".svg": b"<svg"}

# What an older run.json meant by a field that it lacks.
_ADDED_FIELDS = {
    "last_key": "decode.steering",
    "validates_on_overlap": True,
}
# These describe one command and its files, so an older run's values were not set by hand.
_KEYS_OF_ONE_COMMAND = "train.stop_after", "data."


def with_current_names(settings: Overrides) -> dict[str, Any]:
    return {
        RENAMED_KEYS.get(key, key): value
        for key, value in settings.items()
        if key not in DROPPED_KEYS
    }


def upgrade_settings(stored: Overrides, known_keys: Collection[str]) -> dict[str, Any]:
    """Dotted keys as a run stored them, in today's terms."""
    added = {key: value for key, value in ADDED_KEYS.items() if key in known_keys}
    settings = added | with_current_names(stored)
    # Formats 1 and 2 stored `decode.replies=` as an empty path, which meant no path.
    for key in ("decode.replies", "data.labels", "train.start_from", "train.word_vectors"):
        if settings.get(key) == "":
            settings[key] = None
    return settings


def former_preset_values(settings: Overrides, named: Collection[str]) -> dict[str, Any]:
    """What the keys that only a preset has set, and that no user has `named`, used to be."""
    changed = CHANGED_PRESETS.items()
    return {key: old for key, (old, new) in changed if settings[key] == new and key not in named}


def upgrade_manifest(fields: Mapping[str, Any], stored: Overrides) -> dict[str, Any]:
    """The fields of a run.json in today's terms. `stored` is the run's config.yaml."""
    upgraded = _ADDED_FIELDS | dict(fields)
    commanded = {key: stored[key] for key in stored if key.startswith(_KEYS_OF_ONE_COMMAND)}
    upgraded["commanded"] = with_current_names(fields.get("commanded", commanded))
    return upgraded


def recover_trained_on(
    data: Path, config: Config, fingerprint: str
) -> UInt64[np.ndarray, " _"] | None:
    """Format 1 has no note of the conversations that it learnt, but its data may be unchanged."""
    with suppress(InputError):
        corpus = load_corpus(data, config.seed, config.data)
        if corpus.fingerprint() == fingerprint:
            return learnt_hashes(corpus.split("train"))
    return None


def former_settings(current: Overrides, explicit: Collection[str]) -> dict[str, Any]:
    """All settings of a grid result that noted only the `explicit` ones, which were no defaults."""
    former = ADDED_KEYS | FORMER_DEFAULTS
    del former["data.split"]  # A grid splits its corpus itself.
    return {
        key: value if key in explicit else former.get(key, value) for key, value in current.items()
    }
