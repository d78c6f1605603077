"""The engine of `frg_lm`. It prefills through a prefix cache, and searches all focuses at once.

A decoding step reads all the weights, so requests that share it cost little more than one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.core.candidates import TOP
from focusjax.core.config import Config
from focusjax.core.console import track
from focusjax.core.devices import matmul_precision, take
from focusjax.core.queueing import BatchingQueue
from focusjax.core.streams import chunks
from focusjax.inference import decoding, reading, stepping
from focusjax.inference.branches import Branches
from focusjax.inference.decoding import Encoded, Found, Plan, Trace, apply
from focusjax.inference.engine import (
    ByFocus,
    Capacity,
    Engine,
    Job,
    Prefilled,
    Result,
    Settings,
    Stepper,
    Tokens,
    power_of_two,
)
from focusjax.inference.prefix_cache import History, PrefixCache, Source, joined_kv_cache
from focusjax.inference.reading import Branch, ReplyStates
from focusjax.inference.typists import Keystroke, Typed, Typists
from focusjax.layers.kernels.products import precision
from focusjax.models.base import Model, Params, Variables
from focusjax.models.lm.model import Encoding
from focusjax.models.lm.token_layers import TokenLayers
from focusjax.models.lm.trunks import ranker_features
from focusjax.models.lm.tuned import Forks, Trunk, TunedLlama
from focusjax.search.constraints import stack, with_shared
from focusjax.search.rules import Hypotheses
from focusjax.tokens.batches import Pairs, Ragged
from focusjax.tokens.vocabulary import END, PAD, START

_FORKS_AT_ONCE = 32


class LanguageModelEngine(Engine):
    capacity = Capacity(
        sample_size=100,
        requests_per_batch=8,
        threads=1,
        typists=4,
        is_slow_to_read=True,
        sheet_beam=6,
    )

    def __init__(self, model: Model, variables: Variables, config: Config, *settings: Any) -> None:
        super().__init__(model, jax.device_put(variables), config, *settings)
        self._tuned: TunedLlama = apply(model, self.variables, "tuned")
        longest = config.data.max_source_length
        self._cache = PrefixCache(self._tuned, self._rank, longest, is_live=self._static_shapes)
        self._focuses = model.traits.focuses or 1
        self._typists = Typists(self._tuned, self._focuses, self._cache.width)
        self._keystrokes = BatchingQueue(self._type, self.capacity.typists, threads=1)

    def prefill(self, sources: Ragged, task: str = "") -> Iterator[Prefilled]:
        """The inputs keep their order, in which one often continues the one before it."""
        batch_size = self._config.decode.batch_size
        inputs = sources.as_lists()
        for rows in track(list(chunks(range(len(sources.lengths)), batch_size)), task):
            histories = [self._read(inputs[row]) for row in rows]
            source = np.concatenate([history.source for history in histories])
            log_ranks = np.array([history.log_ranks for history in histories])
            yield Prefilled(rows, source, histories, log_ranks, batch_size)

    def search(
        self, prefilled: Prefilled, jobs: Sequence[Job], settings: Settings, attempt: int = 0
    ) -> list[dict[int, Result]]:
        # Jobs share a batch if they share a program. A job's focuses are its conditions.
        programs = defaultdict[tuple[Plan, Any], list[int]](list)
        for number, job in enumerate(jobs):
            kinds = jax.tree.structure(next(iter(job.constraints.values())))
            programs[Plan(job.most_focuses, job.replies), kinds].append(number)

        results: list[dict[int, Result]] = [{} for _ in jobs]
        searched = settings.decode.beam_size if settings.decode.method == "beam" else 1
        for (plan, _), numbers in programs.items():
            # Each beam holds a KV cache, so a wide search takes fewer inputs.
            beams = plan.conditions * max(plan.n_best, searched)
            batch_size = max(1, prefilled.batch_size * TOP // max(TOP, beams))
            for batch in chunks(numbers, batch_size):
                # The last job is repeated, so that few sizes are compiled.
                spare = min(batch_size, power_of_two(len(batch))) - len(batch)
                batch_jobs = [jobs[number] for number in batch + batch[-1:] * spare]
                found, branches = self._search_batch(prefilled, batch_jobs, settings, plan, attempt)
                for place, number in enumerate(batch):
                    job, hypotheses = jobs[number], take(found, place)
                    history = prefilled.encoding[job.row]
                    fits = self._fits(
                        prefilled, job, hypotheses, partial(branches.judge_states, place)
                    )
                    for condition, focus in enumerate(job.constraints):
                        own = take(hypotheses, [condition])
                        tracer = cache(partial(self._trace, history, focus, own.tokens))
                        results[number][focus] = Result(
                            Found._make((own, np.zeros(1), None)),
                            tracer if settings.traced and job.traced else None,
                            None if fits is None else fits[[condition]],
                        )
        return results

    def _search_batch(
        self, prefilled: Prefilled, jobs: list[Job], settings: Settings, plan: Plan, attempt: int
    ) -> tuple[Hypotheses, Branches]:
        histories = [prefilled.encoding[job.row] for job in jobs]
        focuses = np.array([np.resize(list(job.constraints), plan.conditions) for job in jobs])
        by_row = [[job.constraints[f] for f in row] for job, row in zip(jobs, focuses, strict=True)]
        constraints = with_shared(stack(by_row), [each.shared for each in by_row[0][0]])
        inputs = self._key_of(attempt), constraints, settings, plan, jobs[0].judge is not None
        with self._precision():
            return stepping.search(self._tuned, self._forks(histories, focuses), *inputs)

    def _fits(
        self,
        prefilled: Prefilled,
        job: Job,
        found: Hypotheses,
        states_of: Callable[[Tokens], np.ndarray | None],
    ) -> Float[np.ndarray, "condition n_best"] | None:
        """Judges the replies. Only those whose states the search did not see are read again."""
        if job.judge is None:
            return None
        rows = np.reshape(found.tokens, (found.scores.size, -1))
        replies = [(*row[row != PAD].tolist(), END) for row in rows]
        means = {
            reply: reading.mean_state(states)
            for reply in replies
            if (states := states_of(reply)) is not None
        }
        if unread := [reply for reply in dict.fromkeys(replies) if reply not in means]:
            seen = len(prefilled.encoding[job.row].tokens)
            read = self.reply_states(prefilled, job.row, [Branch(seen, each) for each in unread])
            means |= zip(unread, read, strict=True)
        return np.reshape([means[reply] @ job.judge for reply in replies], found.scores.shape)

    def _trace(
        self, history: History, focus: int, replies: Int[np.ndarray, "1 n _"], _: int, rank: int
    ) -> Trace:
        forks = self._forks([history], np.array([[focus]]))
        with self._precision():
            return stepping.trace(self._tuned, forks, replies[0, rank])

    def stepper(self, source: Sequence[int]) -> tuple[Stepper, Float[np.ndarray, " focus"]]:
        def step(typed: Typed, token: np.int32) -> Any:
            # The history is looked up anew, so that a completer keeps none beyond the cache.
            return self._keystrokes.put(Keystroke(self._read(source), typed, int(token))).result()

        log_prior: Any = np.zeros((self._focuses, 1), np.float32)
        return Stepper(self._typists.nothing_typed, log_prior, step), self._read(source).log_ranks

    def score(self, pairs: Pairs, samples: int) -> tuple[ByFocus, ByFocus]:
        log_probs, log_ranks = np.zeros((2, len(pairs), self._focuses))
        sources = pairs.source.as_lists()
        for row in track(range(len(pairs)), "scoring"):
            history = self._read(sources[row])
            rows = np.array([row])
            width = power_of_two(pairs.target.lengths_at(rows)[0], stepping.NARROWEST_REPLY // 2)
            target = pairs.target.pad(rows, 1, width)
            previous = np.tile(np.insert(target[0, :-1], 0, START), (1, self._focuses, 1))
            forks = self._forks([history], np.arange(self._focuses)[None])
            with self._precision():
                states = self._tuned.decode(forks, previous).states
                log_probs[row] = self._tuned.ends.log_likelihood(states, target)[0]
            log_ranks[row] = history.log_ranks
        return log_probs, log_ranks

    def reply_states(
        self, prefilled: Prefilled, row: int, branches: Sequence[Branch]
    ) -> ReplyStates:
        forks = self._forks([prefilled.encoding[row]], np.zeros((1, 1), int))
        with self._precision():
            return reading.reply_states(self._tuned, forks.history, branches)

    def ranker_inputs(
        self, prefilled: Prefilled, row: int, lengths: Sequence[int]
    ) -> Float[np.ndarray, "length state"]:
        """Returns what the ranker reads after each of some beginnings of an input."""
        history: History = prefilled.encoding[row]
        states = np.asarray(history.trunk.states)
        states = np.pad(states, ((0, 0), (0, self._cache.width - states.shape[1]), (0, 0)))
        forks = np.resize(lengths, (1, power_of_two(len(lengths), _FORKS_AT_ONCE))) - 1
        inputs = _ranker_inputs(self._tuned.ends, history.source, states, forks)
        return np.asarray(inputs)[0, : len(lengths)]

    def replace_ranker(self, weights: Params) -> None:
        params = self.variables["params"] | {"ranker": jax.device_put(weights)}
        self.variables = self.variables | {"params": params}
        self._cache.clear()

    def _precision(self) -> AbstractContextManager[None]:
        return precision(matmul_precision(self.model.config.precision))

    def _read(self, tokens: Sequence[int]) -> History:
        with self._precision():
            return self._cache.read(tokens)

    def _rank(self, source: Source, trunk: Trunk) -> Float[Array, "1 focus"]:
        encoding = Encoding._make((source, trunk._replace(kv_cache=())))
        return decoding.rank(self.model, self.variables, Encoded._make((source, encoding)))

    def _type(self, keystrokes: Sequence[Keystroke]) -> Sequence[Any]:
        with self._precision():
            return self._typists.step(keystrokes)

    def _forks(self, histories: list[History], focus: Int[np.ndarray, "batch branch"]) -> Forks:
        return Forks(
            np.concatenate([history.source for history in histories]),
            joined_kv_cache(histories, self._cache.width),
            focus.astype(np.int32),
            np.zeros(len(histories), np.int32),
        )


@jax.jit
def _ranker_inputs(ends: TokenLayers, source: Array, states: Array, forks: Array) -> Array:
    return ranker_features(source, states, forks, ends.line_ends(source))
