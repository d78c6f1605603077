"""Run as a module, this file prints one update of each model on the devices that it finds."""

import json
from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from focusjax.core.config import OptimizerConfig
from focusjax.core.devices import DataParallel, replicate
from focusjax.training import sparse, step
from focusjax.training.optimizers import make_optimizer
from tests.helpers import BATCH, SIZES, assert_close, random_params, run_python, tiny_cvae, tiny_frg

pytestmark = pytest.mark.slow

MODELS = {"frg": tiny_frg(), "cvae": tiny_cvae()}
# Short replies first and long ones last, so that the devices' shares differ in tokens.
UNEVEN = jax.tree.map(lambda rows: rows[[1, 1, 1, 1, 0, 0, 0, 2, 2, 2, 2]], BATCH)
SGD = optax.sgd(1.0)
# These are the model, the devices and the rows of a micro-batch. The sparse update adds FRG on
# eight devices, so each model is tried with and without accumulation.
SPREADS = [("cvae", 2, 4), ("frg", 4, 2), ("cvae", 8, None)]


@cache
def compiled(model, micro_batch_size, devices):
    return DataParallel(partial(step.update, model, SGD), micro_batch_size, count=devices)


def update(model, micro_batch_size=None, params=None, number=5, devices=None):
    params = params or random_params(model)
    state = step.State(params, SGD.init(params))
    return compiled(model, micro_batch_size, devices)(
        state, UNEVEN, jax.random.key(0), np.int32(number)
    )


def flat(result):
    state, outcome = jax.device_get(result)
    return np.asarray(ravel_pytree((state.params, outcome.loss, outcome.totals.means()))[0])


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_accumulation_gives_the_same_update(model):
    assert_close(flat(update(model, micro_batch_size=4)), flat(update(model)), 1e-5)


def test_any_number_of_devices_gives_the_same_update_as_one():
    results = json.loads(run_python("-m", __name__, JAX_NUM_CPU_DEVICES="8").stdout)
    assert_close(np.array(results.pop("sparse")), dense_adagrad_state())
    assert results.pop("recompiled") == []
    assert len(results) == len(SPREADS)
    for name, values in results.items():
        assert_close(np.array(values), flat(update(MODELS[name.split()[0]])), 1e-5)


def adagrad_state(micro_batch_size=None, sparse_rows=True):
    """After two updates. With more words than the batch has tokens, most rows are left out."""
    model = replace(MODELS["frg"], sizes=replace(SIZES, vocabulary=300))
    optimizer = make_optimizer(OptimizerConfig(name="adagrad", learning_rate=0.1, clip_norm=0.5))
    function = partial(step.update, model, optimizer)
    function = partial(sparse.update_used_rows, function) if sparse_rows else function
    run = DataParallel(function, micro_batch_size)
    state = replicate(step.State(random_params(model), optimizer.init(random_params(model))))
    batch = UNEVEN._replace(source=np.where(UNEVEN.source == 21, 301, UNEVEN.source))
    for number in range(2):
        state, _ = run(state, batch, jax.random.key(0), np.int32(number))
    return np.asarray(ravel_pytree(jax.device_get(state))[0])


@cache
def dense_adagrad_state():
    return adagrad_state(sparse_rows=False)


def test_updating_only_the_used_rows_equals_the_dense_update():
    assert_close(adagrad_state(micro_batch_size=4), dense_adagrad_state())


@pytest.mark.parametrize(
    ("output_layer", "settings", "exact"),
    [
        ("focal", {"name": "adagrad"}, True),
        ("tied", {"name": "adagrad"}, False),
        ("focal", {"name": "adagrad", "weight_decay": 0.1}, False),
        ("focal", {"name": "adam"}, False),
    ],
)
def test_rows_are_skipped_only_where_they_would_stand_still(output_layer, settings, exact):
    model = tiny_frg(output_layer=output_layer)
    assert sparse.is_exact(model, OptimizerConfig(**settings)) == exact


def test_the_loss_is_the_weighted_mean_of_its_terms():
    _, outcome = update(MODELS["cvae"])
    sums = outcome.totals.terms.per_example | outcome.totals.terms.per_token
    gamma = (np.tanh(8 * 0.5 - 5) + 1) / 8
    others = sums["focus"] + gamma * sums["kl_by_unit"].sum() + sums["bag_of_words"]
    assert_close(outcome.loss, 0.8 * sums["sequence"] / 40 + 0.2 * others / 11)


def test_validation_sums_what_training_sums_and_has_no_dropout():
    model = tiny_frg(dropout=0.5, hide_words=0.5)
    validate = DataParallel(partial(step.validate, model), 4)
    totals = validate(random_params(model), UNEVEN, jax.random.key(0))
    assert_close(totals, update(MODELS["frg"])[1].totals)
    losses = {float(update(each, number=n)[1].loss) for each in (model, tiny_frg()) for n in (1, 2)}
    assert len(losses) == 3  # dropout differs from step to step


def test_the_average_follows_the_parameters_at_its_own_pace():
    def add_one(axis_name, state, *rest):
        return step.State({"w": state.params["w"] + 1}, ()), None

    state = step.State({"w": 0.0}, (), {"w": 0.0})
    for number, expected in ((0, 0.9), (100, (0.9 + 2) / 2)):
        state, _ = step.update_and_average(add_one, 0.5, None, state, None, None, number)
        assert state.used["w"] == pytest.approx(expected)


def test_a_loss_that_is_not_finite_leaves_the_parameters_alone():
    params = jax.tree.map(np.copy, random_params(MODELS["frg"]))
    params["ranker"]["bias"][0] = np.inf
    state, outcome = update(MODELS["frg"], params=params)
    assert not outcome.applied
    assert_close(state.params, params, 0)


if __name__ == "__main__":
    results = {
        f"{name} {devices}": flat(update(MODELS[name], rows, devices=devices))
        for name, devices, rows in SPREADS
    }
    results["sparse"] = adagrad_state()

    double, events = DataParallel(lambda axis, state, batch: 2 * state, None), []
    doubled = double(replicate(np.ones(3)), UNEVEN)
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    double(doubled, UNEVEN)
    results["recompiled"] = np.array(events)
    print(json.dumps({name: result.tolist() for name, result in results.items()}))
