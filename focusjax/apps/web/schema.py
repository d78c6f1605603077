"""The requests and responses of the JSON API, from which its OpenAPI description is made."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from focusjax.core.candidates import Candidate
from focusjax.core.errors import InputError
from focusjax.corpus.examples import Example, prompt
from focusjax.corpus.outcomes import Shown
from focusjax.corpus.readers.transcripts import parse_transcript
from focusjax.corpus.records import Label, Record, Text, Typed, checked_record
from focusjax.corpus.roles import input_of
from focusjax.inference.explanations import Explanation
from focusjax.runs.run import Run

_MAX_TURNS = 1000
_MAX_WORDS = 100
_DIGITS = 4
CHOICE_ID = "^[0-9a-f]{32}$"


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class SentTurn(BaseModel):
    speaker: Text
    text: Text


class Message(BaseModel):
    role: Text = Field(description="user, assistant, tool, system, or one of the run's speakers.")
    content: str | list[dict[str, Any]] | None = None
    name: Text | None = Field(None, description="It overrules the role if it is a known speaker.")


Messages = Annotated[list[Message], Field(min_length=1, max_length=_MAX_TURNS)]


class Input(_Request):
    turns: list[SentTurn] | None = Field(None, max_length=_MAX_TURNS)
    messages: Messages | None = Field(None, description="Messages with roles, in place of turns.")
    post: Text | None = Field(None, description="A single message, in place of turns.")

    def example(self, run: Run) -> Example:
        return prompt(self.record(run))

    def texts(self, run: Run) -> list[str]:
        record = self.record(run)
        return [turn.text for turn in record.turns or ()] or [record.post or ""]

    def record(self, run: Run) -> Record:
        if self.messages is None:
            return checked_record(self.model_dump(include={"turns", "post"}))
        if self.turns is not None or self.post is not None:
            raise InputError('give only one of "turns", "messages" and "post"')
        messages = [message.model_dump() for message in self.messages]
        return checked_record(input_of(messages, run.config.data.lead, run.other_speakers))


class Pasted(_Request):
    text: str = Field(min_length=1)

    def turns(self, run: Run) -> list[SentTurn]:
        """The run's own speakers go by plain names while it is read, since theirs may be odd."""
        known = filter(None, [run.config.data.lead, *run.other_speakers])
        names = {f"Known{number}": name for number, name in enumerate(known)}
        text = self.text
        for plain, name in names.items():
            text = re.sub(rf"(?im)^{re.escape(name)}(?=[:：])", plain, text)
        turns = (turn for turn in parse_transcript(text).turns if turn.text)
        return [SentTurn(speaker=names.get(t.speaker, t.speaker), text=t.text) for t in turns]


class Question(Input):
    top: int | None = Field(None, ge=1, description="At most the server's --top, the default.")
    focus: Text | None = Field(None, description="Write every suggestion for this focus.")
    dwell_on: list[Text] = Field(
        [], max_length=_MAX_WORDS, description="Words of the input to attend to."
    )
    prefix: Typed | None = Field(None, description="Every suggestion starts with it.")
    shown: list[Text] = Field(
        [], max_length=_MAX_WORDS, description="Suggest other replies than these."
    )
    explain: bool | None = Field(
        None, description="Whether to trace the attention. By default, all models but frg_lm do."
    )


class Beginning(Input):
    prefix: Typed = Field(description="What has been typed of the reply.")


class Completion(BaseModel):
    completion: str = Field(description="What follows the prefix. Empty if the model is unsure.")


class Choice(Input):
    text: Text = Field(max_length=10_000, description="The reply that was chosen.")
    focus: Label = None
    id: str | None = Field(None, pattern=CHOICE_ID, description="A key to replace or remove it by.")
    shown: list[Shown] | None = Field(
        None, max_length=_MAX_WORDS, description="The suggestions that were on view, best first."
    )
    completed: int = Field(0, ge=0, description="The characters that came from completions.")


class InputWord(BaseModel):
    text: str = Field(description="It includes the space before it.")
    is_mark: bool = Field(description="It ends a speaker's turn or a block.")


class ReplyWord(BaseModel):
    text: str = Field(description="It includes the space before it.")
    copied: float = Field(description="The share of its probability that came from copying.")


class Suggestion(Candidate):
    words: list[ReplyWord]
    attention: list[float] = Field(description="Its mean on each input word, if explained.")

    @classmethod
    def of(cls, explanation: Explanation, traced: bool) -> Self:
        attention = explanation.source.sum_by_word(explanation.coverage) if traced else ()
        copied = explanation.reply.mean_by_word(explanation.copied).round(_DIGITS)
        return cls(
            **dict(explanation.candidate),
            words=[
                ReplyWord(text=word.text, copied=share)
                for word, share in zip(explanation.reply.words, copied, strict=True)
            ],
            attention=[round(share, _DIGITS) for share in attention],
        )


class Answer(BaseModel):
    input: list[InputWord] = Field(description="The end of the input, which the model read.")
    cut: list[int] = Field(description="The turns, from 0, that it did not read whole.")
    candidates: list[Suggestion] = Field(description="Best first. Triggered rows are never cut.")
    values: list[str] = Field(description="The conversation's values for blanks, the latest first.")

    @classmethod
    def of(
        cls,
        explained: list[Explanation],
        top: int | None,
        texts: list[str],
        values: list[str],
        traced: bool,
    ) -> Self:
        source = explained[0].source if explained else None
        triggered = sum(reply.candidate.score is None for reply in explained)
        explained = explained[: top and max(top, triggered)]
        return cls(
            input=[InputWord(**word._asdict()) for word in (source.words if source else ())],
            cut=source.lacking(texts) if source else [],
            candidates=[Suggestion.of(explanation, traced) for explanation in explained],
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
    reads_ahead: bool = Field(description="Whether /api/prefill makes an answer come sooner.")
    weak_below: float = Field(description="The page hides suggestions of less confidence.")
    approved: Approved | None = Field(description="The sheet that suggestions come from, if any.")


class Problem(BaseModel):
    detail: str
