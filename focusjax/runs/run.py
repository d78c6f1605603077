"""A run: all that is needed to resume, evaluate or generate, wherever its folder is moved."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import numpy as np
from jaxtyping import UInt64
from pydantic import TypeAdapter

from focusjax.core.config import Config
from focusjax.core.errors import InputError, naming_if_damaged
from focusjax.core.files import refuse_buckets, write_private
from focusjax.core.settings import Overrides, flatten
from focusjax.corpus.splits import Data, load_corpus
from focusjax.corpus.words import fold
from focusjax.models.base import Variables
from focusjax.models.protocols import BACKBONE, Backbone
from focusjax.models.registry import package_of
from focusjax.runs import config_file
from focusjax.runs.backbones import BACKBONE_KEY, backbone_of, pinned
from focusjax.runs.folder import (
    CONFIG,
    MANIFEST,
    NAMES,
    TRAINED_ON,
    has_checkpoint,
    is_export,
    is_run,
)
from focusjax.runs.migrations import FORMAT_VERSION, recover_trained_on, upgrade_manifest
from focusjax.runs.presets import overridden, refuse_unnamed_class
from focusjax.tokens.codec import Codec
from focusjax.tokens.pieces import codec_class

_PATH_KEYS = "data.labels", "decode.replies"
_UTF8 = {"data.encoding": "utf-8"}

# These say how files are read. Data is identified by its content, so they may change at any time.
READING_KEYS = ("data.encoding", "data.columns.", "data.leave_out", "data.labels")
# These bound a run or fit it to a machine, so they may change as it resumes. So may `decode.*`.
PACING_KEYS = (
    "model.precision",
    "train.max_steps",
    "train.stop_after",
    "train.patience",
    "train.micro_batch_size",
    "train.validate_every",
    "train.checkpoint_every",
    "train.log_every",
)


def with_absolute_paths(config: Config, given: Collection[str] = _PATH_KEYS) -> Config:
    """Makes the `given` paths absolute, so that a run finds them from any working directory.

    A sheet that is not `given` anew may stay relative. It is then the one inside an export.
    """
    if config.data.labels and "data.labels" in given:
        config = config.with_data(labels=str(Path(config.data.labels).resolve()))
    if config.decode.replies and "decode.replies" in given:
        absolute = {"replies": str(Path(config.decode.replies).resolve())}
        config = config.model_copy(update={"decode": config.decode.model_copy(update=absolute)})
    return config


@dataclass(frozen=True)
class Manifest:
    """The fields of a run's run.json."""

    data_path: str  # It is absolute, or else relative to the run folder.
    data_fingerprint: str
    # These two count tokens. The search keeps within them unless `decode.*` sets its own limits.
    shortest_reply: int
    longest_reply: int
    labels_fingerprint: str | None = None  # It identifies the sheet that `data.labels` names.
    format_version: int = FORMAT_VERSION
    exported: bool = False
    backbone_checksum: str | None = None
    backbone_revision: str | None = None
    run_id: str | None = None  # Its checkpoints carry it too.
    command_ids: tuple[
        str, ...
    ] = ()  # There is one for each `train` command that has worked on it.
    last_key: str = ""  # A config.yaml that lacks it was cut short.
    # The last command gave the pacing and reading keys these values. Any other was set by hand.
    commanded: dict[str, Any] = field(default_factory=dict)
    validates_on_overlap: bool = False  # If true, validation keeps conversations that train has.


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Manifest
    codec: Codec
    renamed: dict[str, str] = field(default_factory=dict)  # These are the user's names for focuses.

    @property
    def config(self) -> Config:
        return self.codec.config

    @property
    def focuses(self) -> tuple[str, ...]:
        return tuple(self.renamed.get(name, name) for name in self.codec.vocabulary.focuses)

    @property
    def package(self) -> str | None:
        """The package that registered the run's model, unless that is focusjax."""
        return package_of(self.config.model.name)

    @property
    def other_speakers(self) -> list[str]:
        """The speakers beside the lead. There are none for posts, or if the model reads none."""
        lead = fold(self.config.data.lead)
        return [name for name in self.codec.vocabulary.speakers if fold(name) not in (lead, "")]

    @classmethod
    def open(cls, folder: Path, named: Overrides | None = None) -> Self:
        """Reads a run that has weights, or an export. `named` must have any class of its own."""
        refuse_buckets(folder)
        if not (folder / MANIFEST).is_file():
            raise InputError(
                f"{folder} is not a run folder, as it has no {MANIFEST}; "
                "name the --out of `focusjax train`"
            )
        if is_run(folder) and not (is_export(folder) or has_checkpoint(folder)):
            raise InputError(f"{folder} has no checkpoint yet; run its `focusjax train` again")
        return cls.read(folder, named)

    @classmethod
    def open_for_decoding(cls, folder: Path, overrides: Overrides) -> Self:
        return cls.open(folder, overrides).for_decoding(overrides)

    @classmethod
    def read(cls, folder: Path, named: Overrides | None = None) -> Self:
        """Reads a run, even before its first checkpoint."""
        with naming_if_damaged(folder / MANIFEST) as path:
            fields = json.loads(path.read_bytes())
            is_newer = fields["format_version"] > FORMAT_VERSION
        if is_newer:
            raise InputError(f"{folder} was written by a newer focusjax; upgrade to open it")
        stored = config_file.read_stored(folder / CONFIG)
        refuse_unnamed_class(folder, stored, named or {})
        with naming_if_damaged(folder / MANIFEST):
            manifest = TypeAdapter(Manifest).validate_python(upgrade_manifest(fields, stored))
        config = config_file.config_of(folder / CONFIG, stored, manifest.last_key)
        config = pinned(config, manifest.backbone_revision)
        with naming_if_damaged(folder / NAMES) as path:
            names = path.read_bytes() if path.exists() else b"{}"
            renamed = TypeAdapter(dict[str, str]).validate_json(names)
        return cls(folder, manifest, codec_class(config).read(folder, config), renamed)

    def files(self) -> dict[str, bytes]:
        """Returns its files. The manifest comes first, as it marks a half-made run as ours."""
        settings = {MANIFEST: self._manifest_json(), CONFIG: config_file.new_yaml(self.config)}
        return settings | self.codec.files()

    def with_new_command(self) -> Self:
        command_ids = (*self.manifest.command_ids, uuid4().hex)
        return replace(self, manifest=replace(self.manifest, command_ids=command_ids))

    def save(self) -> None:
        for name, content in self.files().items():
            write_private(self.folder / name, content)

    def save_settings(self) -> None:
        """Updates the config and manifest of a saved run. The comments in its config.yaml stay."""
        path = self.folder / CONFIG
        write_private(path, config_file.edited_yaml(path, self.config))
        write_private(self.folder / MANIFEST, self._manifest_json())

    def _manifest_json(self) -> bytes:
        last_key = config_file.last_key_of(self.config)
        manifest = replace(self.manifest, format_version=FORMAT_VERSION, last_key=last_key)
        return json.dumps(asdict(manifest), indent=1).encode()

    def collections(self, backbone: Backbone | None) -> Variables:
        """Returns the backbone as a Flax collection, provided that the run was trained on it."""
        if backbone and backbone.checksum != self.manifest.backbone_checksum:
            name = backbone_of(self.config)
            raise InputError(
                f"{self.folder} was trained on other weights than those of {name}; set "
                f"{BACKBONE_KEY} to {self.manifest.backbone_revision or 'the folder that it had'}"
            )
        return {BACKBONE: backbone.weights} if backbone else {}

    def data(self, given: Data | None) -> Data:
        """Returns the data that is given, or else that on which the run was trained."""
        if given is not None:
            return given
        if self.manifest.exported:
            raise InputError(f"{self.folder} is an export, which has no data; add --data PATH")
        if not (path := self.folder / self.manifest.data_path).exists():
            raise InputError(f"the run's data is no longer at {path}; name its place with --data")
        return path

    def trained_on(self) -> UInt64[np.ndarray, " _"] | None:
        """Returns a hash of each training conversation. An export keeps none."""
        if (self.folder / TRAINED_ON).exists():
            with naming_if_damaged(self.folder / TRAINED_ON) as path:
                return np.load(path)
        if self.manifest.exported:
            return None
        data = self.folder / self.manifest.data_path
        return recover_trained_on(data, self.config, self.manifest.data_fingerprint)

    def reading(self, data: Data | None) -> Overrides:
        """Returns overrides for reading `data`. The run's encoding would garble other files."""
        if not isinstance(data, str | PathLike) or self.config.data.encoding == "utf-8":
            return {}
        data = Path(data)
        in_utf8 = self.config.with_data(encoding="utf-8")
        moved = data.resolve() != Path(self.manifest.data_path)
        if moved and self._fingerprint(data, in_utf8):
            return _UTF8
        is_training_data = self._fingerprint(data, self.config) == self.manifest.data_fingerprint
        return {} if is_training_data else _UTF8

    @staticmethod
    def _fingerprint(data: Path, config: Config) -> str | None:
        try:
            return load_corpus(data, config.seed, config.data).fingerprint()
        except InputError:  # The caller meets it again, in the encoding that applies.
            return None

    def with_config(self, config: Config) -> Self:
        return replace(self, codec=replace(self.codec, config=config))

    def for_decoding(self, overrides: Overrides) -> Self:
        """Returns the same run with another seed, precision or other decoding settings."""
        config = with_absolute_paths(overridden(self.config, overrides), flatten(overrides))
        if changed := self.changed_keys(config, allowed=("seed", "model.precision")):
            raise InputError(
                f"{changed}: only seed, model.precision and decode.* can change after training"
            )
        return self.with_config(pinned(config, self.manifest.backbone_revision))

    def unrestricted(self) -> Self:
        """Returns the run as it answers without a sheet or a threshold of confidence."""
        return self.for_decoding({"decode.replies": None, "decode.min_confidence": None})

    def changed_keys(self, config: Config, allowed: tuple[str, ...]) -> str:
        """Describes how `config` differs, apart from reading, decoding and the `allowed` keys."""
        old, new = flatten(self.config.model_dump()), flatten(config.model_dump())
        keys = ["model.name"] if old.keys() != new.keys() else old
        return ", ".join(
            f"{key} (was {old[key]}, now {new[key]})"
            for key in keys
            if old[key] != new[key]
            and not key.startswith(("decode.", *READING_KEYS, *allowed))
            and not (key == BACKBONE_KEY and self.manifest.backbone_checksum)
        )
