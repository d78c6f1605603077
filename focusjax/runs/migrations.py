"""Opens what earlier releases stored. Reading works in memory, so an old run may be read-only.

A change of a key adds a line to one of the tables. A stored config lists every key that its release
had, so the tables need no version numbers.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt64

from focusjax.core.config import Config
from focusjax.core.errors import InputError
from focusjax.core.files import write_private
from focusjax.core.settings import Overrides
from focusjax.corpus.split_ids import training_hashes
from focusjax.corpus.splits import load_corpus
from focusjax.facts.statistics import checker_bytes, learn_checker
from focusjax.focuses.labels import read_training_examples
from focusjax.runs.folder import PREDICTED_AT, PREDICTIONS
from focusjax.tokens.codec import FACTS, Codec

FORMAT_VERSION = 3

# This maps a key's old name to its name today.
RENAMED_KEYS: dict[str, str] = {}
# These keys no longer exist, and their stored values are ignored.
DROPPED_KEYS: set[str] = set()
# Older runs lack these keys, and the values make them behave as they did. A new key needs
# a line only if that is not its default. A `model.*` key applies to the models that have it.
ADDED_KEYS: dict[str, Any] = {
    "data.split": "shuffled",
    "data.blanks": False,
    "train.validation_size": None,
}
# These defaults have changed since the grid results of formats 1 and 2, which had these values.
FORMER_DEFAULTS: dict[str, Any] = {}
# Presets had the first value, and now have the second. Stored runs and grids keep the first.
CHANGED_PRESETS: dict[str, tuple[Any, Any]] = {
    "data.max_source_length": (56, 128),
    "model.precision": ("float32", "auto"),
    "train.buckets": (1, 4),
}
# Grids keep these former values of whole presets, so that their finished cells still count.
PRESETS_OF_GRIDS: dict[str, dict[str, Any]] = {
    "frg_lm": {
        "model.backbone": "HuggingFaceTB/SmolLM2-135M",
        "optimizer.decay_steps": 400,
        "train.batch_size": 1,
        "train.max_steps": 400,
        "train.validation_size": None,
        "train.checkpoint_every": 100,
        "decode.method": "beam",
        "decode.batch_size": 5,
        "decode.beam_size": 1,
        "decode.temperature": 1.0,
        "decode.top_k": None,
    }
}

# Reports had no checksum, and are known by all of these texts.
UNSEALED_REPORT = b"'unsafe-inline'\">\n<title>", " · focusjax</title>\n<style>".encode()
UNSEALED_GRID_FILES = {".md": b"rouge:rouge-score", ".tex": b"rouge:rouge-score", ".svg": b"<svg"}

# An older run.json meant these values by the fields that it lacks.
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
    """Translates the dotted keys that a run stored into today's."""
    added = {key: value for key, value in ADDED_KEYS.items() if key in known_keys}
    settings = added | with_current_names(stored)
    # Formats 1 and 2 stored `decode.replies=` as an empty path, which meant no path.
    for key in ("decode.replies", "data.labels", "train.start_from", "train.word_vectors"):
        if settings.get(key) == "":
            settings[key] = None
    return settings


def former_preset_values(settings: Overrides, named: Collection[str]) -> dict[str, Any]:
    """Returns the former values of the keys that a preset has set and no user has `named`."""
    changed = CHANGED_PRESETS.items()
    return {key: old for key, (old, new) in changed if settings[key] == new and key not in named}


def upgrade_manifest(fields: Mapping[str, Any], stored: Overrides) -> dict[str, Any]:
    """Translates the fields of a run.json into today's. `stored` is the run's config.yaml."""
    upgraded = _ADDED_FIELDS | dict(fields)
    commanded = {key: stored[key] for key in stored if key.startswith(_KEYS_OF_ONE_COMMAND)}
    upgraded["commanded"] = with_current_names(fields.get("commanded", commanded))
    return upgraded


def recover_trained_on(
    data: Path, config: Config, fingerprint: str
) -> UInt64[np.ndarray, " _"] | None:
    """Hashes the training conversations of a run of format 1, if its data is unchanged."""
    with suppress(InputError):
        corpus = load_corpus(data, config.seed, config.data)
        if corpus.fingerprint() == fingerprint:
            return training_hashes(corpus.split("train"))
    return None


def refuse_former_split(config: Config) -> None:
    """Keeps a new run off the old split, which only stored runs and grids still need."""
    if config.data.split == ADDED_KEYS["data.split"]:
        raise InputError(
            "data.split=shuffled is only for resuming a run that was begun with it, as it moves "
            "conversations from train to test whenever the file changes; drop the key. To keep "
            "an old run's split, write it out with `focusjax data split FILE --out DIR "
            "data.split=shuffled`, and train on DIR"
        )


def date_predictions(folder: Path, step: int) -> None:
    """Notes the step of predictions that were made before runs noted it."""
    if (folder / PREDICTIONS).exists() and not (folder / PREDICTED_AT).exists():
        write_private(folder / PREDICTED_AT, str(step).encode())


def add_missing_facts(folder: Path, codec: Codec, data: Path) -> None:
    """Learns the fact checker that a run of format 1 or 2 lacks."""
    if codec.facts is None:
        train = read_training_examples(data, codec.config).train
        write_private(folder / FACTS, checker_bytes(learn_checker(train)))


def former_settings(current: Overrides, explicit: Collection[str]) -> dict[str, Any]:
    """Returns all settings of a grid result that noted only its `explicit` ones."""
    former = ADDED_KEYS | FORMER_DEFAULTS
    del former["data.split"]  # A grid splits its corpus itself.
    return {
        key: value if key in explicit else former.get(key, value) for key, value in current.items()
    }
