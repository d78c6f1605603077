"""The one door from the apps to a model. `Responder._answer` follows a request to its replies."""

import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import count
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from focusjax.core.candidates import Candidate
from focusjax.core.console import console
from focusjax.core.errors import InputError, naming_keys_if_out_of_memory
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.corpus.words import BLANK, find_name
from focusjax.facts.capitals import in_ordinary_case
from focusjax.facts.checker import Known
from focusjax.inference.blanks import filled_by_model
from focusjax.inference.completion import Completer, Spellings
from focusjax.inference.continuations import Continuations
from focusjax.inference.decoding import Level
from focusjax.inference.drafts import DraftSelection
from focusjax.inference.encoder_decoder import EncoderDecoderEngine
from focusjax.inference.engine import LONGEST_PREFIX, ByFocus, Engine, Prefilled
from focusjax.inference.explanations import Explanation, Reply, Wording
from focusjax.inference.fitted import Fitted
from focusjax.inference.language_model import LanguageModelEngine
from focusjax.inference.rounds import search_round, settings_of
from focusjax.inference.screen import Screen
from focusjax.inference.selection import FreeSelection, Prepared, Request, Selection, SheetSelection
from focusjax.inference.sheet import Sheet
from focusjax.models import ranker
from focusjax.models.base import Variables
from focusjax.models.protocols import LanguageModel, load_backbone
from focusjax.models.registry import stages_of
from focusjax.runs.checkpoints import Progress
from focusjax.runs.export import best_weights
from focusjax.runs.folder import CONFIDENCE
from focusjax.runs.run import Run
from focusjax.tokens.batches import Ragged
from focusjax.tokens.codec import Source

__all__ = ["MAX_TOP", "Request", "Responder", "Weights"]

MAX_TOP = 100
_COMPLETERS_PER_TYPIST = 4
_RECALLED_TURNS, _RECALLED_LETTERS = 30, 300  # Completion recalls the phrases of so much.
_SECONDS_TO_SAVE = 0.1, 0.2, 0.4  # A sheet that is being saved is unreadable for a moment.


class Weights(NamedTuple):
    progress: Progress
    variables: Variables

    @classmethod
    def best_of(cls, run: Run) -> Self:
        progress, params = best_weights(run)
        model = stages_of(run.config, run.codec.vocabulary)[progress.stage].model
        backbone = load_backbone(model, training=False)
        return cls(progress, {"params": params, **run.collections(backbone)})


class Responder:
    def __init__(
        self,
        run: Run,
        static_shapes: bool = False,
        batch_size: int | None = None,
        weights: Weights | None = None,
        fitted: Fitted | None = None,
    ) -> None:
        """With `static_shapes`, neither an input's length nor steering compiles another program.

        With `batch_size` too, neither does the number of requests that come together.
        `weights` and `fitted` replace those that the run has stored.
        """
        self.run = run
        self._static_shapes = static_shapes
        self._decode = run.config.decode
        progress, variables = weights or Weights.best_of(run)
        self.step = progress.step

        model = stages_of(run.config, run.codec.vocabulary)[progress.stage].model
        kind = LanguageModelEngine if isinstance(model, LanguageModel) else EncoderDecoderEngine
        self.engine: Engine = kind(model, variables, run.config, static_shapes, batch_size)
        self.capacity = self.engine.capacity
        self.focuses = run.focuses if model.traits.focuses else ()

        figures = progress.best_figures if self._decode.calibrate else {}
        self._temperature = figures.get("temperature", 1.0)
        if run.codec.facts is None and not (self._decode.raw or self._decode.replies):
            export = ", and export it" if run.manifest.exported else ""
            console.print(
                f"{run.folder} lacks its corpus's statistics, so only values that a pattern finds "
                "become blanks, and none is a standing fact; to add them, run its `train` command "
                f"again{export}"
            )
        self._sheet = self._read_sheet()
        self._sheet_lock = threading.Lock()
        kept = _COMPLETERS_PER_TYPIST * self.capacity.typists
        self._completer_after = lru_cache(kept)(self._new_completer)
        if fitted is None:
            fitted = Fitted.read(run.folder / CONFIDENCE)
        self.adopt(fitted if fitted.confidence.step == self.step else Fitted())

    def adopt(self, fitted: Fitted) -> None:
        """Answers with these from now on."""
        self.fitted = fitted
        self._completer_after.cache_clear()
        if (final := fitted.ranker) and isinstance(self.engine, LanguageModelEngine):
            self.engine.replace_ranker({"kernel": final.kernel, "bias": final.bias})

    def respond(self, requests: Iterable[Request]) -> list[list[Candidate]]:
        """Returns each request's replies, best first. They do not depend on the other requests."""
        answers = self._answer(list(requests), traced=False)
        return [[reply.candidate for reply in replies] for replies in answers]

    def explain(self, requests: Iterable[Request]) -> list[list[Explanation]]:
        """Returns the replies of `respond`, with what each attended to."""
        requests = list(requests)
        answers = self._answer(requests, traced=any(request.traced for request in requests))
        return [Explanation.of_each(replies, self.run.codec) for replies in answers]

    @naming_keys_if_out_of_memory("decode.batch_size, decode.beam_size or --top")
    def _answer(self, requests: Sequence[Request], traced: bool) -> list[list[Reply]]:
        # 1. Check the requests, and turn their conversations into tokens.
        requests = [r._replace(example=self._in_ordinary_case(r.example)) for r in requests]
        sources = [self.run.codec.source(request.example) for request in requests]
        self._check(requests, sources)
        sheet = self.sheet
        settings = settings_of(self.run, sheet, self.capacity, traced)

        answers: dict[int, list[Reply]] = {}
        # 2. The engine reads a group of inputs, and ranks their focuses.
        for prefilled in self.engine.prefill(Ragged.of([s.ids for s in sources]), "decoding"):
            # 3. Each request chooses its focuses, and the constraints on its search.
            selections = [
                self._selection(requests[row], sources[row], prefilled, place, sheet)
                for place, row in enumerate(prefilled.rows)
            ]
            # 4. The engine searches until enough replies have passed the screen.
            for attempt in count():
                if not any(selection.missing for selection in selections):
                    break
                for selection in selections if attempt else ():
                    if (on_partial := selection.request.on_partial) and selection.replies:
                        on_partial(Explanation.of_each(self._finished(selection), self.run.codec))
                search_round(self.run, self.engine, prefilled, selections, settings, attempt)
            # 5. The replies get their confidence, and approved rows get their blanks filled.
            answers |= zip(prefilled.rows, map(self._finished, selections), strict=True)
        return [answers[row] for row in range(len(requests))]

    def _check(self, requests: Sequence[Request], sources: Sequence[Source]) -> None:
        codec, data = self.run.codec, self.run.config.data
        # A word to dwell on must be in the input of some request that names it.
        is_found: dict[str, bool] = {}
        for request, source in zip(requests, sources, strict=True):
            if not (isinstance(request.top, Integral) and 1 <= request.top <= MAX_TOP):
                raise InputError(f"top must be between 1 and {MAX_TOP}, not {request.top!r}")
            self.focus_id(request.focus)
            for word in request.dwell_on:
                if not is_found.get(word):
                    is_found[word] = any(Wording.of(codec, source.ids, source).marked([word]))
        for word in (word for word, found in is_found.items() if not found):
            raise InputError(
                f"cannot dwell on {word!r}; name whole words from the last "
                f"{data.max_source_length} tokens of the input"
            )
        turns = (turn for request in requests for turn in request.example.recent(data.max_turns))
        codec.mention_new_speakers(turn.speaker for turn in turns)

    def _selection(
        self,
        request: Request,
        source: Source,
        prefilled: Prefilled,
        place: int,
        sheet: Sheet | None,
    ) -> Selection:
        log_ranks = self._ranks(prefilled.log_ranks[place], request.example)
        typed = None
        if request.prefix:
            completer = self.completer(request.example)
            if not (cuts := completer.cuts(request.prefix)):
                limit = f"about {LONGEST_PREFIX} tokens"
                raise InputError(f"the prefix is too long; the limit is {limit}")
            cut = max(cuts, key=completer.probability_of)
            typed = completer, cut
            log_ranks = completer.after(cut.stem).log_focuses  # A prefix tells of the focus.
        prepared = Prepared(
            request,
            self.run.codec,
            source,
            prefilled.source[place],
            ranker.choose(log_ranks, self.focus_id(request.focus)),
            self._screen(request.example),
            is_steered=self._static_shapes or bool(request.dwell_on),
        )
        if sheet:
            return SheetSelection(prepared, sheet, self.focuses)
        kind = DraftSelection if self._decode.method == "drafts" else FreeSelection
        return kind(prepared, self.engine.model.traits.copies, typed)

    def _ranks(
        self, log_ranks: Float[np.ndarray, " focus"], example: Example
    ) -> Float[np.ndarray, " focus"]:
        if self.fitted.ranker:  # It was calibrated when it was fitted.
            return self.fitted.ranker.with_words(log_ranks, example)
        return ranker.scale_by_temperature(log_ranks, self._temperature)

    def _finished(self, selection: Selection) -> list[Reply]:
        replies = _with_confidence(selection.replies, selection.screen)
        is_approved = isinstance(selection, SheetSelection)
        return self._with_blanks_filled(replies, selection) if is_approved else replies

    def _with_blanks_filled(self, replies: list[Reply], selection: Selection) -> list[Reply]:
        """The blanks of approved rows take the conversation's values where the model is sure."""
        values = selection.screen.known.latest()
        if not (values and any(BLANK in reply.candidate.text for reply in replies)):
            return replies
        completer = self._new_completer(selection.request.example.history)
        filled: dict[str, Reply] = {}
        for reply in replies:
            text = filled_by_model(reply.candidate.text, values, completer)
            candidate = reply.candidate.model_copy(update={"text": text})
            filled.setdefault(text, reply._replace(candidate=candidate))
        return list(filled.values())

    def complete(self, example: Example, prefix: str) -> str:
        """Returns as much of what follows `prefix` as is sure, which may be nothing."""
        if sheet := self.sheet:
            (rows,) = self.respond([Request(example, prefix=prefix)])
            return sheet.completion(prefix, rows)
        return self.completer(example).offer(prefix, self.complete_above).text

    def completer(self, example: Example) -> Completer:
        """The latest ones are kept, since a typist's next key is in the same conversation."""
        return self._completer_after(example.history)

    def read_ahead(self, example: Example) -> None:
        """Prefills an input that is still being written, if the engine will keep the work."""
        if self.capacity.is_slow_to_read:
            source = self.run.codec.source(self._in_ordinary_case(example))
            next(self.engine.prefill(Ragged.of([source.ids])))

    def _new_completer(self, history: tuple[Turn, ...]) -> Completer:
        example = self._in_ordinary_case(Example("", history, len(history)))
        source = self.run.codec.source(example)
        stepper, log_ranks = self.engine.stepper(source.ids)
        if not self.engine.model.traits.copies:
            source = source._replace(unknown={})
        texts = (turn.text[-_RECALLED_LETTERS:] for turn in example.recent(_RECALLED_TURNS))
        turns = (tuple(token for token, _ in self.run.codec.spelt(text, source)) for text in texts)
        mix = self.fitted.phrases.mixer(turns) if self.fitted.phrases else None
        continuations = Continuations(stepper, self._ranks(log_ranks, example), mix)
        return Completer(continuations, self._spellings, source, self._screen(example))

    def score(self, examples: Sequence[Example], samples: int) -> Float[np.ndarray, " replies"]:
        """Returns log p(reply | history), over all focuses and `samples` latents."""
        return np.logaddexp.reduce(np.add(*self.score_by_focus(examples, samples)), axis=1)

    @naming_keys_if_out_of_memory("decode.batch_size")
    def score_by_focus(self, examples: Sequence[Example], samples: int) -> tuple[ByFocus, ByFocus]:
        """Returns log p(reply | history, focus) and log p(focus | history)."""
        log_probs, log_ranks = self.engine.score(self.run.codec.pairs(examples, cut=False), samples)
        if final := self.fitted.ranker:
            by_reply = (example for example in examples for _ in example.replies)
            log_ranks = np.array(list(map(final.with_words, log_ranks, by_reply)))
        return log_probs, log_ranks

    def levels(self, example: Example) -> dict[str, Level]:
        """Returns the attention among turns and among blocks, for an encoder that has it."""
        return self.engine.levels(self.run.codec.source(example).ids)

    def known(self, example: Example) -> Known:
        return self._screen(self._in_ordinary_case(example)).known

    def focus_id(self, name: str | None) -> int | None:
        if name is None:
            return None
        if (known := find_name(name, self.focuses)) is None:
            raise InputError(
                f"unknown focus {name}; this run has {', '.join(self.focuses) or 'none'}"
            )
        return self.focuses.index(known)

    @property
    def sheet(self) -> Sheet | None:
        """The approved replies as their file now stands. While it is unreadable, this raises."""
        with self._sheet_lock:
            if self._sheet and self._sheet.has_changed():
                self._sheet = self._read_saved_sheet()
                console.print(str(self._sheet))
            return self._sheet

    @property
    def weak_below(self) -> float:
        """The confidence under which a person is better off without a suggestion."""
        if self._decode.min_confidence is not None:
            return self._decode.min_confidence
        if self.fitted.confidence.step is None:
            console.print("weak suggestions are shown too, until `train` has run to its end")
        # An approved reply is in a person's words, which the model finds less likely than its own.
        return self.fitted.confidence.weak_below / (2 if self._decode.replies else 1)

    @property
    def complete_above(self) -> float:
        return self._decode.complete_above or self.fitted.confidence.complete_above

    def _read_saved_sheet(self) -> Sheet | None:
        for seconds in _SECONDS_TO_SAVE:
            with suppress(InputError):
                return self._read_sheet()
            time.sleep(seconds)
        return self._read_sheet()

    def _read_sheet(self) -> Sheet | None:
        path = self._decode.replies
        return Sheet(self.run.folder / path, self.run.codec, self.focuses) if path else None

    def _screen(self, example: Example) -> Screen:
        return Screen(example, self.run.config, self.run.codec.checker, self.fitted.confidence)

    def _in_ordinary_case(self, example: Example) -> Example:
        if self._decode.raw:
            return example
        checker = self.run.codec.checker
        turns = (replace(t, text=in_ordinary_case(t.text, checker)) for t in example.history)
        return example._replace(conversation=tuple(turns))

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.run.codec)


def _with_confidence(replies: Iterable[Reply], screen: Screen) -> list[Reply]:
    rated = ((reply, screen.with_confidence(reply.candidate, reply.fit)) for reply in replies)
    return [reply._replace(candidate=candidate) for reply, candidate in rated if candidate]
