"""The requests and responses of the JSON API, from which its OpenAPI description is made."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from focusjax.core.candidates import Candidate
from focusjax.corpus.examples import Example, prompt
from focusjax.corpus.records import Label, Record, Text, Turn, Typed, checked_record
from focusjax.inference.explanations import Explanation

_MAX_TURNS = 1000
_MAX_WORDS = 100
_DIGITS = 4
CHOICE_ID = "^[0-9a-f]{32}$"


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class SentTurn(BaseModel):
    speaker: Text
    text: Text


class _Input(_Request):
    turns: list[SentTurn] | None = Field(None, max_length=_MAX_TURNS)
    post: Text | None = Field(None, description="A single message, in place of turns.")

    def example(self) -> Example:
        return prompt(self._record())

    def history(self) -> tuple[Turn, ...]:
        """Returns the turns. Unlike an example's, there may be none."""
        return self._record().spoken

    def _record(self) -> Record:
        return checked_record(self.model_dump(include={"turns", "post"}))


class Question(_Input):
    top: int | None = Field(None, ge=1, description="At most the server's --top, the default.")
    focus: Text | None = Field(None, description="Write every suggestion for this focus.")
    dwell_on: list[Text] = Field(
        [], max_length=_MAX_WORDS, description="Words of the input to attend to."
    )
    prefix: Typed | None = Field(None, description="Every suggestion starts with it.")
    shown: list[Text] = Field(
        [], max_length=_MAX_WORDS, description="Suggest other replies than these."
    )


class Beginning(_Input):
    prefix: Typed = Field(description="What has been typed of the reply.")


class Completion(BaseModel):
    completion: str = Field(description="What follows the prefix. Empty if the model is unsure.")


class Choice(_Input):
    text: Annotated[Text, Field(min_length=1, description="The reply that was chosen.")]
    focus: Label = None
    id: str | None = Field(None, pattern=CHOICE_ID, description="A key to replace or remove it by.")


class InputWord(BaseModel):
    text: str = Field(description="It includes the space before it.")
    is_mark: bool = Field(description="It ends a speaker's turn or a block.")


class ReplyWord(BaseModel):
    text: str = Field(description="It includes the space before it.")
    copied: float = Field(description="The share of its probability that came from copying.")


class Suggestion(Candidate):
    words: list[ReplyWord]
    attention: list[float] = Field(description="The reply's mean attention on each input word.")

    @classmethod
    def of(cls, explanation: Explanation) -> Self:
        copied = explanation.reply.mean_by_word(explanation.copied).round(_DIGITS)
        return cls(
            **dict(explanation.candidate),
            words=[
                ReplyWord(text=word.text, copied=share)
                for word, share in zip(explanation.reply.words, copied, strict=True)
            ],
            attention=explanation.source.sum_by_word(explanation.coverage).round(_DIGITS).tolist(),
        )


class Answer(BaseModel):
    input: list[InputWord] = Field(description="The end of the input, which the model read.")
    cut: list[int] = Field(description="The turns, from 0, that it did not read whole.")
    candidates: list[Suggestion] = Field(description="Best first. Triggered rows are never cut.")
    values: list[str] = Field(description="The conversation's values for blanks, the latest first.")

    @classmethod
    def of(cls, explained: list[Explanation], question: Question, values: list[str]) -> Self:
        source = explained[0].source if explained else None
        triggered = sum(reply.candidate.score is None for reply in explained)
        explained = explained[: question.top and max(question.top, triggered)]
        texts = [turn.text for turn in question.turns or ()] or [question.post or ""]
        return cls(
            input=[InputWord(**word._asdict()) for word in (source.words if source else ())],
            cut=source.lacking(texts) if source else [],
            candidates=list(map(Suggestion.of, explained)),
            values=values[:_MAX_WORDS],
        )


class Approved(BaseModel):
    rows: int
    triggers: int


class About(BaseModel):
    name: str
    model: str
    lead: str | None = Field(description="Whose replies are suggested. Null for a run of posts.")
    other_speakers: list[str] = Field(description="Empty if the model reads no speakers.")
    focuses: list[str]
    records_choices: bool
    weak_below: float = Field(description="The page hides suggestions of less confidence.")
    approved: Approved | None = Field(description="The sheet that suggestions come from, if any.")


class Problem(BaseModel):
    detail: str
