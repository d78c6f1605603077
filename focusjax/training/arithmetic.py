"""The products and loops that training needs, and the rate at which this machine multiplies."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from focusjax.apps.timing import calls_a_round, seconds_a_call
from focusjax.layers.kernels import products
from focusjax.models.base import Stage, initial_params
from focusjax.training.programs import Programs
from focusjax.training.workload import Workload

_SIDES = (1024, 2048, 4096, 8192)
_SLOW_PRODUCT_S = 0.05  # past this, a larger product would be no faster


def product_flops(jaxpr: Jaxpr) -> int:
    """Two for each multiply and add. XLA's own count takes a loop's body only once."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left: Any = equation.invars[0].aval
            result: Any = equation.outvars[0].aval
            terms = math.prod(left.shape[axis] for axis in summed)
            total += 2 * result.size * terms if terms > 1 else 0  # with one term, it only spreads
        inner = sum(map(product_flops, jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total


def flops_an_example(workload: Workload) -> int:
    """Three times the first stage's forward pass, so that wasted work earns no credit."""
    model, key = workload.stages[0].model, jax.random.key(0)
    params = jax.eval_shape(partial(initial_params, model), key)
    loss = partial(model.apply, rngs={"latent": key}, method="loss")
    return 3 * product_flops(jax.make_jaxpr(loss)({"params": params}, workload.batches(1)[0]).jaxpr)


def loop_steps(jaxpr: Jaxpr) -> int:
    """The turns of all loops of a known length. Each must wait for the one before it."""
    total = 0
    for equation in jaxpr.eqns:
        inner = max(map(loop_steps, jaxprs_in_params(equation.params)), default=0)
        is_loop = equation.primitive.name == "scan"
        total += equation.params["length"] * max(inner, 1) if is_loop else inner
    return total


def sequential_steps(workload: Workload, stage: Stage) -> int:
    """Of one micro-batch's update. On an accelerator they set its least time, whatever its size."""
    programs, batch = Programs(workload.config, stage, devices=1), workload.batches(1)[0]
    arguments = programs.state_shapes(), batch, jax.random.key(0), np.int32(0)
    return loop_steps(jax.make_jaxpr(programs.update)(*arguments).jaxpr)


def product_rate(precision: products.Precision) -> float:
    """One device's best FLOP/s on large square matrices."""
    best = 0.0
    for side in _SIDES:
        with products.precision(precision):
            matrix = products.operand(jnp.ones((side, side)))
            task = partial(jax.jit(products.product), matrix, matrix)
            seconds_a_call(task)
            calls = calls_a_round(seconds_a_call(task))
            seconds = min(seconds_a_call(task, calls) for _ in range(3))
        best = max(best, 2 * side**3 / seconds)
        if seconds > _SLOW_PRODUCT_S:
            break
    return best
