"""A run's model at work on many examples: replies as text, and perplexity."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from focusjax.candidates import Candidate
from focusjax.checkpoints import Checkpoints
from focusjax.compilation import use_compilation_cache
from focusjax.console import track
from focusjax.data.batches import Ragged, Rows
from focusjax.data.codec import Source
from focusjax.data.examples import Example
from focusjax.data.names import find_name, fold
from focusjax.data.tokenizer import SPACE
from focusjax.decoding.base import Rules
from focusjax.decoding.explanation import Explanation, Place, Trace, trace
from focusjax.decoding.mbr import least_risk
from focusjax.decoding.search import Found, Plan, score_replies, search
from focusjax.decoding.steering import marks
from focusjax.errors import InputError, naming_keys_if_out_of_memory
from focusjax.models import stages_of
from focusjax.models.base import Model
from focusjax.parallel import by_rows, replicate
from focusjax.run import Run

MAX_TOP = 100
_SEARCH_KEYS = "decode.batch_size, decode.beam_size or --top"
_NARROWEST = 32  # tokens: shorter inputs share one compiled shape
_FEW_BATCHES = 16  # up to here, padding all alike costs less than compiling another shape


class Predictor:
    def __init__(self, run: Run) -> None:
        use_compilation_cache()
        self._run = run
        progress, params = Checkpoints(run.folder).best()
        self._model = stages_of(run.config, run.codec.vocabulary)[progress.stage].model
        self._params = replicate(params)
        self._key = jax.random.key(run.config.seed)
        self._rules = rules_of(run)
        calibrated = progress.best_figures if run.config.decode.calibrate else {}
        self._temperature = calibrated.get("temperature", 1.0)
        # The focuses that the model can write for. Empty if it has none.
        self.focuses = run.focuses if self._model.has_focuses else ()

    @naming_keys_if_out_of_memory(_SEARCH_KEYS)
    def predict(
        self,
        examples: Sequence[Example],
        top: int,
        focus: str | None = None,
        dwell_on: Sequence[str] = (),
    ) -> list[list[Candidate]]:
        decode, sources = self._run.config.decode, self._sources(examples, top, focus)
        plan = Plan.of(self._model, top, one_focus=focus is not None)
        searches = [_searcher(self._model, decode, self._rules, *plan)]
        if decode.mbr_samples:
            sampling = decode.model_copy(update={"method": "sample"})
            each = Plan.of(self._model, decode.mbr_samples, one_focus=True)
            searches.append(_searcher(self._model, sampling, self._rules, *each))

        results: list[list[Candidate]] = [[] for _ in examples]
        for row, own in self._each(searches, sources, dwell_on):
            best, *sampled = ([*self._candidates(f, sources[row], focus).values()] for f in own)
            results[row] = least_risk(best, sampled[0], top) if sampled else best[:top]
        return results

    @naming_keys_if_out_of_memory(_SEARCH_KEYS)
    def explain(
        self,
        examples: Sequence[Example],
        top: int,
        focus: str | None = None,
        dwell_on: Sequence[str] = (),
    ) -> list[list[Explanation]]:
        """The replies of `predict`, but for `decode.mbr_samples`, with what each attended to."""
        sources = self._sources(examples, top, focus)
        plan = Plan.of(self._model, top, one_focus=focus is not None)
        explainer = _explainer(self._model, self._run.config.decode, self._rules, *plan)
        results: list[list[Explanation]] = [[] for _ in examples]
        for row, [(found, traced)] in self._each([explainer], sources, dwell_on):
            ranked = list(self._candidates(found, sources[row], focus).items())[:top]
            results[row] = [
                Explanation.of(own, self._run.codec, sources[row], found, traced, at)
                for at, own in ranked
            ]
        return results

    def _sources(self, examples: Sequence[Example], top: int, focus: str | None) -> list[Source]:
        if not 1 <= top <= MAX_TOP:
            raise InputError(f"top must be between 1 and {MAX_TOP}, not {top}")
        if focus is not None and find_name(focus, self.focuses) is None:
            raise InputError(
                f"unknown focus {focus}; this run has {', '.join(self.focuses) or 'none'}"
            )
        codec = self._run.codec
        turns = codec.config.data.max_turns
        codec.vocabulary.mention_new_speakers(t.speaker for e in examples for t in e.recent(turns))
        return [codec.source(example) for example in examples]

    def _each(
        self,
        searches: Sequence[Callable[..., Any]],
        sources: Sequence[Source],
        words: Sequence[str],
    ) -> Iterator[tuple[int, list[Any]]]:
        """Each source's number, with what each search found for it."""
        marked, strength = self._marked(sources, words), self._run.config.decode.steering
        for rows, padded in self._batches(Ragged.of([s.ids for s in sources]), "decoding"):
            emphasis = np.float32(strength) * marked.pad(rows, *padded.shape) if marked else None
            found = [find((self._params, self._key), padded, emphasis) for find in searches]
            for place, row in enumerate(rows):
                yield row, jax.tree.map(itemgetter(place), found)

    def _marked(self, sources: Sequence[Source], words: Sequence[str]) -> Ragged | None:
        for word in words:
            if not any(any(marks(self._run.codec, source, [word])) for source in sources):
                raise InputError(
                    f"cannot dwell on {word!r}; name whole words from the last "
                    f"{self._run.config.data.max_source_length} tokens of the input"
                )
        return Ragged.of([marks(self._run.codec, s, words) for s in sources]) if words else None

    def _candidates(self, found: Found, source: Source, only: str | None) -> dict[Place, Candidate]:
        """One example's replies: each condition's best first, by its probability, then by score."""
        scores, tokens = np.asarray(found.hypotheses.scores), np.asarray(found.hypotheses.tokens)
        log_prior = np.asarray(found.log_prior, float)
        each = len(log_prior) // len(self.focuses or [None])  # conditions for each focus
        names = [name for name in self.focuses or [None] for _ in range(each)]
        weights = np.exp((log_prior - log_prior.max()) / self._temperature)
        places = sorted(
            np.ndindex(scores.shape), key=lambda at: (at[1], -log_prior[at[0]], -scores[at])
        )
        return {
            at: Candidate(
                text=self._run.codec.text(tokens[at].tolist(), source),
                focus=names[at[0]],
                probability=each * weights[at[0]] / weights.sum() if self.focuses else None,
                score=float(scores[at]),
            )
            for at in places
            if np.isfinite(scores[at]) and fold(only) in (None, fold(names[at[0]]))
        }

    @naming_keys_if_out_of_memory("decode.batch_size")
    def perplexity(self, examples: Sequence[Example], samples: int) -> float:
        """Of the references, for each token, with the condition summed out."""
        pairs = self._run.codec.pairs(examples, cut=False)
        score = _scorer(self._model, self._model.conditions(samples))
        total = 0.0
        for rows, source in self._batches(pairs.source, "perplexity"):
            target = pairs.target.pad(rows, len(source), int(pairs.target.lengths.max()))
            joint = np.add(*score((self._params, self._key), source, target))
            total += np.logaddexp.reduce(joint[: len(rows)], axis=-1).sum()
        return float(np.exp(-total / pairs.target.lengths.sum()))

    def _batches(self, sources: Ragged, task: str) -> Iterator[tuple[Rows, np.ndarray]]:
        """Sources of like length together, padded to powers of two so that few shapes compile."""
        config, order = self._run.config, np.argsort(sources.lengths, kind="stable")
        height = min(config.decode.batch_size, _power_of_two(len(order)))
        height += -height % jax.local_device_count()
        for first in track(range(0, len(order), height), task):
            rows = order[first : first + height]
            alike = order if len(order) <= _FEW_BATCHES * height else rows
            width = max(_NARROWEST, _power_of_two(sources.lengths[alike].max()))
            yield rows, sources.pad(rows, height, min(width, config.data.max_source_length))


@cache
def _searcher(model: Model, *settings: Any) -> Callable[..., Found]:
    def find(shared: Any, source: Any, emphasis: Any) -> Found:
        params, key = shared
        return search(model, params, source, key, *settings, emphasis)

    return by_rows(find)


@cache
def _explainer(model: Model, *settings: Any) -> Callable[..., tuple[Found, Trace]]:
    def find(shared: Any, source: Any, emphasis: Any) -> tuple[Found, Trace]:
        params, key = shared
        found = search(model, params, source, key, *settings, emphasis)
        return found, trace(model, params, source, key, found.hypotheses.tokens, emphasis)

    return by_rows(find)


@cache
def _scorer(model: Model, conditions: int) -> Callable[..., Any]:
    return by_rows(
        lambda shared, *pair: score_replies(model, shared[0], *pair, shared[1], conditions)
    )


def _power_of_two(least: int) -> int:
    return 1 << int(least - 1).bit_length()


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
        run.codec.vocabulary.piece_ids.get(SPACE),
    )
