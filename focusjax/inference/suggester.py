"""`focusjax.load`: a trained run, ready to suggest replies."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from focusjax.core.candidates import Candidate
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import Example, prompt
from focusjax.corpus.records import checked_prefix, checked_record
from focusjax.corpus.roles import has_roles, input_of
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

History = str | Sequence[Mapping[str, Any]]  # It is a post, or turns, or messages with roles.

_LATENT_SAMPLES = 32


def load(run: str | Path, overrides: Overrides | None = None) -> "Suggester":
    """Open a run or an export. `overrides` may set `seed`, `model.precision` and `decode.*`."""
    return Suggester(
        Responder(Run.open_for_decoding(Path(run), overrides or {}), static_shapes=True)
    )


class Suggester:
    """A trained model. Get one from `focusjax.load`."""

    def __init__(self, responder: Responder) -> None:
        self._responder = responder

    @property
    def focuses(self) -> tuple[str, ...]:
        """The focuses that the model can write for. Empty if it has none."""
        return self._responder.focuses

    def suggest(
        self,
        turns_or_post: History,
        top: int = 3,
        *,
        focus: str | None = None,
        dwell_on: str | Sequence[str] = (),
        prefix: str = "",
    ) -> list[Candidate]:
        """Suggests replies to a post, or to turns with a "speaker" and a "text", best first.

        In place of turns, it takes a chat's messages with a "role" and a "content".
        FRG gives its best reply for each of the `top` likeliest focuses; with `focus`, or with no
        focuses, its `top` best replies. The CVAE gives `top` samples. `dwell_on` names words of the
        input that the replies should attend to. Every reply starts with `prefix`.
        """
        return self._respond([self._prompt(turns_or_post)], top, focus, dwell_on, prefix)[0]

    def suggest_many(
        self,
        inputs: Iterable[History],
        top: int = 3,
        *,
        focus: str | None = None,
        dwell_on: str | Sequence[str] = (),
        prefix: str = "",
    ) -> list[list[Candidate]]:
        """Returns what `suggest` gives for each input, in their order, searched in batches."""
        if isinstance(inputs, str):
            raise InputError("suggest_many takes a list of inputs; for one post, call suggest")
        examples = []
        for number, history in enumerate(inputs, start=1):
            try:
                examples.append(self._prompt(history))
            except InputError as error:
                raise InputError(f"input {number}: {error}") from None
        return self._respond(examples, top, focus, dwell_on, prefix)

    def complete(self, turns_or_post: History, prefix: str) -> str:
        """Returns what follows the typed `prefix`, as far as the model is sure. It may be empty."""
        return self._responder.complete(self._prompt(turns_or_post), checked_prefix(prefix))

    def score(self, turns_or_post: History, replies: Iterable[str]) -> list[float]:
        """Returns log p(reply | history) in nats, for each reply with its end.

        Focuses are summed out exactly. A latent is averaged over 32 draws from its prior.
        """
        if isinstance(replies, str):
            raise InputError("score takes a list of replies; put the one reply in a list")
        texts = checked_record({"post": "", "responses": list(replies)}).responses or ()
        example = self._prompt(turns_or_post)._replace(replies=texts)
        return self._responder.score([example], _LATENT_SAMPLES).tolist()

    def _prompt(self, history: History) -> Example:
        if isinstance(history, str):
            return prompt(checked_record({"post": history}))
        run = self._responder.run
        if has_roles(history):
            return prompt(
                checked_record(input_of(history, run.config.data.lead, run.other_speakers))
            )
        return prompt(checked_record({"turns": history}))

    def _respond(
        self,
        examples: list[Example],
        top: int,
        focus: str | None,
        dwell_on: str | Sequence[str],
        prefix: str,
    ) -> list[list[Candidate]]:
        words = [dwell_on] if isinstance(dwell_on, str) else list(dwell_on)
        asked = top, focus, words, checked_prefix(prefix)
        return self._responder.respond(Request(example, *asked) for example in examples)
