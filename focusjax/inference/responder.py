"""A run's model at work on requests: the one door from the apps to a model.

Inputs are encoded once, and their focuses are chosen. Each focus is then searched for the requests
that chose it, whatever else they ask for.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from focusjax.core.candidates import TOP, Candidate
from focusjax.core.console import console, track
from focusjax.core.devices import by_rows, replicate
from focusjax.core.errors import InputError, naming_keys_if_out_of_memory
from focusjax.core.streams import chunks
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.corpus.words import BLANK, find_name
from focusjax.facts.capitals import in_ordinary_case
from focusjax.facts.checker import Known
from focusjax.inference import decoding
from focusjax.inference.blanks import filled_by_model
from focusjax.inference.completion import Spellings, Typing
from focusjax.inference.confidence import ConfidenceModel
from focusjax.inference.continuations import MOST_TYPED, Continuations
from focusjax.inference.decoding import Encoded, Level
from focusjax.inference.explanations import Explanation, Reply, Wording
from focusjax.inference.histories import ByFocus, Histories
from focusjax.inference.searching import Searcher
from focusjax.inference.selection import Order, Picking, Request, Selection, Writing
from focusjax.inference.sheet import Sheet
from focusjax.models import ranker
from focusjax.models.base import Model
from focusjax.models.registry import stages_of
from focusjax.runs.export import best_weights
from focusjax.runs.folder import CONFIDENCE
from focusjax.runs.run import Run
from focusjax.tokens.batches import Ragged
from focusjax.tokens.codec import Source

__all__ = ["MAX_TOP", "Request", "Responder"]

MAX_TOP = 100
_SEARCH_KEYS = "decode.batch_size, decode.beam_size or --top"
_NARROWEST = 32  # tokens: shorter inputs share one compiled shape
_NARROWEST_HISTORY = 256  # of a causal model, which takes longer to compile
_NARROWEST_REPLY = 256  # scoring stops at a reply's end, so its padding costs nothing
_BATCHES_A_GROUP = 16  # are encoded at one width, and sorted by focus
_ONE_BY_ONE = 4  # with `few_shapes`, up to this many inputs are not padded to a batch
_ONSET = 4  # tokens, over which steering sets in


class Capacity(NamedTuple):
    sample_size: int
    requests_per_batch: int
    threads: int


class _Group(NamedTuple):
    rows: list[int]  # among all that were asked for
    encoded: Encoded
    log_ranks: Float[np.ndarray, "rows focus"]
    batch_size: int


class Responder:
    def __init__(
        self, run: Run, static_shapes: bool = False, batch_size: int | None = None
    ) -> None:
        """With `few_shapes`, neither an input's length nor steering compiles another program.

        With `height` too, every batch has that many rows. An answer then has the same bits alone
        as among others.
        """
        self.run, self._few_shapes, self._decode = run, static_shapes, run.config.decode
        progress, params = best_weights(run)
        self._model = stages_of(run.config, run.codec.vocabulary)[progress.stage].model
        self._params = replicate(params | run.backbone(self._model.frozen(training=False)))
        widest = run.config.data.max_source_length
        causal = self._model.traits.causal
        self._height = None if causal else batch_size  # for which a row of padding is too slow
        self._histories = Histories(self._model, self._params, widest) if causal else None
        calibrated = progress.best_figures if run.config.decode.calibrate else {}
        self._temperature = calibrated.get("temperature", 1.0)
        # The focuses that the model can write for. Empty if it has none.
        self.focuses = run.focuses if self._model.traits.focuses else ()
        self.step = progress.step
        self.capacity = Capacity(100, 1, 1) if causal else Capacity(1000, 32, 3)
        confidence_model = ConfidenceModel.read(run.folder / CONFIDENCE)
        self.confidence_model = (
            confidence_model if confidence_model.step == self.step else ConfidenceModel()
        )  # unless it has trained on
        if run.codec.facts is None and not (self._decode.raw or self._decode.replies):
            again = "run its `train` command again" + (
                ", and export it" if run.manifest.exported else ""
            )
            console.print(
                f"{run.folder} lacks its corpus's statistics, so only values that a pattern finds "
                f"become blanks, and none is a standing fact; to add them, {again}"
            )
        self._searcher = self._new_searcher()
        self._sheet_lock = threading.Lock()
        self._typing: tuple[tuple[Turn, ...], Typing] | None = None  # of the latest input

    def _new_searcher(self) -> Searcher:
        run, path = self.run, self._decode.replies
        sheet = Sheet(run.folder / path, run.codec, self.focuses) if path else None
        return Searcher(run, self._model, self._params, sheet)

    def _current_searcher(self) -> Searcher:
        """An edited sheet counts at once. While it cannot be read, nothing is suggested."""
        with self._sheet_lock:
            if self._searcher.sheet and self._searcher.sheet.has_changed():
                self._searcher = self._new_searcher()
                console.print(str(self._searcher.sheet))
            return self._searcher

    @property
    def sheet(self) -> Sheet | None:
        """The approved replies, as their file now stands."""
        return self._current_searcher().sheet

    @property
    def weak_below(self) -> float:
        """The confidence under which a person is better off without a suggestion."""
        if self._decode.min_confidence is not None:
            return self._decode.min_confidence
        if self.confidence_model.step is None:
            console.print("weak suggestions are shown too, until `train` has run to its end")
        # An approved reply is in a person's words, which the model finds less likely than its own.
        return self.confidence_model.weak_below / (2 if self._decode.replies else 1)

    @property
    def complete_above(self) -> float:
        return self._decode.complete_above or self.confidence_model.complete_above

    def respond(self, requests: Iterable[Request]) -> list[list[Candidate]]:
        """Each request's replies, best first. They do not depend on the other requests."""
        return [
            [own.candidate for own in found] for found in self._replies([*requests], traced=False)
        ]

    def explain(self, requests: Iterable[Request]) -> list[list[Explanation]]:
        """The replies of `respond`, with what each attended to."""
        replies = self._replies([*requests], traced=True)
        return [Explanation.of_each(found, self.run.codec) for found in replies]

    def complete(self, example: Example, prefix: str) -> str:
        """As much of what follows `prefix` as is sure, which may be nothing."""
        if sheet := self.sheet:
            (rows,) = self._replies([Request(example, prefix=prefix)], traced=False)
            return sheet.completion(prefix, [row.candidate for row in rows])
        return self.typing(example).offer(prefix, self.complete_above).text

    def typing(self, example: Example) -> Typing:
        """It is kept for the next key."""
        if self._typing is None or self._typing[0] != example.history:
            self._typing = example.history, self._new_typing(example)
        return self._typing[1]

    def _new_typing(self, example: Example) -> Typing:
        source = self.run.codec.source(self._in_ordinary_case(example))
        ((_, encoded, (log_ranks,), _),) = self._groups(Ragged.of([source.ids]), "", True)
        inputs = encoded, ranker.tempered(log_ranks, self._temperature), self._searcher.key
        continuations = Continuations(self._model, self._params, *inputs)
        known = None if self._decode.raw else self.known(example)
        return Typing(continuations, self._spellings, source, self._model.traits.copies, known)

    def known(self, example: Example) -> Known:
        """What the whole conversation holds, and not only the part that the model reads."""
        return self.run.codec.checker.known_in(self._in_ordinary_case(example).history)

    def _in_ordinary_case(self, example: Example) -> Example:
        if self._decode.raw:
            return example
        checker = self.run.codec.checker
        turns = (
            replace(turn, text=in_ordinary_case(turn.text, checker)) for turn in example.history
        )
        return example._replace(conversation=tuple(turns))

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.run.codec)

    def levels(self, example: Example) -> dict[str, Level]:
        """The attention among turns and among blocks, for an encoder that has it."""
        if self._histories:
            return {}
        ids = np.array(self.run.codec.source(example).ids)
        return jax.device_get(decoding.levels(self._model, self._params, ids))

    def focus_id(self, name: str | None) -> int | None:
        if name is None:
            return None
        if (known := find_name(name, self.focuses)) is None:
            raise InputError(
                f"unknown focus {name}; this run has {', '.join(self.focuses) or 'none'}"
            )
        return self.focuses.index(known)

    def score(self, examples: Sequence[Example], samples: int) -> Float[np.ndarray, " replies"]:
        """log p(reply | history), summed over the focuses and averaged over `samples` latents."""
        return np.logaddexp.reduce(np.add(*self.score_by_focus(examples, samples)), axis=1)

    @naming_keys_if_out_of_memory("decode.batch_size")
    def score_by_focus(self, examples: Sequence[Example], samples: int) -> tuple[ByFocus, ByFocus]:
        """log p(reply | history, focus) and log p(focus | history)."""
        pairs = self.run.codec.pairs(examples, cut=False)
        if self._histories:
            return self._histories.score(pairs, self._searcher.key)
        program = _scorer(self._model, self._model.conditions(samples))
        given, ranks = np.zeros((2, len(pairs), len(self.focuses) or 1))
        width = _padded(pairs.target.lengths.max(initial=1), _NARROWEST_REPLY)
        for rows, encoded, log_ranks, batch_size in self._groups(pairs.source, "scoring"):
            inputs = encoded, pairs.target.pad(np.array(rows), len(rows), width)
            for focus in range(given.shape[1]):
                joint = np.add(
                    *program((self._params, focus, self._searcher.key), inputs, batch_size)
                )
                given[rows, focus] = np.logaddexp.reduce(joint, axis=1)
            ranks[rows] = log_ranks
        return given, ranks

    def likelihood_scores(self, examples: Sequence[Example]) -> dict[str, float]:
        """At the references: as perplexity, and in bits a character, which any tokens can share."""
        nats = -self.score(examples, TOP).sum()
        tokens = self.run.codec.pairs(examples, cut=False).target.lengths.sum()
        characters = sum(len(" ".join(reply.split())) for own in examples for reply in own.replies)
        return {
            "perplexity": float(np.exp(nats / tokens)),
            "bits_per_character": float(nats / np.log(2) / characters),
        }

    def unknown_rate(self, examples: Sequence[Example]) -> float:
        """Of 100 characters of the references, those that the model can neither write nor copy."""
        codec, unknown, total = self.run.codec, 0, 0
        for example in examples:
            copied = codec.source(example).unknown if self._model.traits.copies else {}
            encoded = codec.encode(example.replies)
            for reply in example.replies:
                lost = (t for t in encoded[reply] if type(t) is str and t not in copied)
                unknown += sum(len(codec.spell(piece).strip()) for piece in lost)
                total += sum(map(len, reply.split()))
        return 100 * unknown / total

    def _groups(self, sources: Ragged, task: str, one_shape: bool = False) -> Iterator[_Group]:
        """Inputs of like length together, in the few shapes that are worth compiling."""
        config, lengths = self.run.config, sources.lengths
        batch_size, widest = config.decode.batch_size, config.data.max_source_length
        if not self._few_shapes:
            batch_size = min(batch_size, _padded(len(lengths), 1))
        elif self._height:
            batch_size = self._height
        elif len(lengths) <= _ONE_BY_ONE:
            batch_size = 1
        if self._histories:  # in their own order, in which one often continues another
            groups, narrowest = chunks(range(len(lengths)), batch_size), _NARROWEST_HISTORY
        else:
            order = np.argsort(lengths, kind="stable").tolist()
            groups, narrowest = chunks(order, _BATCHES_A_GROUP * batch_size), _NARROWEST
        for rows in track(list(groups), task):
            width = min(widest, _padded(lengths[rows].max(), narrowest))
            width = widest if self._few_shapes or one_shape else width
            source = sources.pad(np.array(rows), len(rows), width)
            if self._histories:
                encoded, log_ranks = self._histories.encode(source)
            else:
                encoded, log_ranks = _encoder(self._model)(self._params, source, batch_size)
            yield _Group(rows, encoded, log_ranks, batch_size)

    @naming_keys_if_out_of_memory(_SEARCH_KEYS)
    def _replies(self, requests: Sequence[Request], traced: bool) -> list[list[Reply]]:
        codec, config, searcher = self.run.codec, self.run.config, self._current_searcher()
        requests = [r._replace(example=self._in_ordinary_case(r.example)) for r in requests]
        for request in requests:
            if not (isinstance(request.top, Integral) and 1 <= request.top <= MAX_TOP):
                raise InputError(f"top must be between 1 and {MAX_TOP}, not {request.top!r}")
            self.focus_id(request.focus)
        heard = (turn for own in requests for turn in own.example.recent(config.data.max_turns))
        codec.mention_new_speakers(turn.speaker for turn in heard)
        sources = [codec.source(request.example) for request in requests]
        wordings = cache(lambda row: Wording.of(codec, sources[row].ids, sources[row]))
        marks, replies = self._marks(requests, wordings), dict[int, list[Reply]]()
        for group in self._groups(Ragged.of([source.ids for source in sources]), "decoding"):
            encoded = self._guided(group, marks, wordings)
            selections = [
                self._select(requests[row], sources[row], log_ranks, searcher.sheet)
                for row, log_ranks in zip(group.rows, group.log_ranks, strict=True)
            ]
            for attempt in count():
                if not (waiting := {at: own for at, own in enumerate(selections) if own.missing}):
                    break
                searcher.search(encoded, group.batch_size, waiting, attempt, traced)
            for row, own in zip(group.rows, selections, strict=True):
                replies[row] = self._filled(own, self._trusted(requests[row], own.replies))
        return [replies[row] for row in range(len(requests))]

    def _guided(
        self, group: _Group, marks: Ragged | None, wordings: Callable[[int], Wording]
    ) -> Encoded:
        rows, encoded, guides = np.array(group.rows), group.encoded, dict[str, Any]()
        if marks:
            marked = marks.pad(rows, *encoded.source.shape).astype(np.float32)
            guides["emphasis"] = self._decode.steering * marked
            guides["onset"] = None if self._decode.raw else np.full(len(rows), _ONSET, np.float32)
        copies_pieces = self._model.traits.copies and not self.run.codec.copies_values
        if copies_pieces and not (self._decode.raw or self._decode.replies):
            joined = Ragged.of([wordings(row).joined() for row in group.rows])
            guides["joined"] = joined.pad(np.arange(len(rows)), *encoded.source.shape) > 0
        return encoded._replace(**guides)

    def _marks(
        self, requests: Sequence[Request], wordings: Callable[[int], Wording]
    ) -> Ragged | None:
        """The tokens to dwell on. A word must be in the input of some request that names it."""
        if not (self._few_shapes or any(request.dwell_on for request in requests)):
            return None
        both = [(own.dwell_on, wordings(row)) for row, own in enumerate(requests)]
        for word in dict.fromkeys(word for words, _ in both for word in words):
            if not any(any(wording.marked([word])) for words, wording in both if word in words):
                raise InputError(
                    f"cannot dwell on {word!r}; name whole words from the last "
                    f"{self.run.config.data.max_source_length} tokens of the input"
                )
        return Ragged.of([wording.marked(words) for words, wording in both])

    def _select(
        self, request: Request, source: Source, log_ranks: Any, sheet: Sheet | None
    ) -> Selection:
        named, typed = self.focus_id(request.focus), None
        log_ranks = ranker.tempered(log_ranks, self._temperature)
        if request.prefix:  # which also tells of the focus
            typing = self.typing(request.example)
            if not (cuts := typing.cuts(request.prefix)):
                raise InputError(f"the prefix is too long; the limit is about {MOST_TYPED} tokens")
            typed = typing, max(cuts, key=typing.odds)
            log_ranks = typing.after(typed[1].stem).log_focuses
        one_each = len(self.focuses) > 1 and named is None
        focuses, lead = ranker.choose(log_ranks, named), self.run.config.data.lead
        known = self.known(request.example)
        order = Order(request, source, focuses, one_each, self._decode.raw, lead, known)
        if sheet:
            return Picking(order, sheet, self.focuses)
        return Writing(order, self.run.codec, typed)

    def _filled(self, selection: Selection, replies: list[Reply]) -> list[Reply]:
        """The blanks of approved rows take the conversation's values where the model is sure."""
        values = selection.known.latest()
        has_blanks = any(BLANK in reply.candidate.text for reply in replies)
        if not (isinstance(selection, Picking) and has_blanks and values):
            return replies
        typing = self._new_typing(selection.request.example)
        filled: dict[str, Reply] = {}
        for reply in replies:
            text = filled_by_model(reply.candidate.text, values, typing)
            candidate = reply.candidate.model_copy(update={"text": text})
            filled.setdefault(text, reply._replace(candidate=candidate))
        return list(filled.values())

    def _trusted(self, request: Request, replies: list[Reply]) -> list[Reply]:
        """With their confidence, and without those that have too little."""
        familiarity, found = (
            self.confidence_model.familiarity(request.example.recent(1)[0].text),
            [],
        )
        for reply in replies:
            if (confidence := reply.candidate.confidence) is None:
                penalty = self._decode.length_penalty
                confidence = self.confidence_model.confidence(reply.candidate, penalty, familiarity)
            if confidence >= (self._decode.min_confidence or 0):
                candidate = reply.candidate.model_copy(update={"confidence": confidence})
                found.append(reply._replace(candidate=candidate))
        return found


def _padded(size: int | np.integer, least: int) -> int:
    """To a power of two."""
    return max(least, 1 << int(size - 1).bit_length())


@cache
def _encoder(model: Model) -> Callable[..., Any]:
    return by_rows(partial(decoding.encode, model))


@cache
def _scorer(model: Model, conditions: int) -> Callable[..., Any]:
    def score(shared: Any, rows: Any) -> Any:
        (params, focus, key), (encoded, target) = shared, rows
        return decoding.score_replies(model, params, encoded, focus, key, target, conditions)

    return by_rows(score)
