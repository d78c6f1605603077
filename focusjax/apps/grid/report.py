"""A grid's tables of scores and of claims."""

from collections.abc import Iterator

from focusjax.apps.grid.estimates import Estimates, verdict
from focusjax.apps.grid.plan import Grid
from focusjax.apps.tables import Table, with_bounds
from focusjax.evaluation.intervals import Estimate
from focusjax.evaluation.score_names import LABELS


def _cell(estimate: Estimate | None, with_interval: bool = True) -> str:
    if estimate is None:
        return ""
    return with_bounds(estimate.value, estimate.interval if with_interval else None)


def grid_tables(grid: Grid, estimates: Estimates) -> Iterator[Table]:
    """The first score of a table has its interval."""
    for table in grid.tables:
        rows = [
            [
                name,
                *(_cell(estimates.get(name, key), key == table.scores[0]) for key in table.scores),
                str(len(estimates.records[name])) if grid.systems[name].is_trained else "",
            ]
            for name in table.rows
        ]
        yield Table(
            table.title, [["system", *map(LABELS.__getitem__, table.scores), "seeds"], *rows]
        )

    rows = []
    for claim in grid.claims:
        for pair in claim.higher:
            first, second = (estimates.get(name, claim.score) for name in pair)
            gap = first - second if first and second else None
            found = verdict(gap) if gap else "not measured"
            rows.append([claim.says, " less ".join(pair), LABELS[claim.score], _cell(gap), found])
    if rows:
        yield Table("Claims", [["claim", "difference", "score", "95% interval", "verdict"], *rows])

    signatures = {record.signature for own in estimates.records.values() for record in own}
    yield Table(max(signatures, key=len, default=""), [])
