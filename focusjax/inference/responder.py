"""A run's model at work on requests: the one door from the apps to a model.

Inputs are encoded once, and their focuses are chosen. Each focus is then searched for the requests
that chose it, whatever else they ask for.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from focusjax.core.candidates import TOP, Candidate
from focusjax.core.config import DecodeConfig
from focusjax.core.console import track
from focusjax.core.devices import by_rows, replicate, take
from focusjax.core.errors import InputError, naming_keys_if_out_of_memory
from focusjax.core.streams import chunks
from focusjax.corpus.examples import Example
from focusjax.corpus.words import find_name
from focusjax.inference import decoding
from focusjax.inference.decoding import Encoded, Found, Level, Plan, Trace
from focusjax.inference.explanations import Explanation, Reply, Wording
from focusjax.inference.histories import Histories
from focusjax.models import ranker
from focusjax.models.base import Model
from focusjax.models.registry import stages_of
from focusjax.runs.export import best_weights
from focusjax.runs.run import Run
from focusjax.search.mbr import least_risk
from focusjax.search.rules import Rules
from focusjax.tokens.batches import Ragged
from focusjax.tokens.codec import Source

MAX_TOP = 100
_SEARCH_KEYS = "decode.batch_size, decode.beam_size or --top"
_NARROWEST = 32  # tokens: shorter inputs share one compiled shape
_NARROWEST_HISTORY = 256  # of a causal model, which takes longer to compile
_NARROWEST_REPLY = 256  # scoring stops at a reply's end, so its padding costs nothing
_BATCHES_A_GROUP = 16  # are encoded at one width, and sorted by focus
_ONE_BY_ONE = 4  # with `few_shapes`, up to this many inputs are not padded to a batch


class Request(NamedTuple):
    example: Example
    top: int = TOP
    focus: str | None = None  # write every reply for this one
    dwell_on: Sequence[str] = ()


class _Group(NamedTuple):
    rows: list[int]  # among all that were asked for
    encoded: Encoded
    log_ranks: Float[np.ndarray, "rows focus"]
    height: int


class Responder:
    def __init__(self, run: Run, few_shapes: bool = False) -> None:
        """With `few_shapes`, neither an input's length nor steering compiles another program."""
        self.run, self._few_shapes = run, few_shapes
        progress, params = best_weights(run)
        self._model = stages_of(run.config, run.codec.vocabulary)[progress.stage].model
        self._params = replicate(params | run.backbone(self._model.frozen(training=False)))
        widest = run.config.data.max_source_length
        causal = self._model.traits.causal
        self._histories = Histories(self._model, self._params, widest) if causal else None
        self._key = jax.random.key(run.config.seed)
        self._rules = rules_of(run)
        calibrated = progress.best_figures if run.config.decode.calibrate else {}
        self._temperature = calibrated.get("temperature", 1.0)
        # The focuses that the model can write for. Empty if it has none.
        self.focuses = run.focuses if self._model.traits.focuses else ()

    def respond(self, requests: Iterable[Request]) -> list[list[Candidate]]:
        """Each request's replies, best first. They do not depend on the other requests."""
        return [
            [own.candidate for own in found] for found in self._replies([*requests], traced=False)
        ]

    def explain(self, requests: Iterable[Request]) -> list[list[Explanation]]:
        """The replies of `respond`, with what each attended to."""
        replies = self._replies([*requests], traced=True)
        return [[Explanation.of(own, self.run.codec) for own in found] for found in replies]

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

    @naming_keys_if_out_of_memory("decode.batch_size")
    def score(self, examples: Sequence[Example], samples: int) -> Float[np.ndarray, " replies"]:
        """log p(reply | history), summed over the focuses and averaged over `samples` latents."""
        pairs = self.run.codec.pairs(examples, cut=False)
        if self._histories:
            return self._histories.score(pairs, self._key)
        program, scores = (
            _scorer(self._model, self._model.conditions(samples)),
            np.zeros(len(pairs)),
        )
        width = _padded(pairs.target.lengths.max(initial=1), _NARROWEST_REPLY)
        for rows, encoded, log_ranks, height in self._groups(pairs.source, "scoring"):
            inputs = encoded, pairs.target.pad(np.array(rows), len(rows), width)
            by_focus = [
                np.add(*program((self._params, focus, self._key), inputs, height))
                + log_rank[:, None]
                for focus, log_rank in enumerate(log_ranks.T)
            ]
            scores[rows] = np.logaddexp.reduce(np.hstack(by_focus), axis=1)
        return scores

    def surprise(self, examples: Sequence[Example]) -> dict[str, float]:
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
                lost = (t for t in encoded[reply] if isinstance(t, str) and t not in copied)
                unknown += sum(len(codec.spell(piece).strip()) for piece in lost)
                total += sum(map(len, reply.split()))
        return 100 * unknown / total

    def _groups(self, sources: Ragged, task: str) -> Iterator[_Group]:
        """Inputs of like length together, in the few shapes that are worth compiling."""
        config, lengths = self.run.config, sources.lengths
        height, widest = config.decode.batch_size, config.data.max_source_length
        if not self._few_shapes:
            height = min(height, _padded(len(lengths), 1))
        elif len(lengths) <= _ONE_BY_ONE:
            height = 1
        if self._histories:  # in their own order, in which one often continues another
            groups, narrowest = chunks(range(len(lengths)), height), _NARROWEST_HISTORY
        else:
            order = np.argsort(lengths, kind="stable").tolist()
            groups, narrowest = chunks(order, _BATCHES_A_GROUP * height), _NARROWEST
        for rows in track(list(groups), task):
            width = min(widest, _padded(lengths[rows].max(), narrowest))
            source = sources.pad(np.array(rows), len(rows), widest if self._few_shapes else width)
            if self._histories:
                encoded, log_ranks = self._histories.encode(source)
            else:
                encoded, log_ranks = _encoder(self._model)(self._params, source, height)
            yield _Group(rows, encoded, log_ranks, height)

    @naming_keys_if_out_of_memory(_SEARCH_KEYS)
    def _replies(self, requests: Sequence[Request], traced: bool) -> list[list[Reply]]:
        codec, config = self.run.codec, self.run.config
        for request in requests:
            if not (isinstance(request.top, Integral) and 1 <= request.top <= MAX_TOP):
                raise InputError(f"top must be between 1 and {MAX_TOP}, not {request.top!r}")
            self.focus_id(request.focus)
        heard = (turn for own in requests for turn in own.example.recent(config.data.max_turns))
        codec.mention_new_speakers(turn.speaker for turn in heard)
        sources = [codec.source(request.example) for request in requests]
        marks, replies = self._marks(requests, sources), dict[int, list[Reply]]()
        for group in self._groups(Ragged.of([source.ids for source in sources]), "decoding"):
            if marks:
                marked = marks.pad(np.array(group.rows), *group.encoded.source.shape)
                emphasis: Any = config.decode.steering * marked.astype(np.float32)
                group = group._replace(encoded=group.encoded._replace(emphasis=emphasis))
            own = [(requests[row], sources[row]) for row in group.rows]
            replies.update(zip(group.rows, self._search(group, own, traced), strict=True))
        return [replies[row] for row in range(len(requests))]

    def _marks(self, requests: Sequence[Request], sources: Sequence[Source]) -> Ragged | None:
        """The tokens to dwell on. A word must be in the input of some request that names it."""
        if not (self._few_shapes or any(request.dwell_on for request in requests)):
            return None
        wordings = [Wording.of(self.run.codec, source.ids, source) for source in sources]
        both = [(own.dwell_on, wording) for own, wording in zip(requests, wordings, strict=True)]
        for word in dict.fromkeys(word for words, _ in both for word in words):
            if not any(any(wording.marked([word])) for words, wording in both if word in words):
                raise InputError(
                    f"cannot dwell on {word!r}; name whole words from the last "
                    f"{self.run.config.data.max_source_length} tokens of the input"
                )
        return Ragged.of([wording.marked(words) for words, wording in both])

    def _search(
        self, group: _Group, asked: list[tuple[Request, Source]], traced: bool
    ) -> Iterator[list[Reply]]:
        decode, count = self.run.config.decode, len(self.focuses)
        sampling = decode.model_copy(update={"method": "sample"})
        # Who needs each search: of a focus, under a plan, and for replies or for MBR's samples.
        needs, chosen = defaultdict[tuple[int, Plan, bool], list[int]](list), []
        for place, ((_, top, name, _), _) in enumerate(asked):
            most = (count or 1) if decode.mbr_samples else top  # all focuses' samples have a vote
            chosen.append(
                ranker.choose(group.log_ranks[place], self._temperature, self.focus_id(name), most)
            )
            each = 1 if count > 1 and name is None else top
            for sampled, wanted in enumerate(filter(None, [each, decode.mbr_samples])):
                for focus, plan in self._searches([*chosen[place]], wanted):
                    needs[focus, plan, bool(sampled)].append(place)

        found = defaultdict[tuple[int, int, bool], list[Reply]](list)
        for (focus, plan, sampled), places in needs.items():
            program = _searcher(
                self._model, traced, sampling if sampled else decode, self._rules, plan
            )
            encoded, height = take(group.encoded, places), group.height
            if self._histories:  # each of whose replies takes much memory
                height = max(1, height * TOP // max(TOP, plan.conditions * plan.n_best))
                encoded = encoded._replace(focuses=np.array([[*chosen[at]] for at in places]))
            results = program((self._params, focus, self._key), encoded, height)
            for row, place in enumerate(places):
                parts = {focus: take(results, row)}
                if self._histories:
                    parts = {own: take(parts[0], [at]) for at, own in enumerate(chosen[place])}
                for own, part in parts.items():
                    label = (self.focuses[own], chosen[place][own]) if count else (None, None)
                    found[place, own, sampled] = self._ranked(asked[place][1], *label, *part)

        for place, (request, _) in enumerate(asked):
            best, samples = (
                [reply for focus in chosen[place] for reply in found[place, focus, sampled]]
                for sampled in (False, True)
            )
            yield _least_risk(best, samples, request.top) if samples else best[: request.top]

    def _searches(self, focuses: list[int], wanted: int) -> list[tuple[int, Plan]]:
        """A causal model needs only one, whose conditions are the focuses."""
        if self._histories:
            return [(0, Plan(len(focuses), wanted))]
        return [(focus, Plan.of(self._model, wanted)) for focus in focuses]

    def _ranked(
        self,
        source: Source,
        focus: str | None,
        probability: float | None,
        found: Found,
        seen: Trace | None,
    ) -> list[Reply]:
        """One focus's replies: each condition's best first, by its probability, then by score."""
        (tokens, scores), log_prior, weights = jax.device_get(found)
        wording = None if weights is None else Wording.of(self.run.codec, source.ids, source)
        places = sorted(
            np.ndindex(scores.shape), key=lambda at: (at[1], -log_prior[at[0]], -scores[at])
        )

        def reply(at: tuple[int, ...]) -> Reply:
            text, score = self.run.codec.text(tokens[at].tolist(), source), float(scores[at])
            words = wording and wording.heaviest(weights[at[0], : len(source.ids)])
            candidate = Candidate(
                text=text, focus=focus, probability=probability, score=score, focus_words=words
            )
            return Reply(candidate, source, tokens[at], seen and seen.of_reply(*at))

        return [reply(at) for at in places if np.isfinite(scores[at])]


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


@cache
def _searcher(
    model: Model, traced: bool, config: DecodeConfig, rules: Rules, plan: Plan
) -> Callable[..., Any]:
    def find(shared: Any, encoded: Encoded) -> tuple[Found, Trace | None]:
        params, focus, key = shared
        inputs = model, params, encoded, focus, key
        found = decoding.search(*inputs, config, rules, plan)
        return found, decoding.trace(*inputs, found.hypotheses.tokens) if traced else None

    return by_rows(find)


def _least_risk(found: list[Reply], samples: list[Reply], top: int) -> list[Reply]:
    pool = found + samples
    places = least_risk([r.candidate for r in found], [r.candidate for r in samples], top)
    return [pool[place] for place in places]


def rules_of(run: Run) -> Rules:
    """A length limit that is not set comes from the training replies, and yields to the other."""
    decode = run.config.decode
    longest = decode.max_length or max(run.manifest.longest_reply, decode.min_length or 0)
    shortest = run.manifest.shortest_reply if decode.min_length is None else decode.min_length
    return Rules(
        min(shortest, longest),
        longest,
        decode.length_penalty,
        decode.block_ngrams,
        decode.ban_unknown,
        run.codec.space,
        decode.end_above,
    )
