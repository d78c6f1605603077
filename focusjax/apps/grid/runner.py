"""Runs the cells that have no record yet, and writes the report. Processes can share the work."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from focusjax.apps import plots
from focusjax.apps.grid.cells import Cell, Task, cells_of, slug
from focusjax.apps.grid.estimates import Estimates, grid_tables
from focusjax.apps.grid.plan import Grid
from focusjax.apps.grid.records import CellScores
from focusjax.apps.tables import Table, latex, markdown
from focusjax.apps.torch_baselines import MODULES, open_bertscore, release_gpu_memory
from focusjax.core.config import ReadingConfig
from focusjax.core.console import console
from focusjax.core.errors import InputError, require_extra
from focusjax.core.files import write_whole
from focusjax.core.seals import is_replaceable, sealed
from focusjax.core.settings import Overrides, checked
from focusjax.corpus.examples import Example, prompt
from focusjax.corpus.records import Record
from focusjax.evaluation.score_names import LABELS
from focusjax.evaluation.slow_scores import SlowScores, is_bert
from focusjax.inference.responder import Request
from focusjax.runs.folder import has_checkpoint
from focusjax.runs.migrations import UNSEALED_GRID_FILES

_READING_KEYS = "data.encoding", "data.columns.", "data.leave_out", "data.split", "data.lead"
_REPORTS = _MARKDOWN, _LATEX = "report.md", "report.tex"
_FOCUS_MAPS = "focus_and_attention.svg"


def open_cells(grid: Grid, data: Path, out: Path, split: str, overrides: Overrides) -> list[Cell]:
    """Reads the corpus with the overrides that concern it. The rest apply to every preset."""
    if "seed" in overrides:
        raise InputError("a grid's seeds are in its file; change them there")
    _check_replaceable(grid, out)
    reading = {key: value for key, value in overrides.items() if key.startswith(_READING_KEYS)}
    # The published results have this split, and a grid's corpus does not grow.
    config = checked(ReadingConfig, {"data.split": "shuffled"} | reading)
    task = Task.read(data, split, config.data, out / "runs")
    return cells_of(grid, task, {k: v for k, v in overrides.items() if k not in reading})


def _check_replaceable(grid: Grid, out: Path) -> None:
    names = [*_REPORTS, *(f"{slug(curve.title)}.svg" for curve in grid.curves)]
    has_scores = any(out.glob("scores/*/*.json.gz"))
    for name in (*names, _FOCUS_MAPS) if grid.focus_maps else names:
        signs = [UNSEALED_GRID_FILES[Path(name).suffix]] if has_scores else []
        if not is_replaceable(out / name, *signs):
            raise InputError(
                f"{out} has a report, {name}, that this grid did not write or that was edited; "
                "move it, or choose another --out"
            )


def run_cells(cells: Sequence[Cell], scores: Path, slow: SlowScores) -> None:
    missing = [cell for cell in cells if not CellScores.find(scores, cell, slow)]
    if any(cell.system.pretrained or any(map(is_bert, cell.wanted)) for cell in missing):
        require_extra("pretrained", *MODULES)
    # The first pass skips cells that another process holds. The second waits, or takes them over.
    for blocking in (False, True):
        for number, cell in enumerate(missing, start=1):
            with suppress(Timeout), _lock(cell, blocking):
                if CellScores.find(scores, cell, slow):
                    continue
                console.print(f"cell {number} of {len(missing)}: {cell.name}, seed {cell.seed}")
                predict(cell, blocking)
                CellScores.measure(cell, slow).save(scores, cell)
                release_gpu_memory()


def predict(cell: Cell, blocking: bool) -> None:
    if cell.origin and not has_checkpoint(cell.folder):
        with _lock(cell.origin, blocking):
            cell.origin.train()
    cell.predict()


def _lock(cell: Cell, blocking: bool) -> FileLock:
    cell.task.make_work_folder()
    return FileLock(f"{cell.folder}.lock", blocking=blocking)


def run_grid(
    grid: Grid,
    cells: Sequence[Cell],
    out: Path,
    only: Collection[str],
    bert_model: str | None,
    post: str | None,
) -> list[Table]:
    if unknown := [name for name in only if name not in grid.systems]:
        raise InputError(f"--only {unknown[0]}: choose from {', '.join(grid.systems)}")
    task = cells[0].task
    scores = out / "scores" / task.split
    slow = SlowScores(task.examples, bert_model, open_bertscore)
    notices = list(filter(None, [task.overlap.notice]))
    scores.mkdir(parents=True, exist_ok=True)
    run_cells([cell for cell in cells if cell.name in (only or grid.systems)], scores, slow)

    records: dict[str, list[CellScores]] = {name: [] for name in grid.systems}
    for cell in cells:
        if record := CellScores.find(scores, cell, slow):
            records[cell.name].append(record.without_overlap(task))
            if changes := "; ".join(record.stale_settings(cell)):
                notices.append(f"{cell.name}, seed {cell.seed}, is stale: {changes}")
                console.print(
                    f"{notices[-1]}. To run it again, delete {scores / cell.label}.json.gz "
                    f"and {cell.folder}"
                )
    estimates = Estimates(records, [n for n, system in grid.systems.items() if system.is_trained])
    tables = list(grid_tables(grid, estimates))
    written = [*tables, *(Table(notice, []) for notice in notices)]
    example = prompt(Record(post=post)) if post else task.examples[0]
    files = _curves(grid, estimates) | _focus_maps(grid, cells, example)
    pictures = "".join(f"![{Path(name).stem}]({name})\n\n" for name in files)
    files[_MARKDOWN] = "".join(map(markdown, written)) + pictures
    files[_LATEX] = "".join(map(latex, written))
    task.make_work_folder()
    with FileLock(task.work / "report.lock"):
        _check_replaceable(grid, out)
        for name, text in files.items():
            content = sealed(out / name, f"{text.rstrip()}\n\n".encode())
            write_whole(out / name, content, private=False)
    console.print(f"wrote {', '.join(files)} to {out}")
    return tables


def _curves(grid: Grid, estimates: Estimates) -> dict[str, str]:
    return {
        f"{slug(curve.title)}.svg": plots.score_curves(
            curve.axis,
            {
                LABELS[key]: {x: estimates.get(name, key) for x, name in curve.points.items()}
                for key in curve.scores
            },
        )
        for curve in grid.curves
    }


def _focus_maps(grid: Grid, cells: Sequence[Cell], example: Example) -> dict[str, str]:
    """Plots only the systems whose runs are present, since a record holds no weights."""
    first = {cell.name: cell for cell in reversed(cells)}
    explained = {
        name: first[name].responder().explain([Request(example)])[0]
        for name in grid.focus_maps
        if has_checkpoint(first[name].folder)
    }
    return {_FOCUS_MAPS: plots.focus_maps(explained)} if explained else {}
