"""A grid's tables: each system's mean over seeds, with the variance of test set and training.

Conversations are resampled as in `compare`. To each resample is added a draw of the mean's error
between seeds, by Student's t. Three seeds say little about their variance and one says nothing, so
the variance is pooled over all systems that have several.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from zlib import crc32

import numpy as np

from focusjax.apps.grid.plan import Grid
from focusjax.apps.grid.records import CellScores
from focusjax.apps.tables import Table, with_interval
from focusjax.evaluation.intervals import RESAMPLES, Bootstrap, Estimate
from focusjax.evaluation.score_names import LABELS


class Estimates:
    def __init__(
        self, records: Mapping[str, Sequence[CellScores]], trained: Collection[str]
    ) -> None:
        self.records = records
        self._trained = trained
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
            name: [self._of_seed(record, key) for record in records]
            for name, records in self.records.items()
            if records and all(key in r.counts or key in r.whole for r in records)
        }
        sum_of_squares = sum(len(runs) * np.var([e.value for e in runs]) for runs in seeds.values())
        dof = sum(len(runs) - 1 for runs in seeds.values())
        std = np.sqrt(sum_of_squares / np.random.default_rng(0).chisquare(max(dof, 1), RESAMPLES))

        def mean(name: str, runs: list[Estimate]) -> Estimate:
            noise = np.random.default_rng(crc32(name.encode())).normal(size=RESAMPLES)
            error = noise * std / np.sqrt(len(runs)) if name in self._trained else 0.0
            resampled = np.mean([e.resampled for e in runs], axis=0) + error
            return Estimate(float(np.mean([e.value for e in runs])), resampled)

        return {name: mean(name, runs) for name, runs in seeds.items()}


def verdict(difference: Estimate) -> str:
    low, high = difference.interval
    if low == high:  # Its variance is unknown, as for Inter-Dist with one seed.
        return "undecided"
    return "held" if low > 0 else "not held" if high < 0 else "undecided"


def _cell(estimate: Estimate | None, has_interval: bool = True) -> str:
    if estimate is None:
        return ""
    return with_interval(estimate.value, estimate.interval if has_interval else None)


def grid_tables(grid: Grid, estimates: Estimates) -> Iterator[Table]:
    """Yields the score tables, the claims and the signature. Only a first score has an interval."""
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
            outcome = verdict(gap) if gap else "not measured"
            rows.append(
                [claim.says, " minus ".join(pair), LABELS[claim.score], _cell(gap), outcome]
            )
    if rows:
        yield Table("Claims", [["claim", "difference", "score", "95% interval", "verdict"], *rows])

    signatures = {record.signature for records in estimates.records.values() for record in records}
    yield Table(max(signatures, key=len, default=""), [])
