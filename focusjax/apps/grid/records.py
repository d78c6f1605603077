"""A finished cell: its counts for each conversation. It holds no text, so it can be published."""

import gzip
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from focusjax.apps.grid.cells import Cell
from focusjax.core.files import gzipped, write_whole
from focusjax.evaluation.floors import signature
from focusjax.evaluation.intervals import by_conversation
from focusjax.evaluation.scores import tally, whole_split_scores
from focusjax.evaluation.slow_scores import SlowScores, is_bert
from focusjax.evaluation.systems import read_candidates
from focusjax.runs.folder import PREDICTIONS


class CellScores(BaseModel):
    system: str
    hash: str
    settings: dict[str, Any]
    device: str
    signature: str
    asked: list[str]  # which a system may lack, as one without focuses does their accuracy
    whole: dict[str, float]
    counts: dict[str, list[list[float]]]  # [count, conversation], in the order of their ids

    @classmethod
    def measure(cls, cell: Cell, slow: SlowScores) -> Self:
        examples = cell.task.examples
        candidates = read_candidates(cell.folder / PREDICTIONS, examples, cell.task.split)
        tallies = tally(examples, candidates) | slow.tally(candidates, cell.wanted)
        with_bert = any(map(is_bert, cell.wanted))
        return cls(
            system=cell.name,
            hash=cell.hash,
            settings=cell.identity,
            device=cell.device(),
            signature=signature(examples) + f" {slow.bert_signature}" * with_bert,
            asked=sorted(cell.wanted),
            whole=whole_split_scores(candidates),
            counts={
                key: by_conversation(examples, counts).T.round(3).tolist()
                for key, counts in (tallies | cell.focus_use()).items()
            },
        )

    @classmethod
    def find(cls, folder: Path, cell: Cell, slow: SlowScores) -> Self | None:
        """The cell's record, if it is of these settings and this data, and has what is wanted."""
        try:
            record = cls.model_validate_json(gzip.decompress(_path(folder, cell).read_bytes()))
        except (OSError, EOFError, ValidationError):
            return None
        same_bert = slow.bert_signature in record.signature or not any(map(is_bert, cell.wanted))
        complete = cell.wanted <= {*record.asked, *record.counts, *record.whole}
        return record if record.hash == cell.hash and same_bert and complete else None

    def save(self, folder: Path, cell: Cell) -> None:
        write_whole(_path(folder, cell), gzipped(self.model_dump_json().encode()))


def _path(folder: Path, cell: Cell) -> Path:
    return folder / f"{cell.label}.json.gz"
