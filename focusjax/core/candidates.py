"""A suggested reply, and the line of JSON that holds one input's suggestions."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from focusjax.core.files import write_whole

TOP = 3  # Both papers score three candidates.


class Candidate(BaseModel):
    """One suggested reply.

    Attributes:
        text: the reply.
        focus: the focus that it was written for, or None if the model has no focuses.
        probability: the ranker's probability of that focus, or None likewise.
        score: the decoder's log-probability, divided by the length penalty; or the worth by which
            a model that reranks its replies chose it.
        focus_words: the input's words or phrases that it focused on, heaviest first. It is None
            if the model has no word-level focus, and empty if that lay on no word in particular.
        confidence: from 0 to 1. In `frg_lm` it is the judge's estimate that the reply fits. In
            other models it is how much of what will really be said the reply is expected to
            share. It is 1 for an approved reply that a trigger phrase put first.
    """

    model_config = ConfigDict(frozen=True)

    text: str
    focus: str | None = None
    probability: float | None = None
    score: float | None = None
    focus_words: tuple[str, ...] | None = None
    confidence: float | None = None


def in_rankers_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    """A judge may have put a less likely focus first."""
    return sorted(candidates, key=lambda candidate: -(candidate.probability or 0))


class Prediction(BaseModel):
    id: str | int
    candidates: list[Candidate]  # The best comes first.


def write_predictions(
    path: Path, ids: Iterable[str], candidates: Iterable[Sequence[Candidate]]
) -> None:
    lines = (
        Prediction(id=input_id, candidates=list(replies)).model_dump_json() + "\n"
        for input_id, replies in zip(ids, candidates, strict=True)
    )
    write_whole(path, "".join(lines).encode())
