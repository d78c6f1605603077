"""The settings of a `train` command, joined with those of the run that it resumes or follows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from focusjax.core.config import Config
from focusjax.core.console import console
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides, flatten
from focusjax.corpus.words import fold
from focusjax.runs.backbones import BACKBONE_KEY, backbone_of, pinned, with_backbone
from focusjax.runs.config_file import read_stored
from focusjax.runs.folder import CONFIG
from focusjax.runs.migrations import (
    ADDED_KEYS,
    former_preset_values,
    refuse_former_split,
    with_current_names,
)
from focusjax.runs.presets import BATCH_SIZE_KEY, build_config, is_preset, load_config, read_source
from focusjax.runs.run import PACING_KEYS, READING_KEYS, Run, with_absolute_paths

# These withhold suggestions, so a new run takes them over from the one before it.
_SAFETY_KEYS = "decode.replies", "decode.min_confidence", "decode.complete_above"
_LENGTH = "train.max_steps"
_DECAY = "optimizer.decay_steps"


@dataclass(frozen=True)
class Command:
    config: Config
    usual_length: int  # This is `train.max_steps` without an override of it.
    overrides: frozenset[str]
    # These are the keys of the user's YAML file or mapping, and no preset's.
    in_file: frozenset[str]
    fits_devices: bool  # The batch has a row for each device, unless the run began with another.
    chooses_backbone: bool  # The corpus's language decides, unless an earlier run has decided.

    @classmethod
    def read(cls, source: str | Path | Overrides, overrides: Overrides | None) -> Self:
        config = with_absolute_paths(load_config(source, overrides))
        given = flatten(overrides or {})
        except_length = {key: value for key, value in given.items() if key != _LENGTH}
        in_source = read_source(source)
        in_file = {} if is_preset(source) else in_source
        inherited = read_source(in_source["like"]) if "like" in in_source else {}
        unresolved = inherited | in_source | given
        return cls(
            config,
            usual_length=load_config(source, except_length).train.max_steps,
            overrides=frozenset(given),
            in_file=frozenset(in_file),
            fits_devices=unresolved.get(BATCH_SIZE_KEY) == "auto",
            chooses_backbone=bool(backbone_of(config)) and unresolved.get(BACKBONE_KEY) == "auto",
        )

    @property
    def named(self) -> frozenset[str]:
        return self.overrides | self.in_file

    @property
    def commanded(self) -> dict[str, Any]:
        """The values of the keys that last for one command. A run notes them, to detect an edit."""
        settings = flatten(self.config.model_dump())
        keys = (*PACING_KEYS, *READING_KEYS)
        return {key: value for key, value in settings.items() if key.startswith(keys)}

    def scheduled(self) -> Config:
        """Returns the config, with a cosine schedule stretched if only the length was raised."""
        config = self.config
        length = config.train.max_steps
        raised = _LENGTH in self.overrides and length > self.usual_length
        has_no_decay = "decay_steps" not in config.optimizer.model_fields_set
        left_to_preset = _LENGTH in self.in_file and _DECAY not in self.in_file
        follows = raised or left_to_preset or (has_no_decay and _LENGTH in self.overrides)
        if config.optimizer.schedule != "cosine" or _DECAY in self.overrides or not follows:
            return config
        return _changed(config, {_DECAY: max(length, config.optimizer.decay_steps)})

    def for_new_run(self, folder: Path) -> Config:
        """Returns the config, with the safety keys of any run that it replaces or starts from."""
        refuse_former_split(self.config)
        config = self.scheduled()
        start_from = config.train.start_from
        origin = Run.open(Path(start_from), config.model_name) if start_from else None
        for earlier in (folder, origin.folder) if origin else (folder,):
            settings = flatten(config.model_dump())
            kept = {
                key: value
                for key, value in _safety_settings(earlier).items()
                if key not in self.named and settings[key] is None
            }
            if kept:
                config = _changed(config, kept)
                console.print(
                    f"keeping {_listed(kept)} from {earlier}; to drop one, give it as null"
                )
        if origin and self.chooses_backbone and backbone_of(origin.config):
            config = with_backbone(config, backbone_of(origin.config))
        return pinned(config, origin.manifest.backbone_revision if origin else None)

    def for_resuming(self, run: Run) -> Config:
        """Returns the config, with the run's values for the keys that the command does not name."""
        asked = flatten(self.config.model_dump())
        stored = flatten(run.config.model_dump())
        commanded = self.commanded
        former = former_preset_values(asked, self.named)

        def is_kept(key: str) -> bool:
            if key == _DECAY:  # It may have been stretched.
                return key not in self.overrides and stored[key] > asked[key]
            if key == BATCH_SIZE_KEY and self.fits_devices:
                return True
            if key == BACKBONE_KEY and self.chooses_backbone:
                return True
            if key in self.named:
                return False
            if key in commanded:  # It is kept only if it was set by hand.
                return stored[key] != run.manifest.commanded.get(key, asked[key])
            if key in former:
                return stored[key] == former[key]
            return key.startswith("decode.") or key in (BACKBONE_KEY, *ADDED_KEYS)

        if asked.keys() != stored.keys():  # It is another model, which the run will refuse.
            return self.config
        kept = {key: stored[key] for key in asked if stored[key] != asked[key] and is_kept(key)}
        config = _changed(self.config, kept)
        if shown := {k: v for k, v in kept.items() if k.startswith("decode.") or k in commanded}:
            console.print(f"keeping the run's {_listed(shown)}; to change one, give its key")
        return pinned(with_lead_of(run, config), run.manifest.backbone_revision)


def with_lead_of(run: Run, config: Config) -> Config:
    """Fills in the lead that the run found, which a command may omit or spell in another case."""
    lead = run.config.data.lead
    if lead is None or fold(config.data.lead) in (None, fold(lead)):
        return config.with_data(lead=lead)
    return config


def _safety_settings(folder: Path) -> dict[str, Any]:
    """Reads them from config.yaml alone, since a run that is to be overwritten may be damaged."""
    settings = {}
    with suppress(InputError):
        settings = with_current_names(read_stored(folder / CONFIG))
    safety = {key: settings[key] for key in _SAFETY_KEYS if settings.get(key) not in (None, "")}
    if sheet := safety.get("decode.replies"):
        safety["decode.replies"] = str((folder / str(sheet)).resolve())
    return safety


def _changed(config: Config, changes: Overrides) -> Config:
    """Applies changes. Keys that were never set stay unset, which `config_for_sheet` relies on."""
    given = flatten(config.model_dump(exclude_unset=True)) | {"model.name": config.model.name}
    return build_config(given | dict(changes))


def _listed(settings: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={'null' if value is None else value}" for key, value in settings.items()
    )
