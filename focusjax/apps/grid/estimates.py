"""A grid's tables: each system's mean over seeds, with the luck of the test set and of training.

Conversations are resampled as in `compare`. To each resample is added a draw of the mean's error
between seeds, by Student's t. Three seeds say little of their own spread and one says nothing, so
the spread is pooled over all systems that have several.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from zlib import crc32

import numpy as np

from focusjax.apps.grid.plan import Grid
from focusjax.apps.grid.records import CellScores
from focusjax.apps.tables import Table, with_bounds
from focusjax.evaluation.intervals import RESAMPLES, Bootstrap, Estimate
from focusjax.evaluation.score_names import LABELS


class Estimates:
    def __init__(
        self, records: Mapping[str, Sequence[CellScores]], trained: Collection[str]
    ) -> None:
        self.records, self._trained = records, trained
        self._bootstrap = cache(Bootstrap)
        self.of_score = cache(self._of_score)

    def get(self, system: str, key: str) -> Estimate | None:
        return self.of_score(key).get(system)

    def _of_seed(self, record: CellScores, key: str) -> Estimate:
        if key in record.whole:
            return Estimate(record.whole[key], np.full(RESAMPLES, record.whole[key]))
        counts = np.array(record.counts[key]).T
        return self._bootstrap(len(counts)).estimate(key, counts)

    def _of_score(self, key: str) -> dict[str, Estimate]:
        seeds = {
            name: [self._of_seed(record, key) for record in own]
            for name, own in self.records.items()
            if own and all(key in record.counts or key in record.whole for record in own)
        }
        squares = sum(len(own) * np.var([e.value for e in own]) for own in seeds.values())
        freedom = sum(len(own) - 1 for own in seeds.values())
        spread = np.sqrt(squares / np.random.default_rng(0).chisquare(max(freedom, 1), RESAMPLES))

        def mean(name: str, own: list[Estimate]) -> Estimate:
            luck = np.random.default_rng(crc32(name.encode())).normal(size=RESAMPLES)
            error = luck * spread / np.sqrt(len(own)) * (name in self._trained)
            resampled = np.mean([e.resampled for e in own], axis=0) + error
            return Estimate(float(np.mean([e.value for e in own])), resampled)

        return {name: mean(name, own) for name, own in seeds.items()}


def verdict(difference: Estimate) -> str:
    low, high = difference.interval
    if low == high:  # nothing has measured its luck, as with Inter-Dist and one seed
        return "undecided"
    return "held" if low > 0 else "not held" if high < 0 else "undecided"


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
