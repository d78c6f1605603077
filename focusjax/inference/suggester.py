"""`focusjax.load`: a trained run, ready to suggest replies."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from focusjax.core.candidates import Candidate
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import prompt
from focusjax.corpus.records import checked_record
from focusjax.inference.responder import Predictor
from focusjax.runs.run import Run


def load(run: str | Path, overrides: Overrides | None = None) -> "Suggester":
    """Open a run folder. `overrides` may set `seed`, `model.precision` and `decode.*`."""
    return Suggester(Predictor(Run.open(Path(run)).for_decoding(overrides or {})))


class Suggester:
    """A trained model. Get one from `focusjax.load`."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def focuses(self) -> tuple[str, ...]:
        """The focuses that the model can write for. Empty if it has none."""
        return self._predictor.focuses

    def suggest(
        self,
        turns_or_post: str | Sequence[Mapping[str, Any]],
        top: int = 3,
        *,
        focus: str | None = None,
        dwell_on: str | Sequence[str] = (),
    ) -> list[Candidate]:
        """Replies to a post, or to turns with a "speaker" and a "text" each, best first.

        FRG gives its best reply for each of the `top` likeliest focuses; with `focus`, or with no
        focuses, its `top` best replies. The CVAE gives `top` samples. `dwell_on` names words of the
        input that the replies should attend to.
        """
        field = "post" if isinstance(turns_or_post, str) else "turns"
        record = checked_record({field: turns_or_post})
        words = [dwell_on] if isinstance(dwell_on, str) else dwell_on
        return self._predictor.predict([prompt(record)], top, focus, words)[0]
