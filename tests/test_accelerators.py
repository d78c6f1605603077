"""What can be known of GPUs, TPUs and bfloat16 on a machine that has only a CPU."""

import re
from functools import partial
from itertools import product
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from focusjax.core import devices
from focusjax.core.config import Config, DecodeConfig, OptimizerConfig
from focusjax.inference.decoding import Plan, encode, search
from focusjax.layers.kernels import products
from focusjax.layers.kernels.forms import form
from focusjax.models.base import Stage
from focusjax.runs.presets import load_config
from focusjax.search.constraints import NGramBlocking
from focusjax.search.rules import Rules
from focusjax.training.programs import Programs
from focusjax.training.step import State
from focusjax.training.workload import Workload, loop_steps, sequential_steps
from tests.helpers import (
    BATCH,
    FROM_NOTHING,
    assert_close,
    random_params,
    terms_of,
    tiny_baseline,
    tiny_cvae,
    tiny_frg,
    tiny_joint,
)

pytestmark = pytest.mark.slow

OWN = {"frg": tiny_frg, "focus_cvae": tiny_cvae, "joint": tiny_joint}
KEY = jax.random.key(0)
BRANCH = r"stablehlo\.(case|if)\b"


def programs_of(name, **settings):
    """With Adagrad, which has a form for the CPU, and does not magnify rounding as Adam does."""
    model = OWN.get(name, partial(tiny_baseline, name))(**settings)
    optimizer = OptimizerConfig(name="adagrad", learning_rate=0.1, clip_norm=0.5)
    return model, Programs(Config(model=model.config, optimizer=optimizer), Stage("", model))


def update(programs, state):
    return programs.update(state, BATCH, KEY, np.int32(0))


def find(model, method, state):
    settings = (
        DecodeConfig(method=method, top_p=0.9),
        Rules(1, 6),
        Plan.of(model, 3),
        (NGramBlocking(2),),
    )
    variables = {"params": state.params}
    encoded, log_ranks = encode(model, variables, BATCH.source)
    return search(model, variables, encoded, log_ranks[0].argmax(), KEY, *settings)


def lowered(function, state):
    leaves, structure = jax.tree.flatten(state)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(structure.unflatten(leaves))))
    # One at a time, or the program would branch on the platform.
    exports = (jax.export.export(flat, platforms=[name])(*leaves) for name in ("cuda", "tpu"))
    return "".join(exported.mlir_module() for exported in exports)


@pytest.mark.parametrize(
    ("name", "precision"),
    [*product(OWN, ["tf32", "bfloat16"]), *product(FROM_NOTHING, ["float32"])],
)
def test_training_and_search_lower_for_gpus_and_tpus_without_a_branch(name, precision):
    with form("batched"):
        model, programs = programs_of(name, precision=precision, dropout=0.1)
        state = programs.state_shapes()
        updated, _ = jax.eval_shape(partial(update, programs), state)
        functions = [partial(update, programs), partial(find, model, "beam")]
        functions += [partial(find, model, "sample")] * (name in OWN)
        texts = [lowered(function, state) for function in functions]
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(updated)} <= {"float32", "int32"}
    for text in texts:
        assert not re.search(BRANCH, text)
        assert not re.search(r'@\w*callback|"?stablehlo\.(send|recv|infeed|outfeed)', text)
        dots = re.findall(r"stablehlo\.dot_general.*", text)
        assert dots and not any(re.search(r"-> tensor<\w*bf16>", dot) for dot in dots)
        rounded = [dot for dot in dots if "HIGHEST" not in dot]  # biases and sums stay exact
        if precision == "float32":  # or a GPU or TPU would round the operands
            assert not rounded
        else:
            mark = "bf16" if precision == "bfloat16" else "[HIGH, HIGH]"
            assert sum(mark in dot for dot in rounded) > len(dots) / 2


def test_the_cpus_form_does_branch():
    _, programs = programs_of("frg")
    tall = jax.tree.map(lambda rows: np.repeat(rows, 4, axis=0), BATCH)
    text = lowered(lambda s: programs.update(s, tall, KEY, np.int32(0)), programs.state_shapes())
    assert re.search(BRANCH, text)


@pytest.mark.parametrize("name", OWN)
def test_the_two_forms_agree(name):
    def results(chosen):
        with form(chosen):
            model, programs = programs_of(name, dropout=0.1)
            params = random_params(model)
            found = [find(model, method, State(params, ())) for method in ("beam", "sample")]
            return jax.device_get((found, update(programs, programs.begin(KEY, params))))

    assert_close(results("batched"), results("cpu"))


def test_loops_are_counted_through_branches_and_each_other():
    def count_to(length, body=lambda x: x + 1):
        return lambda x: jax.lax.fori_loop(0, length, lambda _, x: body(x), x)

    def function(x):
        return jax.lax.cond(x > 0, count_to(7), count_to(2), count_to(3, count_to(5))(x))

    assert loop_steps(jax.make_jaxpr(function)(0).jaxpr) == 3 * 5 + 7


def test_both_directions_of_the_encoder_share_their_steps():
    workload = Workload.of(load_config("frg_paper"))
    with form("batched"):  # two Bi-LSTMs and the decoder, forward and back
        steps = {sequential_steps(workload, stage) for stage in workload.stages}
    assert steps == {2 * (107 + 107 + 14)}
    assert sequential_steps(workload, workload.stages[-1]) <= 520


@pytest.mark.parametrize(("capability", "older"), [("7.5", True), ("8.0", False), ("12.0", False)])
def test_a_gpu_without_bfloat16_is_known(capability, older, monkeypatch):
    assert not devices.is_older_gpu()
    gpu = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
    assert devices.is_older_gpu() == older


def test_a_bfloat16_product_rounds_its_operands_and_nothing_else():
    random = np.random.default_rng(0)
    inputs, weights, cotangent = (random.normal(size=(8, 8)).astype("float32") for _ in range(3))
    with products.precision("bfloat16"):
        outputs, pull_back = jax.vjp(products.matmul, inputs, weights)
        gradients = pull_back(cotangent)
    x, w, c = (a.astype(jax.numpy.bfloat16).astype("float64") for a in (inputs, weights, cotangent))
    assert_close((outputs, *gradients), (x @ w, c @ w.T, x.T @ c), 1e-6)


@pytest.mark.parametrize("make", [tiny_frg, tiny_cvae])
def test_bfloat16_stays_close_to_float32(make):
    def gradients(precision):
        gradient = jax.grad(lambda params: terms_of(make(), params)["bound"].sum())
        with products.precision(precision):
            return ravel_pytree(jax.jit(gradient)(random_params(make())))[0]

    exact, rounded = gradients("float32"), gradients("bfloat16")
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05
