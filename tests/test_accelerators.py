"""What can be known of GPUs, TPUs and bfloat16 on a machine that has only a CPU."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from focusjax.config import Config, DecodeConfig, OptimizerConfig
from focusjax.decoding.base import Rules
from focusjax.decoding.search import search
from focusjax.layers import products
from focusjax.models.base import Stage
from focusjax.training.programs import Programs
from tests.helpers import (
    BATCH,
    assert_close,
    random_params,
    terms_of,
    tiny_cvae,
    tiny_frg,
    tiny_joint,
)

MODELS = {"frg": (tiny_frg, "adagrad"), "cvae": (tiny_cvae, "adam"), "joint": (tiny_joint, "adam")}
KEY = jax.random.key(0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("make", "optimizer"), MODELS.values(), ids=MODELS)
def test_training_and_search_lower_for_gpus_and_tpus(make, optimizer, precision):
    model = make(precision=precision, dropout=0.1)
    config = Config(model=model.config, optimizer=OptimizerConfig(name=optimizer))
    programs = Programs(config, Stage("", model))
    state = programs.state_shapes()

    def update(state):
        return programs.update(state, BATCH, KEY, np.int32(0))[0]

    def find(state, method):
        settings = DecodeConfig(method=method, top_p=0.9), Rules(1, 6, block_ngrams=2), 3, 1
        return search(model, state.params, BATCH.source, KEY, *settings).hypotheses.tokens

    updating = jax.jit(update)
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(updating.eval_shape(state))} <= {
        "float32",
        "int32",
    }
    for function in (
        jax.jit(
            lambda *leaves, f=f: jax.tree.leaves(f(jax.tree.structure(state).unflatten(leaves)))
        )
        for f in (updating, partial(find, method="beam"), partial(find, method="sample"))
    ):
        exported = jax.export.export(function, platforms=["cuda", "tpu"])(*jax.tree.leaves(state))
        text = exported.mlir_module()
        assert not re.search(r'@\w*callback|"?stablehlo\.(send|recv|infeed|outfeed)', text)
        dots = re.findall(r"stablehlo\.dot_general.*", text)
        assert dots and not any(re.search(r"-> tensor<\w*bf16>", dot) for dot in dots)
        if precision == "float32":  # or a GPU or TPU would round the operands
            assert all("HIGHEST" in dot for dot in dots)
        else:
            rounded = [dot for dot in dots if "HIGHEST" not in dot]  # biases and norms stay exact
            assert sum("bf16" in dot for dot in rounded) > len(rounded) / 2


def test_a_bfloat16_product_rounds_its_operands_and_nothing_else():
    random = np.random.default_rng(0)
    inputs, weights, cotangent = (random.normal(size=(8, 8)).astype("float32") for _ in range(3))
    with products.precision("bfloat16"):
        outputs, pull_back = jax.vjp(products.product, inputs, weights)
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
