"""An export: a run folder with the best weights in one file, and nothing of its owner's machine."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import numpy as safetensors
from safetensors import safe_open

from focusjax.core.errors import InputError, naming_if_damaged
from focusjax.core.files import write_whole
from focusjax.core.settings import flatten
from focusjax.models.base import Params
from focusjax.runs.backbones import BACKBONE_KEY
from focusjax.runs.checkpoints import Checkpoints, Progress, checksum, vocabulary_checksum
from focusjax.runs.folder import CONFIDENCE, METRICS, NAMES
from focusjax.runs.presets import overridden
from focusjax.runs.run import Run

WEIGHTS = "model.safetensors"
CARD = "README.md"
_SHEET = "replies.csv"

_PATH_KEYS = "data.labels", "train.start_from", "train.word_vectors"


def best_weights(run: Run) -> tuple[Progress, Params]:
    """Those that write replies, from an export's file or from the checkpoints."""
    if not run.manifest.exported:
        return Checkpoints(run.folder).best()
    with naming_if_damaged(run.folder / WEIGHTS) as path, safe_open(path, "numpy") as file:
        flat = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        notes = json.loads(file.metadata()["focusjax"])
        if notes["checksums"] != [checksum(flat), vocabulary_checksum(run.folder)]:
            raise ValueError("its numbers are not those that were saved with this vocabulary")
        return Progress(**notes["progress"]), unflatten_dict(flat, sep="/")


def check_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists, and is not an empty folder; choose another --out")


def write_export(run: Run, progress: Progress, params: Params, card: str, out: Path) -> None:
    """The folder appears whole, or not at all."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".focusjax-export-", dir=out.parent) as work:
        folder, manifest = (
            Path(work, "export"),
            replace(run.manifest, data_path="", exported=True, commanded={}),
        )
        config = overridden(run.config, dict.fromkeys(_PATH_KEYS))
        if sheet := config.decode.replies:  # without it, the export would write freely
            write_whole(folder / _SHEET, (run.folder / sheet).read_bytes())
            config = overridden(config, {"decode.replies": _SHEET})
        backbone = flatten(config.model_dump()).get(BACKBONE_KEY)
        if manifest.backbone_checksum and Path(str(backbone)).is_absolute():
            config = config.model_copy(
                update={
                    "model": config.model.model_copy(update={"backbone": Path(str(backbone)).name})
                }
            )
        replace(run.with_config(config), folder=folder, manifest=manifest).save()
        flat = {k: np.asarray(x, order="C") for k, x in flatten_dict(params, sep="/").items()}
        checksums = [checksum(flat), vocabulary_checksum(folder)]
        notes = json.dumps({"progress": asdict(progress), "checksums": checksums})
        (folder / WEIGHTS).write_bytes(safetensors.save(flat, {"focusjax": notes}))
        (folder / CARD).write_text(card, "utf-8")
        for name in (NAMES, CONFIDENCE, METRICS):  # the report draws its curves from the last
            if (run.folder / name).exists():
                (folder / name).write_bytes((run.folder / name).read_bytes())
        folder.replace(out)
