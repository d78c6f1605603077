"""Keeps results.json, which has an entry for each part and is rewritten after each row."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from focusjax.core.files import write_whole


@dataclass(frozen=True)
class Results:
    out: Path
    part: str

    def begin(self) -> None:
        """Replaces any earlier attempt at this part."""
        self._write({"outcome": "unfinished", "rows": []})

    def note(self, **facts: Any) -> None:
        self._write(self._all()[self.part] | facts)

    def add(self, row: dict[str, Any]) -> None:
        print(json.dumps(row, ensure_ascii=False))
        self.note(rows=[*self._all()[self.part]["rows"], row])

    def _all(self) -> dict[str, Any]:
        path = self.out / "results.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _write(self, entry: dict[str, Any]) -> None:
        text = json.dumps(self._all() | {self.part: entry}, indent=1, ensure_ascii=False)
        write_whole(self.out / "results.json", f"{text}\n".encode())
