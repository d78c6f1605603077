"""The PyTorch peer does the same work as focusjax, or comparing their times means nothing."""

from functools import partial

import jax
import numpy as np
import pytest

from focusjax.core.config import Config, DecodeConfig, OptimizerConfig
from focusjax.models.base import Stage
from focusjax.search.constraints import NGramBlocking
from focusjax.search.rules import Rules
from focusjax.training.programs import Programs
from tests.helpers import (
    BATCH,
    assert_close,
    random_params,
    search_all,
    terms_of,
    tiny_cvae,
    tiny_frg,
)

torch = pytest.importorskip("torch", reason="the peer needs the bench extra")

from benchmarks.peer.layers import eager  # noqa: E402
from benchmarks.peer.search import beam_search  # noqa: E402
from benchmarks.peer.training import Trainer, peer_of  # noqa: E402

pytestmark = pytest.mark.slow

SMALL_CVAE = {"coverage": "positional", "latent_to_decoder": True, "output_layer": "tied"}
MODELS = {
    "frg_paper, stage 1": tiny_frg(focal=False),
    "frg_paper": tiny_frg(),
    "frg_small": tiny_frg(output_layer="tied"),
    "cvae_paper": tiny_cvae(latent_size=3),
    "cvae_small": tiny_cvae(latent_size=3, encoder_layers=1, free_bits=0.25, **SMALL_CVAE),
    "one-way constraint": tiny_cvae(latent_size=3, one_way_constraint=True),
}
NOISE = np.array([0.3, -1.2, 0.8], "float32")
STEP = np.int32(7)


@pytest.fixture(autouse=True)
def same_noise(monkeypatch):
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, *_: np.resize(NOISE, shape))
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.tensor(NOISE).expand_as(like))


def arrays(peer, gradients=False):
    tensors = {name: p.grad if gradients else p.data for name, p in peer.named_parameters()}
    return {
        name: np.zeros(p.shape) if tensors[name] is None else tensors[name].numpy()
        for name, p in peer.named_parameters()
    }


def weights_of(model):
    return {name: float(weight) for name, weight in model.loss_weights(STEP).items()}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_losses_and_gradients_are_equal(model):
    def objective(params):
        terms, tokens = terms_of(model, params), np.count_nonzero(BATCH.target)
        return sum(
            weight * terms[name].sum() / (tokens if name == "sequence" else len(BATCH.target))
            for name, weight in model.loss_weights(STEP).items()
        )

    expected, gradients = jax.jit(jax.value_and_grad(objective))(random_params(model))
    peer = peer_of(model, random_params(model), eager)
    loss = peer.loss(BATCH, weights_of(model))
    loss.backward()
    assert_close(loss.item(), expected, 1e-4)
    assert_close(arrays(peer, gradients=True), arrays(peer_of(model, gradients, eager)), 1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("frg_paper", {"name": "adagrad"}), ("cvae_small", {"weight_decay": 0.1, "epsilon": 1e-3})],
)
def test_two_clipped_updates_are_equal(name, settings):
    model, optimizer = MODELS[name], OptimizerConfig(learning_rate=0.1, clip_norm=0.5, **settings)
    programs = Programs(Config(model=model.config, optimizer=optimizer), Stage("", model))
    state = programs.begin(jax.random.key(0), random_params(model))
    peer = peer_of(model, random_params(model), eager, sparse=True)
    trainer = Trainer(peer, optimizer, weights_of(model))
    for _ in range(2):
        state, outcome = programs.update(state, BATCH, jax.random.key(0), STEP)
        assert outcome.gradient_norm > optimizer.clip_norm
        assert_close(trainer.update(BATCH).item(), outcome.loss, 1e-4)
    assert_close(arrays(peer), arrays(peer_of(model, state.params, eager)), 1e-4)


@pytest.mark.parametrize(
    ("name", "width"), [("frg_paper", 4), ("frg_small", 1), ("cvae_paper", 1), ("cvae_small", 4)]
)
def test_the_searches_find_the_same_replies(name, width):
    model, rules = MODELS[name], Rules(2, 6, length_penalty=1.0)
    find = partial(search_all, model, random_params(model), BATCH.source, jax.random.key(0))
    ours = jax.device_get(
        find(
            DecodeConfig(beam_size=width), rules, (model.conditions(3), 1), (NGramBlocking(2),)
        ).hypotheses
    )
    peer = peer_of(model, random_params(model), eager).eval()
    tokens, scores = beam_search(peer, torch.tensor(BATCH.source).long(), 3, width, rules, 2)
    assert tokens.transpose(0, 1).tolist() == ours.tokens[:, :, 0].tolist()
    assert_close(scores.T.numpy(), ours.scores[:, :, 0], 1e-4)
