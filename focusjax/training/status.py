"""How far a run has come, and which of its checkpoints writes the replies."""

from typing import NamedTuple, Self

from focusjax.models.registry import stages_of
from focusjax.runs.checkpoints import Checkpoints, Progress
from focusjax.runs.export import best_weights
from focusjax.runs.run import Run
from focusjax.training.loop import is_finished


class RunStatus(NamedTuple):
    stages: list[str]
    used: Progress  # This is the progress at the checkpoint that writes the replies.
    latest: Progress | None  # An export has none.
    is_finished: bool
    damaged: list[int]  # These are the steps of damaged checkpoints.

    @classmethod
    def of(cls, run: Run) -> Self:
        stages = stages_of(run.config, run.codec.vocabulary)
        names = [stage.name for stage in stages]
        if run.manifest.exported:
            return cls(names, best_weights(run)[0], None, False, [])
        checkpoints = Checkpoints(run.folder)
        (used, _) = checkpoints.best()
        latest = checkpoints.latest()
        finished = is_finished(latest, stages, run.config.train)
        return cls(names, used, latest, finished, sorted(checkpoints.damaged))
