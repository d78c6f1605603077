"""A run: all that is needed to resume, evaluate or generate, wherever its folder is moved."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import yaml

from focusjax.config import Config
from focusjax.data.codec import Codec
from focusjax.data.names import fold
from focusjax.errors import InputError
from focusjax.files import write_whole
from focusjax.presets import load_config, overridden
from focusjax.run_folder import (
    CONFIG,
    MANIFEST,
    NAMES,
    has_checkpoint,
)
from focusjax.settings import Overrides, flatten

FORMAT_VERSION = 1


# How files are read. Data is known by its content, so these may change at any time.
READING_KEYS = ("data.encoding", "data.columns.", "data.labels")
# Keys that only bound or pace a run, and so may change when it resumes. So may `decode.*`.
PACING_KEYS = (
    "train.max_steps",
    "train.stop_after",
    "train.patience",
    "train.micro_batch_size",
    "train.validate_every",
    "train.checkpoint_every",
    "train.log_every",
)


@dataclass(frozen=True)
class Manifest:
    data_path: str
    data_fingerprint: str
    # In tokens. The search keeps within them unless `decode.*` sets its own limits.
    shortest_reply: int
    longest_reply: int
    labels_fingerprint: str | None = None  # of the sheet that `data.labels` names
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Manifest
    codec: Codec
    renamed: dict[str, str] = field(default_factory=dict)  # the user's names for focuses

    @property
    def config(self) -> Config:
        return self.codec.config

    @property
    def focuses(self) -> tuple[str, ...]:
        return tuple(self.renamed.get(name, name) for name in self.codec.vocabulary.focuses)

    @property
    def other_speakers(self) -> list[str]:
        """Empty for posts, and for the CVAE, which reads no speakers."""
        lead = fold(self.config.data.lead)
        return [name for name in self.codec.vocabulary.speakers if fold(name) not in (lead, "")]

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder} is not a run folder; name the --out of `focusjax train`")
        if not has_checkpoint(folder):
            raise InputError(f"{folder} has no checkpoint yet; run its `focusjax train` again")
        return cls.read(folder)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Even before its first checkpoint."""
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder} was written by a newer focusjax; upgrade to open it")
            codec = Codec.read(folder, load_config(folder / CONFIG))
            renamed = json.loads((folder / NAMES).read_bytes()) if (folder / NAMES).exists() else {}
        except (OSError, EOFError, BadZipFile, json.JSONDecodeError) as error:
            raise InputError(f"the run in {folder} is damaged: {error}") from None
        return cls(folder, Manifest(**manifest), codec, renamed)

    def save(self) -> None:
        write_whole(self.folder / MANIFEST, json.dumps(asdict(self.manifest), indent=1).encode())
        settings = yaml.safe_dump(self.config.model_dump(), sort_keys=False, allow_unicode=True)
        write_whole(self.folder / CONFIG, settings.encode())
        for name, content in self.codec.files().items():
            write_whole(self.folder / name, content)

    def data_path(self, given: Path | None) -> Path:
        path = given or Path(self.manifest.data_path)
        if given is None and not path.exists():
            raise InputError(f"the run's data is no longer at {path}; name its place with --data")
        return path

    def with_config(self, config: Config) -> Self:
        return replace(self, codec=replace(self.codec, config=config))

    def for_decoding(self, overrides: Overrides) -> Self:
        """The same run with another seed, precision or other decoding settings."""
        config = overridden(self.config, overrides)
        if changed := self.changed_keys(config, allowed=("seed", "model.precision")):
            raise InputError(
                f"{changed}: only seed, model.precision and decode.* can change after training"
            )
        return self.with_config(config)

    def changed_keys(self, config: Config, allowed: tuple[str, ...]) -> str:
        """The changes to this run's settings, but for reading, decoding and the allowed keys."""
        old, new = flatten(self.config.model_dump()), flatten(config.model_dump())
        keys = ["model.name"] if old.keys() != new.keys() else old
        return ", ".join(
            f"{key} (was {old[key]}, now {new[key]})"
            for key in keys
            if old[key] != new[key] and not key.startswith(("decode.", *READING_KEYS, *allowed))
        )
