"""What can be known of GPUs, TPUs and bfloat16 on a machine that has only a CPU."""

import pickle
import re
from functools import partial
from pathlib import Path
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
from focusjax.layers.kernels.output import grouped_log_softmax_at
from focusjax.models.base import Stage
from focusjax.runs.presets import load_config
from focusjax.search.constraints import NGramBlocking
from focusjax.search.rules import Rules
from focusjax.training.optimizers import make_optimizer
from focusjax.training.programs import Programs
from focusjax.training.step import State
from focusjax.training.workload import Workload, loop_steps, sequential_steps
from tests.helpers import BATCH, FROM_NOTHING, assert_close, random_params, run_python, terms_of
from tests.models.tiny import tiny

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
BRANCH = r"stablehlo\.(case|if)\b"
# Adagrad has a form for the CPU, and does not magnify rounding as Adam does.
ADAGRAD = OptimizerConfig(name="adagrad", learning_rate=0.1, clip_norm=0.5)
# Sampling is the same for all models, but for a pointer's extended vocabulary.
METHODS = {"frg": ("beam", "sample"), "focus_cvae": ("beam", "sample")}


def programs_of(name, **settings):
    model = tiny(name, **settings)
    return model, Programs(Config(model=model.config, optimizer=ADAGRAD), Stage("", model))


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
    [("joint", "bfloat16"), ("focus_cvae", "bfloat16"), ("focus_cvae", "tf32")]
    + [(name, "float32") for name in FROM_NOTHING],
)
def test_training_and_search_lower_for_gpus_and_tpus_without_a_branch(name, precision):
    dtypes = set()

    def noting_dtypes(state):
        state, outcome = update(programs, state)
        dtypes.update(str(leaf.dtype) for leaf in jax.tree.leaves(state))
        return state, outcome

    with form("batched"):
        model, programs = programs_of(name, precision=precision, dropout=0.1)
        searches = [partial(find, model, method) for method in METHODS.get(name, ["beam"])]
        state = programs.state_shapes()
        texts = [lowered(function, state) for function in (noting_dtypes, *searches)]
    assert dtypes - {"int32"} == {"float32"}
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
    shapes = (3, 4, 9), (3, 9), (40, 4)
    layers_and_features = [np.zeros(shape, "float32") for shape in shapes]
    ids = np.zeros(40, "int32")
    text = lowered(lambda floats: grouped_log_softmax_at(*floats, ids, ids), layers_and_features)
    assert re.search(BRANCH, text)


def results(name, chosen):
    """Returns what one form gives for the searches and for an update."""
    with form(chosen):
        model, programs = programs_of(name, dropout=0.1)
        params = random_params(model)
        found = [find(model, method, State(params, ())) for method in METHODS[name]]
        state = State(params, jax.jit(make_optimizer(ADAGRAD, 1.0).init)(params))
        return jax.tree.leaves(jax.device_get((found, update(programs, state))))


def write_frgs_results(path):
    Path(path).write_bytes(pickle.dumps(results("frg", "cpu")))


def test_the_cvaes_two_forms_agree():
    assert_close(results("focus_cvae", "batched"), results("focus_cvae", "cpu"))


def test_frgs_two_forms_agree_with_one_at_xlas_default_optimization(tmp_path):
    """The suite turns XLA's optimizations off, and users have them on."""
    code = f"import sys; from {__name__} import write_frgs_results as write; write(sys.argv[1])"
    run_python("-c", code, tmp_path / "results", XLA_FLAGS="")
    assert_close(results("frg", "batched"), pickle.loads((tmp_path / "results").read_bytes()))


def test_loops_are_counted_through_branches_and_each_other():
    def count_to(length, body=lambda x: x + 1):
        return lambda x: jax.lax.fori_loop(0, length, lambda _, x: body(x), x)

    def function(x):
        return jax.lax.cond(x > 0, count_to(7), count_to(2), count_to(3, count_to(5))(x))

    assert loop_steps(jax.make_jaxpr(function)(0).jaxpr) == 3 * 5 + 7


def test_both_directions_of_the_encoder_share_their_steps():
    workload = Workload.of(load_config("frg_paper"))
    with form("batched"):
        steps = sequential_steps(workload, workload.stages[-1])
    assert steps == 2 * (107 + 107 + 14)  # Two Bi-LSTMs and the decoder run forward and back.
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


@pytest.mark.parametrize("name", ["frg", "focus_cvae"])
def test_bfloat16_stays_close_to_float32(name):
    model = tiny(name)

    def gradients(precision):
        gradient = jax.grad(lambda params: terms_of(model, params)["bound"].sum())
        with products.precision(precision):
            return jax.jit(lambda params: ravel_pytree(gradient(params))[0])(random_params(model))

    exact, rounded = gradients("float32"), gradients("bfloat16")
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05
