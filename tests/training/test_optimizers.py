import numpy as np
import optax
import pytest

from focusjax.core.config import OptimizerConfig
from focusjax.runs.presets import load_config
from focusjax.training.optimizers import learning_rate, make_optimizer
from tests.helpers import assert_close


def after(config, *gradients, scale=1.0, name="kernel"):
    optimizer, params = make_optimizer(config, scale), {name: np.ones(2, "float32")}
    state = optimizer.init(params)
    for gradient in gradients:
        changes, state = optimizer.update({name: np.array(gradient, "float32")}, state, params)
        params = optax.apply_updates(params, changes)
    return np.asarray(params[name])


def test_the_frg_papers_adagrad():
    config = load_config("frg_paper").optimizer
    assert_close(after(config, [0.5, 0], [-0.2, 0.001]), np.array([0.947510, 0.999684]), 1e-6)
    assert_close(after(config, [30, 40]), after(config, [1.2, 1.6]))  # clipped to a norm of 2


def test_adams_first_step_is_the_scaled_learning_rate():
    config = OptimizerConfig(learning_rate=0.1, warmup_steps=2)
    assert_close(after(config, [0.3, -0.01], scale=0.5), np.array([0.975, 1.025]))


def test_weight_decay_spares_biases():
    config = OptimizerConfig(learning_rate=0.1, weight_decay=0.5)
    assert_close([after(config, [0, 0]), after(config, [0, 0], name="bias")], [0.95, 1.0])


@pytest.mark.parametrize(("update", "rate"), [(1, 1e-7), (4000, 4e-4), (8000, 8e-4), (32000, 4e-4)])
def test_the_cvae_papers_schedule(update, rate):
    config = load_config("cvae_paper").optimizer
    assert learning_rate(config, np.int32(update - 1)) == pytest.approx(rate, rel=1e-5)


def test_cosine_decay_ends_on_a_floor():
    config = OptimizerConfig(learning_rate=1.0, schedule="cosine", decay_steps=100)
    assert_close(
        learning_rate(config, np.array([0, 50, 100, 900])), np.array([1, 0.51, 0.02, 0.02])
    )
