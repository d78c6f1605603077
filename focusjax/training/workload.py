"""The work that `bench` times, which is a model on random batches, and its count of FLOPs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from focusjax.core.config import Config
from focusjax.core.devices import replicate
from focusjax.core.errors import InputError
from focusjax.inference.decoding import Plan, encode, search
from focusjax.inference.engine import Job, Settings
from focusjax.inference.language_model import LanguageModelEngine
from focusjax.layers.kernels import products
from focusjax.models.base import Params, Sizes, Stage, Tree, Variables, initial_params
from focusjax.models.protocols import BACKBONE, LanguageModel, load_backbone
from focusjax.models.registry import model_class
from focusjax.runs.presets import overridden
from focusjax.search.constraints import Constraint, NGramBlocking
from focusjax.search.rules import Rules
from focusjax.tokens.batches import UNLABELLED, Batch, Ragged
from focusjax.tokens.pieces import codec_class
from focusjax.tokens.vocabulary import BLOCK, END, FIRST_SPEAKER, START
from focusjax.training.programs import Programs

# A task dispatches one more unit of work, and returns its result without waiting for it.
Task = Callable[[], Tree]

REPLIES = 3
DISTINCT_BATCHES = 8
_FOCUSES = 7  # The FRG paper's court hearings have this many.
_SPEAKERS = 2
_TURN_LENGTH = 13
_LONG_TURN = 24


@dataclass(frozen=True)
class Workload:
    config: Config
    source_length: int
    target_length: int  # It includes the end token.

    @classmethod
    def of(cls, config: Config, source: int | None = None, target: int | None = None) -> "Workload":
        """By default it has the mean lengths of the FRG paper's hearings, or of short posts."""
        if issubclass(model_class(config.model.name), LanguageModel):
            source, target = source or config.data.max_source_length, target or _LONG_TURN
            if source <= 2 * target:
                raise InputError(
                    f"a row holds its replies; raise --source-length above {2 * target}"
                )
            return Conversations(config.with_data(max_source_length=source), source, target)
        usual_source, usual_target = (107, 14) if config.model.marks_turns else (16, 16)
        return cls(config, source or usual_source, target or usual_target)

    @cached_property
    def sizes(self) -> Sizes:
        data = self.config.data
        first_piece = FIRST_SPEAKER + (_SPEAKERS if self.config.model.marks_turns else 0)
        if data.vocab_size <= first_piece:
            raise InputError(f"raise data.vocab_size: control tokens take {first_piece} ids")
        return Sizes(data.vocab_size, first_piece, _FOCUSES, data.max_turns)

    @cached_property
    def stages(self) -> list[Stage]:
        return model_class(self.config.model.name).stages(self.config.model, self.sizes)

    @cached_property
    def backbone(self) -> Variables:
        backbone = load_backbone(self.stages[-1].model, training=True)
        return {BACKBONE: backbone.weights} if backbone else {}

    @property
    def rules(self) -> Rules:
        """Fixes every reply's length, so that the time does not depend on the weights."""
        decode = self.config.decode
        length = self.target_length - 1
        return Rules(length, length, decode.length_penalty, decode.ban_unknown)

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        n = self.config.decode.block_ngrams
        return (NGramBlocking(n),) if n else ()

    def batches(self, rows: int) -> list[Batch]:
        return [self._batch(rows, np.random.default_rng(n)) for n in range(DISTINCT_BATCHES)]

    def _batch(self, rows: int, rng: np.random.Generator) -> Batch:
        words = self.sizes.first_piece, self.sizes.vocabulary
        source = rng.integers(*words, (rows, self.source_length), np.int32)
        target = rng.integers(*words, (rows, self.target_length), np.int32)
        target[:, -1] = END
        if self.config.model.marks_turns:
            ends = np.arange(self.source_length - 2, 0, -_TURN_LENGTH)[: self.sizes.max_turns]
            source[:, ends] = FIRST_SPEAKER + np.arange(len(ends)) % _SPEAKERS
            source[:, ends[::_SPEAKERS] + 1] = BLOCK
        focus = rng.integers(_FOCUSES, size=rows, dtype=np.int32)
        return Batch._make((source, target, focus, None, None))

    def params(self, stage: Stage) -> Params:
        return Programs(self.config, stage).begin(jax.random.key(0), {}).params

    def variables(self) -> Variables:
        backbone = load_backbone(self.stages[-1].model, training=False)
        collections = {BACKBONE: backbone.weights} if backbone else {}
        return {"params": self.params(self.stages[-1]), **collections}

    def with_batch_size(self, rows: int) -> Self:
        sizes = {"train.batch_size": rows, "decode.batch_size": rows}
        return replace(self, config=overridden(self.config, sizes))

    def training(self, stage: Stage, devices: int) -> Task:
        """Returns a task that makes one update a call, by the program that `train` runs."""
        programs = Programs(self.config, stage, devices, self.backbone)
        key = jax.random.key(0)
        state = replicate(programs.begin(key, {}), devices)
        steps = count()
        batches = self.batches(self.config.train.batch_size)
        if self.config.train.micro_batch_size == "auto":
            programs.fit_in_memory(state, batches[0])

        def update() -> Tree:
            nonlocal state
            step = next(steps)
            batch = programs.prepare(batches[step % len(batches)])
            state, _ = programs.update(state, batch, key, np.int32(step))
            return state

        return update

    def decoding(self) -> Task:
        """Returns a task that writes three replies to each row of a batch, as an engine does."""
        source = self.batches(self.config.decode.batch_size)[0].source
        return partial(self.find_replies, self.variables(), source)

    def find_replies(self, variables: Variables, source: Any) -> Tree:
        """Encodes the inputs and searches them. It can be compiled as one program."""
        model = self.stages[-1].model
        searches, plan = self._searches(min(model.traits.focuses, REPLIES) or 1)
        settings = jax.random.key(0), self.config.decode, self.rules, plan, self.constraints
        encoded, _ = encode(model, variables, source)
        return [search(model, variables, encoded, n, *settings) for n in range(searches)]

    def _searches(self, focuses: int) -> tuple[int, Plan]:
        return focuses, Plan.of(self.stages[-1].model, REPLIES // focuses)


class Conversations(Workload):
    """A language model's workload. A row is packed with turns, and every second one is a reply."""

    @cached_property
    def sizes(self) -> Sizes:
        first_piece = FIRST_SPEAKER + _SPEAKERS
        _, pieces = codec_class(self.config).learn_pieces((), self.config, room=0)
        return Sizes(first_piece + len(pieces), first_piece, _FOCUSES, self.config.data.max_turns)

    def _batch(self, rows: int, rng: np.random.Generator) -> Batch:
        allowed = np.flatnonzero(self.backbone[BACKBONE]["tokens"]["speakable"])
        source = self.sizes.first_piece + rng.choice(allowed, (rows, self.source_length))
        source[:, :: self.target_length] = END
        source[:, 0] = START
        turns = np.arange(self.source_length) // self.target_length
        replies = (turns % 2 == 1) & (turns < turns[-1])
        focuses = rng.integers(_FOCUSES, size=(rows, len(turns)))[:, turns]
        marks = np.where(replies, UNLABELLED + 1 + focuses, 0)
        arrays = source, source[:, 1:][:, replies[:-1]], np.zeros(rows), marks
        return Batch._make((*(array.astype(np.int32) for array in arrays), None))

    def decoding(self) -> Task:
        """Every call has new inputs, of which the engine's prefix cache holds nothing."""
        model = self.stages[-1].model
        engine = LanguageModelEngine(model, self.variables(), self.config)
        settings = Settings(self.config.decode, self.rules, traced=False)
        _, plan = self._searches(min(model.traits.focuses, REPLIES) or 1)
        constraints = dict.fromkeys(range(plan.conditions), self.constraints)
        rng = np.random.default_rng(0)
        source = np.array(self.batches(self.config.decode.batch_size)[0].source)

        def answer() -> Tree:
            source[:, 1:] = rng.permuted(source[:, 1:], axis=1)
            (prefilled,) = engine.prefill(Ragged.of(source.tolist()))
            jobs = [Job(row, constraints, plan.n_best, plan.conditions) for row in prefilled.rows]
            return engine.search(prefilled, jobs, settings)

        return answer

    def _searches(self, focuses: int) -> tuple[int, Plan]:
        """Plans one search for all focuses."""
        return 1, Plan(focuses, REPLIES // focuses)


def matmul_flops(jaxpr: Jaxpr) -> int:
    """Counts the FLOPs of all matmuls. XLA's cost analysis counts a loop's body only once."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left: Any = equation.invars[0].aval
            result: Any = equation.outvars[0].aval
            terms = math.prod(left.shape[axis] for axis in summed)
            # With one term, it is only a broadcast.
            total += 2 * result.size * terms if terms > 1 else 0
        inner = sum(map(matmul_flops, jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total


def flops_per_example(workload: Workload) -> int:
    """Returns the model FLOPs of one example: three times the first stage's forward pass.

    Wasted work thus earns no credit. Frozen weights need no gradient, so with a backbone it counts
    the work that is really done.
    """
    model = workload.stages[0].model
    key = jax.random.key(0)
    params = jax.eval_shape(partial(initial_params, model), key)
    loss: Any = partial(model.apply, rngs={"latent": key}, method="loss")

    def bound(params: Params, backbone: Params) -> Any:
        return loss({"params": params, **backbone}, workload.batches(1)[0]).per_token["bound"].sum()

    if not workload.backbone:
        return 3 * matmul_flops(jax.make_jaxpr(bound)(params, {}).jaxpr)
    traced = jax.make_jaxpr(jax.grad(bound))(params, workload.backbone).jaxpr
    return matmul_flops(dce_jaxpr(traced, [True] * len(traced.outvars))[0])


def loop_steps(jaxpr: Jaxpr) -> int:
    """Counts the iterations of all scans. Each must wait for the one before it."""
    total = 0
    for equation in jaxpr.eqns:
        inner = max(map(loop_steps, jaxprs_in_params(equation.params)), default=0)
        is_loop = equation.primitive.name == "scan"
        total += equation.params["length"] * max(inner, 1) if is_loop else inner
    return total


def sequential_steps(workload: Workload, stage: Stage) -> int:
    """Counts the scan iterations in one update, which bound its time on an accelerator."""
    programs = Programs(workload.config, stage, 1, workload.backbone)
    batch = workload.batches(1)[0]
    arguments = programs.state_shapes(), batch, jax.random.key(0), np.int32(0)
    return loop_steps(jax.make_jaxpr(programs.update)(*arguments).jaxpr)


def square_matmul(side: int, precision: products.Precision) -> Task:
    """Returns a task that multiplies square matrices, to measure one device's peak FLOP/s."""
    with products.precision(precision):
        matrix = products.operand(jnp.ones((side, side)))
        return partial(jax.jit(products.matmul).lower(matrix, matrix).compile(), matrix, matrix)
