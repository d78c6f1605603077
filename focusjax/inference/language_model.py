"""The engine of `frg_lm`. It prefills through a prefix cache, and searches all focuses at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from focusjax.core.candidates import TOP
from focusjax.core.config import Config
from focusjax.core.console import track
from focusjax.core.devices import take
from focusjax.core.streams import chunks
from focusjax.inference import decoding
from focusjax.inference.decoding import Constraints, Encoded, Plan, apply
from focusjax.inference.engine import (
    LONGEST_PREFIX,
    ByFocus,
    Capacity,
    Engine,
    Job,
    Prefilled,
    Result,
    Settings,
    Stepper,
    power_of_two,
    search_and_trace,
)
from focusjax.inference.prefix_cache import PrefixCache
from focusjax.models.base import Model, Start, Tree, Variables
from focusjax.models.protocols import LanguageModel
from focusjax.search.constraints import stack
from focusjax.search.rules import add_beams
from focusjax.tokens.batches import Pairs, Ragged

_NARROWEST_SOURCE = 256  # Shorter inputs share one compiled shape.
_NARROWEST_REPLY = 16


class LanguageModelEngine(Engine):
    capacity = Capacity(sample_size=100, requests_per_batch=1, threads=1, sheet_beam=6)

    def __init__(self, model: Model, variables: Variables, config: Config, *settings: Any) -> None:
        super().__init__(model, jax.device_put(variables), config, *settings)
        self._fixed_batch_size = None  # A row of padding would cost as much as a request.
        self._cache = PrefixCache(model, self.variables, config.data.max_source_length)

    def prefill(self, sources: Ragged, task: str = "") -> Iterator[Prefilled]:
        """The inputs keep their order, in which one often continues the one before it."""
        batch_size = self._batch_size(len(sources.lengths))
        for rows in track(list(chunks(range(len(sources.lengths)), batch_size)), task):
            lengths = sources.lengths[rows]
            width = self._width(lengths.max(), _NARROWEST_SOURCE)
            source = sources.pad(np.array(rows), len(rows), width)
            read = [self._read(ids[:n].tolist()) for ids, n in zip(source, lengths, strict=True)]
            encodings, log_ranks = zip(*read, strict=True)
            yield Prefilled(rows, source, encodings, np.array(log_ranks), batch_size)

    def _read(self, tokens: Sequence[int]) -> tuple[Encoded, Float[np.ndarray, " focus"]]:
        encoded = self._cache.prefill(tokens)
        return encoded, np.asarray(decoding.rank(self.model, self.variables, encoded))[0]

    def search(
        self, prefilled: Prefilled, jobs: Sequence[Job], settings: Settings, attempt: int = 0
    ) -> list[dict[int, Result]]:
        # Jobs share a batch if they share a program. A job's focuses are its conditions.
        programs = defaultdict[tuple[Plan, Any], list[int]](list)
        for number, job in enumerate(jobs):
            kinds = jax.tree.structure(next(iter(job.constraints.values())))
            programs[Plan(job.most_focuses, job.replies), kinds].append(number)

        results: list[dict[int, Result]] = [{} for _ in jobs]
        for (plan, _), numbers in programs.items():
            # Each beam holds a KV cache, so a wide search takes fewer inputs.
            beams = plan.conditions * max(plan.n_best, settings.decode.beam_size)
            batch_size = max(1, prefilled.batch_size * TOP // max(TOP, beams))
            for batch in _without_padding(numbers, batch_size):
                batch_jobs = [jobs[number] for number in batch]
                found = self._search_batch(prefilled, batch_jobs, settings, plan, attempt)
                for row, number in enumerate(batch):
                    for condition, focus in enumerate(jobs[number].constraints):
                        results[number][focus] = take(take(found, row), [condition])
        return results

    def _search_batch(
        self, prefilled: Prefilled, jobs: list[Job], settings: Settings, plan: Plan, attempt: int
    ) -> Result:
        focuses = np.array([np.resize(list(job.constraints), plan.conditions) for job in jobs])
        constraints = [
            [job.constraints[focus] for focus in row]
            for job, row in zip(jobs, focuses, strict=True)
        ]
        found = _search(
            self.model,
            settings,
            plan,
            prefilled.source.shape[1],
            self.variables,
            [prefilled.encoding[job.row] for job in jobs],
            focuses,
            self._key_of(attempt),
            stack(constraints),
            [constraint.shared for constraint in constraints[0][0]],
        )
        return jax.device_get(found)

    def stepper(self, source: Sequence[int]) -> tuple[Stepper, Float[np.ndarray, " focus"]]:
        encoded, log_ranks = self._read(source)
        inputs = self.model, self.variables, encoded, self._key
        log_prior = jnp.zeros((len(log_ranks), 1))
        return Stepper(_first_state(*inputs), log_prior, partial(_step, *inputs)), log_ranks

    def score(self, pairs: Pairs, samples: int) -> tuple[ByFocus, ByFocus]:
        log_probs, log_ranks = np.zeros((2, len(pairs), self.model.traits.focuses or 1))
        sources, targets = (
            np.split(s.tokens, s.bounds[1:-1]) for s in (pairs.source, pairs.target)
        )
        for row in track(range(len(pairs)), "scoring"):
            encoded, log_ranks[row] = self._read(sources[row].tolist())
            length = len(targets[row])
            target = np.pad(targets[row], (0, power_of_two(length, _NARROWEST_REPLY) - length))
            log_probs[row] = score(self.model, self.variables, encoded, self._key, target[None])[0]
        return log_probs, log_ranks


def _without_padding(numbers: list[int], batch_size: int) -> list[list[int]]:
    """Makes full batches, and then takes the rest one by one."""
    full = len(numbers) - len(numbers) % batch_size
    return [*chunks(numbers[:full], batch_size), *([number] for number in numbers[full:])]


@partial(jax.jit, static_argnames=("model", "settings", "plan", "width"))
def _search(
    model: Model,
    settings: Settings,
    plan: Plan,
    width: int,
    variables: Variables,
    rows: list[Encoded],
    focuses: Int[Array, "batch condition"],
    key: Key[Array, ""],
    constraints: Constraints,
    shared: list[Tree],
) -> Result:
    """Joins the first `width` tokens of each row's KV cache into a batch, on the device."""
    assert isinstance(model, LanguageModel)
    cut = [Encoded(row.source[:, :width], model.truncate(row.encoding, width)) for row in rows]
    encoded = jax.tree.map(lambda *parts: jnp.concatenate(parts), *cut)
    inputs = variables, encoded, focuses, key
    return search_and_trace(model, settings, plan, *inputs, constraints, shared)


def _under_every_focus(model: Model, encoded: Encoded, key: Key[Array, ""], steps: int) -> Any:
    count = model.traits.focuses or 1
    return decoding.given_of(encoded, jnp.arange(count)[None], key, count, steps)


@partial(jax.jit, static_argnames="model")
def score(
    model: Model,
    variables: Variables,
    encoded: Encoded,
    key: Key[Array, ""],
    target: Int[Array, "batch target"],
) -> Float[Array, "batch focus"]:
    """Returns each reply's log-probability under each focus."""
    given = _under_every_focus(model, encoded, key, target.shape[1])
    return apply(model, variables, "score", given, target)


def _start(model: Model, variables: Variables, encoded: Encoded, key: Key[Array, ""]) -> Start:
    given = _under_every_focus(model, encoded, key, LONGEST_PREFIX + 1)
    return apply(model, variables, "start", given)


@partial(jax.jit, static_argnames="model")
def _first_state(model: Model, variables: Variables, encoded: Encoded, key: Key[Array, ""]) -> Tree:
    return add_beams(_start(model, variables, encoded, key).state, 2, 1)


@partial(jax.jit, static_argnames="model")
def _step(
    model: Model,
    variables: Variables,
    encoded: Encoded,
    key: Key[Array, ""],
    state: Tree,
    token: Int[Array, ""],
) -> tuple[Tree, Float[Array, "focus 1 extended"]]:
    # The memory holds the weights, so a program that returned it would copy them.
    start = _start(model, variables, encoded, key)
    tokens = jnp.full((*start.log_prior.shape, 1), token)
    result = apply(model, variables, "step", start.memory, state, tokens, 0.0)
    return result.state, result.next_token.dense()[0]
