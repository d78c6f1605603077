"""The schema of a grid's YAML file."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, ValidationError, model_validator

from focusjax.core.config import Section
from focusjax.core.errors import InputError
from focusjax.core.settings import find_yaml, read_yaml, shipped
from focusjax.corpus.records import describe
from focusjax.evaluation.score_names import check_score

GRIDS = shipped("configs/grids")

Score = Annotated[str, AfterValidator(check_score)]
Floor = Literal["random", "constant", "echo"]
FLOORS: tuple[Floor, ...] = "random", "constant", "echo"


class System(Section):
    preset: str | None = None  # It may also be a YAML file.
    pretrained: str | None = None
    retrieval: bool = False
    floor: Floor | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    seeds: tuple[NonNegativeInt, ...] = Field((0,), min_length=1)
    after: str | None = None  # Training starts from that system's run of the same seed.

    @model_validator(mode="after")
    def _check_kind_and_seeds(self) -> Self:
        if sum(map(bool, (self.preset, self.pretrained, self.retrieval, self.floor))) != 1:
            raise ValueError("give one of preset, pretrained, retrieval and floor")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is listed twice")
        return self

    @property
    def is_trained(self) -> bool:
        return bool(self.preset or self.pretrained)


class ScoreTable(Section):
    title: str
    scores: tuple[Score, ...]
    systems: tuple[str, ...]
    floors: bool = True

    @property
    def rows(self) -> tuple[str, ...]:
        return self.systems + FLOORS if self.floors else self.systems


class Curve(Section):
    title: str
    axis: str
    scores: tuple[Score, ...] = Field(min_length=1)
    points: dict[str, str]  # Each tick has a system.


class Claim(Section):
    says: str
    score: Score
    higher: tuple[tuple[str, str], ...]  # The first of each pair should score above the second.


class Grid(Section):
    settings: dict[str, Any] = Field(default_factory=dict)  # These apply to every preset.
    systems: dict[str, System]
    tables: tuple[ScoreTable, ...] = ()
    curves: tuple[Curve, ...] = ()
    claims: tuple[Claim, ...] = ()
    focus_maps: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_system_names(self) -> Self:
        for floor in FLOORS:
            self.systems.setdefault(floor, System(floor=floor))
        for name in (*(name for name, _ in self._uses()), *self.focus_maps):
            if name not in self.systems:
                raise ValueError(f"{name} is not among the systems")
        for place, (name, system) in enumerate(self.systems.items()):
            origin = dict(list(self.systems.items())[:place]).get(system.after or "")
            fits = origin and origin.preset and system.preset and {*system.seeds} <= {*origin.seeds}
            if system.after and not fits:
                raise ValueError(f"{name} must be after an earlier preset that has its seeds")
        return self

    def _uses(self) -> list[tuple[str, str]]:
        """Returns every pair of a system and a score that the grid shows."""
        return [
            *((name, key) for t in self.tables for name in t.rows for key in t.scores),
            *((name, key) for c in self.curves for name in c.points.values() for key in c.scores),
            *((name, c.score) for c in self.claims for pair in c.higher for name in pair),
        ]

    def scores_of(self, system: str) -> set[str]:
        return {key for name, key in self._uses() if name == system}


def load_grid(source: str) -> Grid:
    path = find_yaml(source, GRIDS, "grid")
    try:
        return Grid.model_validate(read_yaml(path))
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from None
