"""`focusjax export` writes a run's weights for other people, with a model card."""

import json
from pathlib import Path, PurePath

import jax
import yaml

from focusjax import __version__
from focusjax.apps.tables import Table, markdown, score_rows
from focusjax.core.config import is_class_path
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.files import check_empty
from focusjax.core.settings import Overrides, flatten
from focusjax.evaluation.evaluate import Evaluation
from focusjax.evaluation.floors import Report
from focusjax.evaluation.score_names import LABELS
from focusjax.inference.responder import Responder
from focusjax.runs.backbones import BACKBONE_KEY, backbone_of, license_of
from focusjax.runs.export import best_weights, write_export
from focusjax.runs.run import Run

_CARD = """\
---
{metadata}---

# A focusjax model that suggests replies

{facts}## Use

```python
import focusjax

model = focusjax.load("this/folder"{overrides})
print(model.suggest({example!r}))
```

`focusjax chat`, `serve` and `generate` take this folder too, and so does `train.start_from`.

## Scores

{scores}## Limits

Its suggestions can be wrong, so a person must check each one. The weights, the
vocabulary and any labeller come from the training text and can give parts of it away.
"""


def export(folder: Path, out: Path, data: Path | None, split: str, overrides: Overrides) -> None:
    """Writes the export. The overrides become its settings."""
    check_empty(out)
    trained = Run.open(folder, overrides)
    run = trained.for_decoding(overrides)
    if run.config.seed != trained.config.seed:
        raise InputError("an export keeps the run's seed, which split its data; drop seed")
    for key, value in flatten(run.config.model.model_dump(), "model.").items():
        if not (isinstance(value, str | PurePath) and PurePath(value).is_absolute()):
            continue
        if key == BACKBONE_KEY and run.manifest.backbone_checksum:
            if not run.manifest.backbone_revision:
                console.print(f"the export has no backbone, so its users must add {key}=FOLDER")
        else:
            console.print(f"the model needs {key}={value}, so that path stays in the export")
    sheet = Responder(run).sheet if run.config.decode.replies else None  # A bad one is refused.
    progress, params = best_weights(run)
    try:
        scores = _scores(Evaluation(folder, data, split, overrides).full_report(), split)
    except InputError as error:
        if data:
            raise
        console.print(f"the card has no scores of replies, because {error}")
        scores = "Its replies were not scored, as its data was not at hand.\n\n"
    if best_weights(run)[0] != progress:
        raise InputError(f"{folder} has trained on meanwhile; pause its training, and export again")

    backbone = backbone_of(run.config)
    hub_fields = _backbone_metadata(run)
    license_name = str(
        hub_fields.get("license_name", hub_fields.get("license", "see its own page"))
    )
    facts = {
        "model": run.config.model.name,
        "needs the package": run.package or "",
        "needs the backbone": run.manifest.backbone_revision or PurePath(backbone).name,
        "the backbone's licence": license_name if backbone else "",
        "parameters": f"{sum(leaf.size for leaf in jax.tree.leaves(params)):,}",
        "updates": f"{progress.step:,}",
        "speaks as": run.config.data.lead or "",
        "other speakers": ", ".join(run.other_speakers),
        "focuses": ", ".join(run.focuses),
        "suggests only": f"the {counted(len(sheet.rows), 'row')} of replies.csv; the scores are "
        "of those rows, and a value that one holds counts as invented"
        if sheet
        else "",
        "validation loss": f"{progress.best_figures['bound']:.3f} nats per token"
        if progress.best_figures
        else "",
        "exported by": f"focusjax {__version__}",
    }
    rows = [["fact", "value"], *([name, value] for name, value in facts.items() if value)]
    turns = [{"speaker": name, "text": "..."} for name in run.other_speakers[:1]]
    facts_table = markdown(Table("All of its settings are in config.yaml.", rows))
    needs_folder = backbone and not run.manifest.backbone_revision
    overrides = {BACKBONE_KEY: "the/backbone"} if needs_folder else {}
    overrides |= run.config.model_name if is_class_path(run.config.model.name) else {}
    metadata = {"library_name": "focusjax", "pipeline_tag": "text-generation", **hub_fields}
    card = _CARD.format(
        metadata=yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True),
        facts=facts_table,
        overrides=f", {json.dumps(overrides)}" if overrides else "",
        example=turns or "...",
        scores=scores,
    )
    write_export(run, progress, params, card, out)
    size = sum(path.stat().st_size for path in out.iterdir() if path.is_file())
    console.print(f"wrote the weights of step {progress.step} to {out} ({size / 1e6:.1f} MB)")


def _backbone_metadata(run: Run) -> dict[str, str | list[str]]:
    """Returns the fields that the Hub reads. A folder has no name there; no licence is guessed."""
    if not (backbone := backbone_of(run.config)):
        return {}
    revision = run.manifest.backbone_revision
    terms = license_of(backbone)
    if not terms:
        console.print(f"found no licence of {backbone}, so the card names none; add it by hand")
    return {"base_model": revision.partition("@")[0], **terms} if revision else terms


def _scores(report: Report, split: str) -> str:
    systems = {"this model": report, **report["floors"]}
    rows = score_rows(systems, (key for key in LABELS if key in report))
    title = f"On {counted(report['examples'], f'{split} example')}."
    if report["floors"]:
        title += " The other columns are floors, which learn nothing."
    table = markdown(Table(title, [["score", *systems], *rows]))
    return f"{table}Signature: `{report['signature']}`\n\n"
