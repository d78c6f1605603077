"""The annotations, with their shapes, hold. jaxtyping checks them in a process of its own."""

from functools import partial

import pytest

from tests.helpers import run_python

_WITH_CHECKS = """
import sys, pathlib, jaxtyping
jaxtyping.install_import_hook("focusjax", "tests.shape_checker.check")
from tests import shape_checker, test_shapes
getattr(test_shapes, sys.argv[1])(*map(pathlib.Path, sys.argv[2:]))
print(len(shape_checker.CHECKED), *shape_checker.VIOLATIONS.items(), sep="\\n")
"""


def trace_every_model():
    import jax
    import jax.numpy as jnp
    import numpy as np

    from focusjax.core.config import Config, DecodeConfig
    from focusjax.inference.decoding import Plan, encode, score_replies, search, trace
    from focusjax.layers.kernels.forms import form
    from focusjax.models.base import Stage, initial_params
    from focusjax.search.constraints import NGramBlocking
    from focusjax.search.rules import Rules
    from focusjax.training.programs import Programs
    from tests.helpers import BATCH, FROM_NOTHING, steering
    from tests.models.tiny import tiny

    def use_the_model(model, batch, key):
        variables = {"params": initial_params(model, key)}
        model.apply(variables, batch, method="loss", rngs={"latent": key, "dropout": key})
        encoded, _ = encode(model, variables, batch.source)
        settings = DecodeConfig(), Rules(1, 6), Plan.of(model, 2)
        search(model, variables, encoded, jnp.int32(0), key, *settings)

    def use_all_programs(model, method, batch, key):
        programs = Programs(Config(model=model.config), Stage("", model))
        state = jax.tree.map(jnp.zeros_like, programs.state_shapes())
        programs.update(state, batch, key, jnp.int32(0))
        variables = {"params": state.params}
        inputs = model, variables, encode(model, variables, batch.source)[0], jnp.int32(0), key
        steered = (
            steering(batch.source, jnp.zeros(batch.source.shape)) if method == "sample" else ()
        )
        settings = DecodeConfig(method=method), Rules(1, 6), Plan.of(model, 2)
        found = search(*inputs, *settings, (*steered, NGramBlocking(2)))
        trace(*inputs, found.hypotheses.tokens, steered)
        score_replies(*inputs, batch.target, model.conditions(2), steered)

    key = jax.random.key(0)
    for name in FROM_NOTHING:
        if name not in ("frg", "focus_cvae"):
            jax.eval_shape(partial(use_the_model, tiny(name)), BATCH, key)
            continue
        for chosen, method in (("cpu", "beam"), ("batched", "sample")):
            with form(chosen):
                jax.eval_shape(partial(use_all_programs, tiny(name), method), BATCH, key)

    # This one is wrong on purpose, to show that the checks are on.
    jax.eval_shape(tiny("frg").sizes.without_controls, np.zeros(20, "int32"))


def use_a_run(run, data, folder):
    import focusjax
    from focusjax.apps.report.page import write_report
    from focusjax.runs.presets import load_config
    from focusjax.tokens.buckets import Batcher
    from focusjax.tokens.cache import TokenCache

    token_cache = TokenCache(
        data, load_config("frg_tiny", {"data.discover": 7, "data.max_labels": 20})
    )
    next(Batcher(token_cache.pairs(token_cache.codec()).train, 4, 2).shuffled([0], 0))
    write_report(run, folder / "report.html", None, "test", {})
    focusjax.load(run).score("I lent it.", ["Did you?"])


@pytest.mark.slow
def test_in_every_model():
    checked, *wrong = run_python("-c", _WITH_CHECKS, "trace_every_model").stdout.splitlines()
    assert int(checked) > 150 and len(wrong) == 1 and "without_controls" in wrong[0], wrong


@pytest.mark.slow
def test_from_a_corpus_to_a_report(frg_run, hearings, tmp_path):
    done = run_python("-c", _WITH_CHECKS, "use_a_run", frg_run, hearings, tmp_path)
    checked, *wrong = done.stdout.splitlines()
    assert int(checked) > 150 and wrong == []
