"""What the JSON API takes and gives. The OpenAPI description is made from these."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from focusjax.core.candidates import Candidate
from focusjax.corpus.examples import Example, prompt
from focusjax.corpus.records import Label, Text, checked_record
from focusjax.inference.explanations import Explanation

_MOST_TURNS = 1000
_MOST_WORDS = 100
_DIGITS = 4


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class SentTurn(BaseModel):
    speaker: Text
    text: Text


class _Input(_Request):
    turns: list[SentTurn] | None = Field(None, max_length=_MOST_TURNS)
    post: Text | None = Field(None, description="In place of turns.")

    def example(self) -> Example:
        return prompt(checked_record(self.model_dump(include={"turns", "post"})))


class Question(_Input):
    top: int | None = Field(None, ge=1, description="At most the server's --top, the default.")
    focus: Text | None = Field(None, description="Write every suggestion for this focus.")
    dwell_on: list[Text] = Field(
        [], max_length=_MOST_WORDS, description="Words of the input to attend to."
    )


class Choice(_Input):
    text: Annotated[Text, Field(min_length=1, description="The reply that was chosen.")]
    focus: Label = None


class InputWord(BaseModel):
    text: str = Field(description="With the space before it.")
    is_mark: bool = Field(description="It ends a speaker's turn or a block.")


class ReplyWord(BaseModel):
    text: str = Field(description="With the space before it.")
    copied: float = Field(description="The share of its probability that came from copying.")


class Suggestion(Candidate):
    words: list[ReplyWord]
    attention: list[float] = Field(description="On each input word, averaged over the reply.")

    @classmethod
    def of(cls, own: Explanation) -> Self:
        copied = own.reply.mean_by_word(own.copied).round(_DIGITS)
        return cls(
            **dict(own.candidate),
            words=[
                ReplyWord(text=word.text, copied=share)
                for word, share in zip(own.reply.words, copied, strict=True)
            ],
            attention=own.source.sum_by_word(own.coverage).round(_DIGITS).tolist(),
        )


class Answer(BaseModel):
    input: list[InputWord] = Field(description="The end of the input, which the model read.")
    candidates: list[Suggestion] = Field(description="Best first.")

    @classmethod
    def of(cls, explained: list[Explanation]) -> Self:
        words = (word for own in explained[:1] for word in own.source.words)
        return cls(
            input=[InputWord(**word._asdict()) for word in words],
            candidates=list(map(Suggestion.of, explained)),
        )


class About(BaseModel):
    name: str
    model: str
    lead: str | None = Field(description="Whose replies are suggested. Null for a run of posts.")
    other_speakers: list[str] = Field(description="Empty if the model reads no speakers.")
    focuses: list[str]
    records_choices: bool


class Problem(BaseModel):
    detail: str
