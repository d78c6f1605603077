"""What is fitted to a run's best checkpoint once training has ended, and the file that holds it."""

import io
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from focusjax.core.errors import naming_if_damaged
from focusjax.inference.confidence import ConfidenceModel
from focusjax.inference.final_ranker import FinalRanker
from focusjax.inference.phrases import Phrases


@dataclass(frozen=True)
class Fitted:
    confidence: ConfidenceModel = field(default_factory=ConfidenceModel)
    ranker: FinalRanker | None = None
    phrases: Phrases | None = None

    def to_bytes(self) -> bytes:
        arrays = asdict(self.confidence)
        for name, part in (("ranker", self.ranker), ("phrases", self.phrases)):
            arrays |= {f"{name}/{key}": x for key, x in asdict(part).items()} if part else {}
        np.savez_compressed(content := io.BytesIO(), **arrays)
        return content.getvalue()

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        parts: dict[str, dict[str, Any]] = {"": {}, "ranker": {}, "phrases": {}}
        with naming_if_damaged(path), np.load(io.BytesIO(path.read_bytes())) as arrays:
            for name, array in arrays.items():
                part, _, key = name.rpartition("/")
                parts[part][key] = array if array.ndim else array.item()
            return cls(
                ConfidenceModel(**parts[""]),
                FinalRanker(**parts["ranker"]) if parts["ranker"] else None,
                Phrases(**parts["phrases"]) if parts["phrases"] else None,
            )
