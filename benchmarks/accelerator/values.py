"""Compares the device's losses, gradients and searches with the CPU's, in float32."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from focusjax.apps.bench import measure
from focusjax.core.settings import Overrides
from focusjax.inference.decoding import Plan, encode, score_replies, search
from focusjax.layers.kernels.forms import form
from focusjax.models.base import Params
from focusjax.runs.presets import load_config
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import PAD
from focusjax.training import step
from focusjax.training.workload import REPLIES, Workload

# A result may be off by this share of its norm. TF32 keeps 11 bits, and bfloat16 keeps 8.
TOLERANCES = {"float32": 1e-3, "tf32": 2e-2, "bfloat16": 1e-1}
_ROWS = 4
_KEEP_GRADIENT = optax.trace(decay=0)


def _workload(preset: str | Overrides, precision: str) -> Workload:
    return Workload.of(load_config(preset, {"model.precision": precision}))


def _results(workload: Workload, params: Params, batch: Batch, device: Any) -> dict[str, Any]:
    """Runs an update and a search. Dropout stays on, since its masks are alike on any device."""
    model = workload.stages[-1].model
    params, batch, key = jax.device_put((params, batch, jax.random.key(0)), device)
    backbone = jax.device_put(workload.backbone, device)
    plan = Plan.of(model, REPLIES)

    @jax.jit
    def update(params: Params, batch: Batch, backbone: Params) -> tuple[Any, Any]:
        state = step.State(params, _KEEP_GRADIENT.init(params))
        parts = jax.tree.map(lambda rows: rows[None], batch)
        state, outcome = step.update(
            model, _KEEP_GRADIENT, None, state, parts, key, jnp.int32(1), backbone
        )
        return outcome.loss, state.optimizer

    loss, gradient = update(params, batch, backbone)
    variables = {"params": params, **backbone}
    encoded, _ = encode(model, variables, batch.source)
    inputs = model, variables, encoded, max(model.traits.focuses - 1, 0), key
    given, _ = score_replies(*inputs, batch.target, plan.conditions)
    settings = workload.config.decode, workload.rules, plan, workload.constraints
    replies, scores = search(*inputs, *settings).hypotheses
    compared = {"loss": loss, "gradient": gradient, "given_replies": given, "search": scores}
    return jax.device_get(compared | {"replies": replies})


def _error(found: Any, expected: Any) -> float:
    pairs = list(zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True))
    gap = sum(np.square(actual - wanted).sum(dtype=float) for actual, wanted in pairs)
    return float(np.sqrt(gap / sum(np.square(wanted).sum(dtype=float) for _, wanted in pairs)))


def against_the_cpu(preset: str | Overrides, kernels: Any = "batched") -> Iterator[dict[str, Any]]:
    workload = _workload(preset, "float32")
    params = jax.device_get(workload.params(workload.stages[-1]))
    batch = workload.batches(_ROWS)[0]
    batch.source[0, workload.source_length // 2 :] = batch.target[1, 3:] = PAD
    cpu = jax.devices("cpu")[0]
    with form("cpu"), jax.default_device(cpu):
        expected = _results(workload, params, batch, cpu)
    expected_replies = expected.pop("replies")
    for precision, tolerance in TOLERANCES.items():
        with form(kernels):
            found = _results(_workload(preset, precision), params, batch, jax.local_devices()[0])
        errors = {name: _error(found[name], wanted) for name, wanted in expected.items()}
        yield {
            "preset": preset if isinstance(preset, str) else preset["like"],
            "precision": precision,
            "errors": errors,
            "tolerance": tolerance,
            "agrees": all(error <= tolerance for error in errors.values()),
            # Untrained weights leave words nearly tied, so this is shown and not judged.
            "same_replies": float((found["replies"] == expected_replies).all(-1).mean()),
        }


def try_kernel(preset: str, kernel: Any) -> Iterator[dict[str, Any]]:
    """Checks the values of a recurrent kernel, and times an update with it and without it."""
    yield from against_the_cpu(preset, kernel)
    workload = _workload(preset, "bfloat16")
    for kernels in ("batched", kernel):
        with form(kernels):
            seconds, _ = measure(workload.training(workload.stages[-1], 1))
        yield {"preset": preset, "form": kernels, "update_ms": 1000 * seconds}
