"""A suggested reply, and the line of JSON that holds one input's suggestions."""

from pydantic import BaseModel, ConfigDict


class Candidate(BaseModel):
    """One suggested reply.

    Attributes:
        text: the reply.
        focus: the focus that it was written for, or None if the model has no focuses.
        probability: the ranker's probability of that focus, or None likewise.
        score: the decoder's log-probability, divided by the length penalty.
    """

    model_config = ConfigDict(frozen=True)

    text: str
    focus: str | None = None
    probability: float | None = None
    score: float | None = None


class Prediction(BaseModel):
    id: str | int
    candidates: list[Candidate]  # best first
