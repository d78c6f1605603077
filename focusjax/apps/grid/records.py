"""A finished cell's counts for each conversation. They hold no text, so they can be published."""

import gzip
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from focusjax.apps.grid.cells import Cell, Task
from focusjax.core.files import gzipped, write_whole
from focusjax.evaluation.floors import signature
from focusjax.evaluation.intervals import by_conversation
from focusjax.evaluation.scores import tally, whole_split_scores
from focusjax.evaluation.slow_scores import SlowScores
from focusjax.evaluation.systems import read_candidates
from focusjax.runs.folder import PREDICTIONS
from focusjax.runs.migrations import former_settings, with_current_names


class CellScores(BaseModel):
    system: str
    hash: str
    settings: dict[str, Any]
    resolved: dict[str, Any] | None = None  # It includes the defaults. Older results lack it.
    device: str
    signature: str
    asked: list[str]  # A system may lack some, such as the accuracy of focuses.
    whole: dict[str, float]
    counts: dict[str, list[list[float]]]  # Each is [count, conversation], in the order of the ids.

    @classmethod
    def measure(cls, cell: Cell, slow: SlowScores) -> Self:
        examples = cell.task.examples
        candidates = read_candidates(cell.folder / PREDICTIONS, examples, cell.task.split)
        tallies = tally(examples, candidates) | slow.tally(candidates, cell.wanted)
        return cls(
            system=cell.name,
            hash=cell.hash,
            settings=cell.identity,
            resolved=cell.resolved_when_run(),
            device=cell.device(),
            signature=signature(examples) + slow.signature_suffix(cell.wanted),
            asked=sorted(cell.wanted),
            whole=whole_split_scores(candidates),
            counts={
                key: by_conversation(examples, counts).T.round(3).tolist()
                for key, counts in (tallies | cell.focus_use()).items()
            },
        )

    @classmethod
    def find(cls, folder: Path, cell: Cell, slow: SlowScores) -> Self | None:
        """Returns the cell's record, if its settings and data match and it has the scores."""
        try:
            record = cls.model_validate_json(gzip.decompress(_path(folder, cell).read_bytes()))
        except (OSError, EOFError, ValidationError):
            return None
        same_bert = slow.signature_suffix(cell.wanted) in record.signature
        complete = cell.wanted <= {*record.asked, *record.counts, *record.whole}
        return record if record.hash == cell.hash and same_bert and complete else None

    def stale_settings(self, cell: Cell) -> list[str]:
        """Describes the defaults that have changed since scoring, which the hash leaves out."""
        explicit = {*self.settings, *(f"data.{key}" for key in self.settings)}
        former = self.resolved or former_settings(cell.configured, explicit)
        former = former_settings(cell.resolved, ()) | with_current_names(former)
        return [
            f"{key} was {former[key]}, and is {value}"
            for key, value in cell.resolved.items()
            if former[key] != value
        ]

    def without_overlap(self, task: Task) -> Self:
        """Drops the leaked conversations, which a record keeps so that its split is unchanged."""
        if not task.overlap.left_out:
            return self
        ids = np.unique([example.conversation_id for example in task.examples])
        is_kept = ~np.isin(ids, list(task.overlap.left_out))
        counts = {key: np.array(rows)[:, is_kept].tolist() for key, rows in self.counts.items()}
        scored = signature(task.overlap.without(task.examples))
        renewed = self.signature.replace(signature(task.examples), scored)
        return self.model_copy(update={"counts": counts, "signature": renewed})

    def save(self, folder: Path, cell: Cell) -> None:
        write_whole(_path(folder, cell), gzipped(self.model_dump_json().encode()), private=False)


def _path(folder: Path, cell: Cell) -> Path:
    return folder / f"{cell.label}.json.gz"
