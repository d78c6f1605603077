"""An export: a run folder with the best weights in one file, and nothing of its owner's machine."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import numpy as safetensors
from safetensors import safe_open

from focusjax.core.errors import InputError, naming_if_damaged
from focusjax.core.files import staged_folder
from focusjax.corpus.approved import read_approved
from focusjax.corpus.records import label_in
from focusjax.corpus.spreadsheets import sheet_bytes
from focusjax.focuses.labeller import Labeller, Linear, TfIdf
from focusjax.models.base import Params
from focusjax.runs.backbones import backbone_of, with_backbone
from focusjax.runs.checkpoints import Checkpoints, Progress, checksum, vocabulary_checksum
from focusjax.runs.folder import CONFIDENCE, MANIFEST, METRICS, NAMES, logged
from focusjax.runs.presets import overridden
from focusjax.runs.run import Run
from focusjax.tokens.codec import Codec

WEIGHTS = "model.safetensors"
CARD = "README.md"
_SHEET = "replies.csv"
_IDF_GAP = 1.0  # It separates a term of five replies or more from a term of one.

# They name the owner's files, or values in the owner's data.
_PRIVATE_KEYS = "data.labels", "data.leave_out", "train.start_from", "train.word_vectors"


def best_weights(run: Run) -> tuple[Progress, Params]:
    """Returns the weights that write replies, from an export's file or from the checkpoints."""
    if not run.manifest.exported:
        return Checkpoints(run.folder).best()
    with naming_if_damaged(run.folder / WEIGHTS) as path, safe_open(path, "numpy") as file:
        flat = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = json.loads(file.metadata()["focusjax"])
        if metadata["checksums"] != [checksum(flat), vocabulary_checksum(run.folder)]:
            raise ValueError("its numbers are not those that were saved with this vocabulary")
        return Progress(**metadata["progress"]), unflatten_dict(flat, sep="/")


def write_export(run: Run, progress: Progress, params: Params, card: str, out: Path) -> None:
    """Writes the folder whole or not at all. It is made to be shared, and so is not private."""
    with staged_folder(out, last=MANIFEST) as folder:
        files = _shareable(run).files() | {CARD: card.encode()}
        for name in (NAMES, CONFIDENCE):
            if (run.folder / name).exists():
                files[name] = (run.folder / name).read_bytes()
        # It holds the losses from which `report` draws its curves.
        files[METRICS] = "".join(f"{json.dumps(line)}\n" for line in logged(run.folder)).encode()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        if run.config.decode.replies:  # Without it, the export would write freely.
            _write_approved_rows(run.folder / run.config.decode.replies, folder / _SHEET)
        flat = {k: np.asarray(x, order="C") for k, x in flatten_dict(params, sep="/").items()}
        checksums = [checksum(flat), vocabulary_checksum(folder)]
        metadata = json.dumps({"progress": asdict(progress), "checksums": checksums})
        (folder / WEIGHTS).write_bytes(safetensors.save(flat, {"focusjax": metadata}))


def _shareable(run: Run) -> Run:
    sheet = {"decode.replies": _SHEET} if run.config.decode.replies else {}
    config = overridden(run.config, dict.fromkeys(_PRIVATE_KEYS) | sheet)
    backbone = Path(backbone_of(config))
    if run.manifest.backbone_checksum and backbone.is_absolute():
        config = with_backbone(config, run.manifest.backbone_revision or backbone.name)
    manifest = replace(
        run.manifest, data_path="", exported=True, run_id=None, command_ids=(), commanded={}
    )
    codec = run.codec if run.manifest.exported else without_rare_terms(run.codec)
    return replace(run, codec=replace(codec, config=config), manifest=manifest)


def without_rare_terms(codec: Codec) -> Codec:
    """Prunes the labeller, whose terms would include a name that one training reply holds."""
    if codec.labeller is None:
        return codec
    terms, linear = codec.labeller.terms, codec.labeller.linear
    is_common = terms.idf <= terms.idf.max() - _IDF_GAP
    is_common[terms.idf.argmin()] = True  # A labeller cannot be empty.
    common_terms = TfIdf(terms.names[is_common], terms.idf[is_common])
    labeller = Labeller(common_terms, Linear(linear.weights[is_common], linear.bias))
    return replace(codec, labeller=labeller)


def _cell_of(triggers: Sequence[str]) -> str:
    cell = "; ".join(triggers)
    return f"{cell};" if cell and label_in(cell) is None else cell  # Alone, "none" reads as empty.


def _write_approved_rows(sheet: Path, out: Path) -> None:
    """Writes the rows alone, as the sheet may hold hidden tabs, notes and its author's name."""
    rows = read_approved(sheet)
    cells = ([row.text, row.focus or "", _cell_of(row.triggers)] for row in rows)
    escaped = csv.reader(io.StringIO(sheet_bytes(cells).decode("utf-8-sig"), newline=""))
    with out.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerow(["text", "focus", "triggers"])
        # Without quotes, a cell could pass for the rest of a text that a comma has cut.
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(escaped)
    for row, copy in zip_longest(rows, read_approved(out)):
        if copy is None or row != copy._replace(line=row.line):
            raise InputError(
                f"{sheet}, line {row.line}: this row would change when saved as CSV; "
                "shorten its triggers, or spread them over several rows"
            )
