"""The matrix products that training needs, and the rate at which this machine does them."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params

from focusjax.bench.timing import calls_a_round, seconds_a_call
from focusjax.bench.workload import Workload
from focusjax.layers import products
from focusjax.models.base import initial_params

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
