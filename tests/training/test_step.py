"""Run as a module, this file prints one update of each model on the devices that it finds."""

import json
from functools import cache, partial

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from focusjax.training import step
from focusjax.training.parallel import on_devices
from tests.helpers import BATCH, assert_close, random_params, run_python, tiny_cvae, tiny_frg

MODELS = {"frg": tiny_frg(), "cvae": tiny_cvae()}
# Short replies first and long ones last, so that the devices' shares differ in tokens.
UNEVEN = jax.tree.map(lambda rows: rows[[1, 1, 1, 1, 0, 0, 0, 2, 2, 2, 2]], BATCH)
SGD = optax.sgd(1.0)


@cache
def compiled(model, micro_batch_size):
    return on_devices(partial(step.update, model, SGD), micro_batch_size)


def update(model, micro_batch_size=None, params=None, number=5):
    params = params or random_params(model)
    state = step.State(params, SGD.init(params))
    return compiled(model, micro_batch_size)(state, UNEVEN, jax.random.key(0), np.int32(number))


def flat(result):
    state, outcome = jax.device_get(result)
    return np.asarray(ravel_pytree((state.params, outcome.loss, outcome.totals.means()))[0])


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_accumulation_gives_the_same_update(model):
    assert_close(flat(update(model, micro_batch_size=4)), flat(update(model)))


def test_four_devices_give_the_same_update_as_one():
    printed = run_python("-m", __name__, JAX_NUM_CPU_DEVICES="4").stdout
    for name, values in json.loads(printed).items():
        assert_close(np.array(values), flat(update(MODELS[name])))


def test_the_loss_is_the_weighted_mean_of_its_terms():
    _, outcome = update(MODELS["cvae"])
    sums = outcome.totals.terms.per_example | outcome.totals.terms.per_token
    gamma = (np.tanh(8 * 0.5 - 5) + 1) / 8
    others = sums["focus"] + gamma * sums["kl_by_unit"].sum() + sums["bag_of_words"]
    assert_close(outcome.loss, 0.8 * sums["sequence"] / 40 + 0.2 * others / 11)


def test_validation_sums_what_training_sums_and_has_no_dropout():
    model = tiny_frg(dropout=0.5, hide_words=0.5)
    validate = on_devices(partial(step.validate, model), 4)
    totals = validate(random_params(model), UNEVEN, jax.random.key(0))
    assert_close(totals, update(MODELS["frg"])[1].totals)
    losses = {float(update(each, number=n)[1].loss) for each in (model, tiny_frg()) for n in (1, 2)}
    assert len(losses) == 3  # dropout differs from step to step


def test_a_loss_that_is_not_finite_leaves_the_parameters_alone():
    params = jax.tree.map(np.copy, random_params(MODELS["frg"]))
    params["ranker"]["bias"][0] = np.inf
    state, outcome = update(MODELS["frg"], params=params)
    assert not outcome.applied
    assert_close(state.params, params, 0)


if __name__ == "__main__":
    assert jax.local_device_count() == 4
    results = {"frg": update(MODELS["frg"]), "cvae": update(MODELS["cvae"], micro_batch_size=2)}
    print(json.dumps({name: flat(result).tolist() for name, result in results.items()}))
