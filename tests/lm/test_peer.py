"""The peer on transformers and PEFT does the same work, or comparing their times means nothing."""

import jax
import numpy as np
import pytest

from benchmarks.made_up import TINY_LLAMA, write_backbone
from focusjax.runs.presets import load_config
from focusjax.training.workload import Workload
from tests.helpers import assert_close

pytest.importorskip("peft", reason="the peer needs the bench extra")

from benchmarks.compare_lm import our_answer, peers_answer
from benchmarks.peer.layers import eager
from benchmarks.peer.lm import PeerLM

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    backbone = write_backbone(tmp_path_factory.mktemp("backbone"), TINY_LLAMA)
    settings = {"model.backbone": str(backbone), "model.adapted_layers": 2}
    settings |= {"data.max_source_length": 128, "decode.block_ngrams": 0}
    settings["model.precision"] = "float32"
    workload, normal = Workload.of(load_config("frg_lm", settings)), np.random.default_rng(0).normal
    learnt = workload.params(workload.stages[0])
    return workload, jax.tree.map(lambda leaf: np.float32(normal(0, 0.1, leaf.shape)), learnt)


def test_losses_and_gradients_are_equal(work):
    workload, learnt = work
    model, batch = workload.stages[0].model, workload.batches(1)[0]

    def objective(learnt):
        sums = model.apply({"params": learnt, **workload.backbone}, batch, method="loss").per_token
        weighted = (weight * sums[name] for name, weight in model.loss_weights(0).items())
        return sum(weighted).sum() / batch.target.size

    expected, gradients = jax.jit(jax.value_and_grad(objective))(learnt)
    peer = PeerLM(model, {"params": learnt, **workload.backbone}, eager, merged=False)
    loss = peer.loss(batch)
    loss.backward()
    assert_close(loss.item(), expected, 1e-4)
    assert_close(peer.ranker.weight.grad.T.numpy(), gradients["ranker"]["kernel"], 1e-4)
    assert_close(peer.focal["1"].bias.grad.numpy(), gradients["focal"]["1"]["bias"], 1e-4)
    adapter = peer.layers[1].self_attn.o_proj.lora_A["default"].weight
    assert_close(adapter.grad.T.numpy(), gradients["adapters"]["1"]["mix"]["down"], 1e-4)


def test_the_answers_are_equal_at_first_and_after_more_turns(work):
    workload, learnt = work
    params, source = {"params": learnt, **workload.backbone}, workload.batches(1)[0].source[0]
    ours, theirs = our_answer(workload, params), peers_answer(workload, params, "eager")
    for length, known in ((75, 0), (123, 75)):
        answers = (answer(source[:length], known) for answer in (ours, theirs))
        for own, other in zip(*answers, strict=True):
            assert own.tolist() == other.tolist()
