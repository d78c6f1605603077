"""The requests and responses of OpenAI's chat completions protocol."""

import json
import time
from collections.abc import Iterator
from typing import Any, Literal
from uuid import uuid4

from pydantic import BaseModel, Field

from focusjax.apps.web.desk import Answered
from focusjax.apps.web.schema import Messages, Question
from focusjax.corpus.records import Text
from focusjax.runs.run import Run


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ResponseFormat(BaseModel):
    type: Literal["text"]


class ChatRequest(BaseModel):
    """Other fields, such as `temperature`, are ignored: the run's own settings decide."""

    messages: Messages
    model: str | None = Field(None, description="Any name will do.")
    n: int | None = Field(None, ge=1, description="The number of suggestions, by default 1.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    focus: Text | None = Field(None, description="Write every suggestion for this focus.")
    # A client that asks for anything else would misread the reply, so it is refused.
    tool_choice: Literal["none", "auto"] | None = None
    response_format: ResponseFormat | None = None

    def question(self) -> Question:
        return Question(messages=self.messages, top=self.n or 1, focus=self.focus, explain=False)


def model_of(run: Run) -> dict[str, Any]:
    created = int(run.folder.stat().st_mtime)
    return {"id": run.folder.name, "object": "model", "created": created, "owned_by": "focusjax"}


def completion(run: Run, answered: Answered) -> dict[str, Any]:
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": candidate.text, "refusal": None},
            "finish_reason": "stop",
            "logprobs": None,
            "focus": candidate.focus,
            "confidence": candidate.confidence,
        }
        for index, candidate in enumerate(answered.answer.candidates)
    ]
    # Clients read the first choice without looking whether there is one.
    nothing = {"role": "assistant", "content": "", "refusal": None}
    withheld = {"index": 0, "message": nothing, "finish_reason": "content_filter", "logprobs": None}
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": run.folder.name,
        "choices": choices or [withheld],
        "usage": {
            "prompt_tokens": answered.input_tokens,
            "completion_tokens": answered.reply_tokens,
            "total_tokens": answered.input_tokens + answered.reply_tokens,
        },
    }


def events(whole: dict[str, Any], options: StreamOptions | None) -> Iterator[str]:
    """Streams a completion. Each text is one chunk, since only a whole reply passes the screen."""
    with_usage = bool(options and options.include_usage)
    common = {key: whole[key] for key in ("id", "created", "model")}
    common |= {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})

    def event(**fields: Any) -> str:
        return f"data: {json.dumps(common | fields)}\n\n"

    for choice in whole["choices"]:
        rest = {key: value for key, value in choice.items() if key != "message"}
        yield event(choices=[rest | {"delta": choice["message"], "finish_reason": None}])
        ending = {key: choice[key] for key in ("index", "finish_reason", "logprobs")}
        yield event(choices=[ending | {"delta": {}}])
    if with_usage:
        yield event(choices=[], usage=whole["usage"])
    yield "data: [DONE]\n\n"
