"""Both papers' human evaluations: blind rating sheets, with mean ratings and kappa."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from nltk.metrics.agreement import AnnotationTask
from pydantic import BaseModel, ValidationError

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.files import write_whole
from focusjax.corpus.spreadsheets import read_filled, sheet_bytes
from focusjax.evaluation.floors import Report
from focusjax.evaluation.scores import replies_of
from focusjax.evaluation.systems import Systems

SHEET, KEY = "sheet.csv", "key.json"
_REFERENCE = "the reference"


class Study(NamedTuple):
    replies: tuple[str, ...]  # These columns show the replies.
    scales: dict[str, range]  # Raters fill in these columns. The first word names the aspect.
    with_reference: bool


STUDIES = {
    "frg": Study(("reply",), {"rationality": range(1, 6), "fluency": range(1, 6)}, True),
    "cvae": Study(
        ("reply 1", "reply 2", "reply 3"),
        {**{f"quality {n}": range(3) for n in "123"}, "diversity": range(4)},
        False,
    ),
}


class Key(BaseModel):
    study: Literal["frg", "cvae"]
    systems: list[str]
    items: dict[str, str]  # This names the system behind each row.


def write_study(
    systems: Systems, name: Literal["frg", "cvae"], count: int, seed: int, folder: Path
) -> None:
    """Writes the sheet and its key. An input's rows stand together, in a random order."""
    if taken := [path for path in (folder / SHEET, folder / KEY) if path.exists()]:
        raise InputError(f"{taken[0]} exists, and ratings may depend on it; choose another --out")
    study = STUDIES[name]
    rng = random.Random(seed)
    examples = systems.examples
    replies = {system: replies_of(candidates) for system, candidates in systems.candidates.items()}
    if study.with_reference:
        replies[_REFERENCE] = [example.replies for example in examples]
    rows: list[list[str]] = []
    items = {}
    for row in rng.sample(range(len(examples)), min(count, len(examples))):
        for system in rng.sample(list(replies), len(replies)):
            texts = [*replies[system][row], *[""] * len(study.replies)][: len(study.replies)]
            cells = [examples[row].shown_history(), *texts]
            # The id hashes the content, so that a sheet cannot be read with another study's key.
            item = "item-" + hashlib.sha256(repr((len(rows), cells)).encode()).hexdigest()[:10]
            rows.append([item, *cells, *[""] * len(study.scales)])
            items[item] = system
    key = Key(study=name, systems=list(replies), items=items)
    sheet = sheet_bytes([["item", "history", *study.replies, *study.scales], *rows])
    write_whole(folder / KEY, key.model_dump_json(indent=1).encode())
    try:
        write_whole(folder / SHEET, sheet)
    except BaseException:
        (folder / KEY).unlink()  # It would block the next try.
        raise
    console.print(
        f"wrote {counted(len(rows), 'row')} to {folder / SHEET}; keep {KEY} from the raters"
    )


def _ratings(path: Path, key: Key) -> dict[tuple[str, str], int]:
    """Reads one rater's ratings, by item and column. An empty cell is no rating."""
    scales = STUDIES[key.study].scales
    ratings = {}
    lines = dict[str, int]()
    for line, cells in read_filled(path, ["item", *scales]):
        item = cells.pop("item")
        if item not in key.items or lines.setdefault(item, line) != line:
            raise InputError(
                f"{path}, line {line}: {item!r} is repeated or of another study; remove it"
            )
        for column, cell in cells.items():
            scale = scales[column]
            if (number := cell.removesuffix(".0")) in map(str, scale):
                ratings[item, column] = int(number)
            elif cell:
                raise InputError(
                    f"{path}, line {line}: {column} is {cell!r}; "
                    f"write a whole number from {scale[0]} to {scale[-1]}, or leave it blank"
                )
    if not ratings:
        raise InputError(f"{path} has no rating; fill in {', '.join(scales)}")
    return ratings


def _kappas(raters: Sequence[dict[tuple[str, str], int]], aspect: str) -> Report:
    """Returns the agreement on cells that all have rated. It is undefined if one never varies."""
    common = [
        cell for cell in raters[0] if cell[1].startswith(aspect) and all(cell in r for r in raters)
    ]
    if len(raters) < 2 or any(len({rater[cell] for cell in common}) < 2 for rater in raters):
        return {"rated_by_all": len(common), "cohen": None, "fleiss": None}
    task = AnnotationTask(
        [(n, cell, rater[cell]) for n, rater in enumerate(raters) for cell in common]
    )
    return {"rated_by_all": len(common), "cohen": task.kappa(), "fleiss": task.pi()}


def read_study(folder: Path, sheets: Sequence[Path]) -> Report:
    """Returns the report of `ratings read --json`, from one sheet for each rater."""
    try:
        key = Key.model_validate_json((folder / KEY).read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{folder} has no readable {KEY}; name the --out of `ratings write`"
        ) from None
    raters = [_ratings(path, key) for path in dict.fromkeys(sheets)]
    by_system: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in key.systems}
    for (item, column), rating in (pair for rater in raters for pair in rater.items()):
        by_aspect = by_system[key.items[item]]
        aspect = column.split()[0]
        by_aspect[aspect].append(rating)
        if aspect == "quality":
            by_aspect["acceptable"].append(rating >= 1)
            by_aspect["good"].append(rating == 2)
    aspects = dict.fromkeys(column.split()[0] for column in STUDIES[key.study].scales)
    return {
        "raters": len(raters),
        "means": {
            name: {a: fmean(x) for a, x in by_aspect.items()}
            for name, by_aspect in by_system.items()
        },
        "kappa": {aspect: _kappas(raters, aspect) for aspect in aspects},
    }
