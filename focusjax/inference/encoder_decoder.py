"""The engine of the RNN models. It batches inputs of like length, and searches focus by focus."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from focusjax.core.console import track
from focusjax.core.devices import batched_map, replicate, take
from focusjax.core.streams import chunks
from focusjax.inference import decoding
from focusjax.inference.decoding import Encoded, Level, Plan, apply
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
)
from focusjax.layers.masking import LOG_ZERO
from focusjax.models.base import Model, Start, Tree, Variables
from focusjax.search.constraints import stack, with_shared
from focusjax.search.rules import add_beams
from focusjax.tokens.batches import Pairs, Ragged

_NARROWEST_SOURCE = 32  # Shorter inputs share one compiled shape.
_NARROWEST_REPLY = 256  # Scoring stops at a reply's end, so its padding costs nothing.
_BATCHES_PER_GROUP = 16  # These are encoded at one width, and then sorted by focus.
_LATENT_SAMPLES = 4  # Completion averages over this many.


class EncoderDecoderEngine(Engine):
    # A small search keeps only one core busy, and a third thread runs the Python in between.
    capacity = Capacity(
        sample_size=1000,
        requests_per_batch=32,
        threads=3,
        typists=1,
        is_slow_to_read=False,
        sheet_beam=16,
    )

    def __init__(self, model: Model, variables: Variables, *settings: Any) -> None:
        super().__init__(model, replicate(variables), *settings)

    def prefill(self, sources: Ragged, task: str = "") -> Iterator[Prefilled]:
        batch_size = self._batch_size(len(sources.lengths))
        by_length = np.argsort(sources.lengths, kind="stable").tolist()
        for rows in track(list(chunks(by_length, _BATCHES_PER_GROUP * batch_size)), task):
            width = self._width(sources.lengths[rows].max(), _NARROWEST_SOURCE)
            source = sources.pad(np.array(rows), len(rows), width)
            encoded, log_ranks = _encoder(self.model)(self.variables, source, batch_size)
            yield Prefilled(rows, source, encoded.encoding, log_ranks, batch_size)

    def search(
        self, prefilled: Prefilled, jobs: Sequence[Job], settings: Settings, attempt: int = 0
    ) -> list[dict[int, Result]]:
        # Jobs share a batch if they share a focus and a program.
        batches = defaultdict[tuple[int, Plan, Any], list[int]](list)
        for number, job in enumerate(jobs):
            plan = Plan.of(self.model, job.replies)
            for focus, constraints in job.constraints.items():
                batches[focus, plan, jax.tree.structure(constraints)].append(number)

        encoded: Any = Encoded._make((prefilled.source, prefilled.encoding))
        results: list[dict[int, Result]] = [{} for _ in jobs]
        for (focus, plan, _), numbers in batches.items():
            by_row = [jobs[number].constraints[focus] for number in numbers]
            shared = [constraint.shared for constraint in by_row[0]]
            rows = take(encoded, [jobs[number].row for number in numbers])
            found = _searcher(self.model, settings, plan)(
                (self.variables, focus, self._key_of(attempt), shared),
                (rows, stack([[constraints] for constraints in by_row])),
                prefilled.batch_size,
            )
            for row, number in enumerate(numbers):
                replies, trace = take(found, row)
                results[number][focus] = Result(replies, trace and trace.of_reply)
        return results

    def stepper(self, source: Sequence[int]) -> tuple[Stepper, Float[np.ndarray, " focus"]]:
        width = self._config.data.max_source_length
        padded = Ragged.of([list(source)]).pad(np.arange(1), 1, width)
        encoded, log_ranks = _encoder(self.model)(self.variables, padded, self._batch_size(1))
        start = _start_every_focus(self.model, self.variables, encoded, self._key)
        size = self.model.sizes.vocabulary + width
        step = partial(_step_every_focus, self.model, size, self.variables, start.memory)
        return Stepper(start.state, start.log_prior, step), log_ranks[0]

    def score(self, pairs: Pairs, samples: int) -> tuple[ByFocus, ByFocus]:
        scorer = _scorer(self.model, self.model.conditions(samples))
        log_probs, log_ranks = np.zeros((2, len(pairs), self.model.traits.focuses or 1))
        width = power_of_two(pairs.target.lengths.max(initial=1), _NARROWEST_REPLY)
        for rows, source, encoding, ranks, batch_size in self.prefill(pairs.source, "scoring"):
            target = pairs.target.pad(np.array(rows), len(rows), width)
            inputs = Encoded._make((source, encoding)), target
            for focus in range(log_probs.shape[1]):
                given, log_prior = scorer((self.variables, focus, self._key), inputs, batch_size)
                log_probs[rows, focus] = np.logaddexp.reduce(given + log_prior, axis=1)
            log_ranks[rows] = ranks
        return log_probs, log_ranks

    def levels(self, source: Sequence[int]) -> dict[str, Level]:
        return jax.device_get(_levels(self.model, self.variables, np.array(source)))


@cache
def _encoder(model: Model) -> Callable[..., Any]:
    return batched_map(partial(decoding.encode, model))


@cache
def _searcher(model: Model, settings: Settings, plan: Plan) -> Callable[..., Any]:
    def search(common: Any, rows: Any) -> Any:
        variables, focus, key, shared = common
        encoded, stacked = rows
        constraints = with_shared(stacked, shared)
        inputs = model, variables, encoded, focus, key
        found = decoding.search(*inputs, settings.decode, settings.rules, plan, constraints)
        if not settings.traced:
            return found, None
        return found, decoding.trace(*inputs, found.hypotheses.tokens, constraints)

    return batched_map(search)


@cache
def _scorer(model: Model, conditions: int) -> Callable[..., Any]:
    def score(common: Any, rows: Any) -> Any:
        variables, focus, key = common
        encoded, target = rows
        return decoding.score_replies(model, variables, encoded, focus, key, target, conditions)

    return batched_map(score)


@partial(jax.jit, static_argnames="model")
def _start_every_focus(
    model: Model, variables: Variables, encoded: Encoded, key: Key[Array, ""]
) -> Start:
    """The arrays gain a first axis for the focuses, and the state gains one beam."""
    conditions = model.conditions(_LATENT_SAMPLES)

    def start(focus: Array) -> Start:
        given = decoding.given_of(encoded, focus, key, conditions, LONGEST_PREFIX + 1)
        memory, state, log_prior, _ = apply(model, variables, "start", given)
        return Start(memory, add_beams(state, 2, 1), log_prior[0])

    return jax.vmap(start)(jnp.arange(model.traits.focuses or 1))


@partial(jax.jit, static_argnames=("model", "size"))
def _step_every_focus(
    model: Model, size: int, variables: Variables, memory: Tree, state: Tree, token: Int[Array, ""]
) -> tuple[Tree, Float[Array, "focus condition extended"]]:
    tokens = jnp.full((1, model.conditions(_LATENT_SAMPLES), 1), token)

    def step(memory: Tree, state: Tree) -> tuple[Tree, Array]:
        result = apply(model, variables, "step", memory, state, tokens, 0.0)
        log_probs = result.next_token.dense()[0, :, 0, :size]
        padding = (0, 0), (0, size - log_probs.shape[-1])
        return result.state, jnp.pad(log_probs, padding, constant_values=LOG_ZERO)

    return jax.vmap(step, axis_size=model.traits.focuses or 1)(memory, state)


@partial(jax.jit, static_argnames="model")
def _levels(model: Model, variables: Variables, source: Int[Array, " source"]) -> dict[str, Level]:
    """Returns what the model's encoder sows, by name."""
    _, sown = apply(model, variables, "encode", source[None], mutable="intermediates")
    encoder = sown.get("intermediates", {}).get("encoder", {})
    return {name: Level(ends[0], weights[0]) for name, [(ends, weights)] in encoder.items()}
