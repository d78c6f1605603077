import json
import re

import jax
import numpy as np
import pytest

from focusjax.apps import bench
from focusjax.apps.cli.output import print_bench
from focusjax.models.frg.encoder import blocks, utterances
from focusjax.runs.presets import load_config
from focusjax.tokens.vocabulary import END, PAD
from focusjax.training.workload import Workload, matmul_flops
from tests.helpers import run_python


def test_products_are_counted_once_for_each_turn_of_a_loop():
    def function(x, w):
        looped, _ = jax.lax.scan(lambda h, _: (h @ w, None), x, length=5)
        return looped @ w[:, :2]

    jaxpr = jax.make_jaxpr(function)(np.ones((3, 4)), np.ones((4, 4))).jaxpr
    assert matmul_flops(jaxpr) == 5 * 2 * 3 * 4 * 4 + 2 * 3 * 4 * 2


@pytest.mark.parametrize(
    ("preset", "lengths", "words"),
    [("frg_paper", (107, 14), 50_000), ("cvae_paper", (16, 16), 50_003)],
)
def test_the_batches_are_full_and_span_the_vocabulary(preset, lengths, words):
    workload = Workload.of(load_config(preset))
    source, target, focus, *_ = workload.batches(64)[0]
    assert (source.shape[1], target.shape[1]) == lengths
    assert workload.sizes.vocabulary == words > source.max() > 0.99 * words
    assert (source != PAD).all() and (target != PAD).all() and (target[:, -1] == END).all()
    assert len(set(focus)) == 7
    if preset == "frg_paper":
        for level in (utterances, blocks):
            _, index, visible = level(source, workload.sizes)
            assert (index.max(-1) == visible.sum((1, 2)) - 1).all()


def test_a_sweep_goes_on_past_a_batch_that_does_not_fit(monkeypatch, capsys):
    def task(rows):
        if rows > 8:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")
        return rows

    monkeypatch.setattr(Workload, "training", lambda own, *_: task(own.config.train.batch_size))
    monkeypatch.setattr(Workload, "decoding", lambda own: task(2 * own.config.decode.batch_size))
    monkeypatch.setattr(bench, "measure", lambda rows: (0.5 + rows / 100, 1.0))
    monkeypatch.setattr(bench, "peak_matmul_flops", lambda precision: 1e9)
    figures = bench.bench(load_config("cvae_tiny"), batch_sizes=[2, 8, 32])
    assert [row["batch_size"] for row in figures["training"]] == [2, 8]
    assert (figures["batch_size"], figures["decode_batch_size"]) == (8, 2)
    assert figures["train_examples_per_s"] == pytest.approx(8 / 0.58)
    assert "a batch of 32 does not fit" in capsys.readouterr().err
    print_bench(figures)
    assert re.search(r" 1 +8 +13\.8 +580\.0 +1\.0", capsys.readouterr().out)


QUICK_BENCH = """
from focusjax.apps import bench
from focusjax.apps.cli.app import main
bench._ROUNDS, bench._ROUND_S, bench._MATMUL_SIZES = 2, 0.01, (128,)
main()
"""


@pytest.mark.slow
def test_bench_reports_each_number_of_devices_and_writes_traces(tmp_path):
    options = "--devices", "1,2", "--json", "--profile", tmp_path, "train.batch_size=4"
    figures = json.loads(run_python("-c", QUICK_BENCH, "bench", "cvae_tiny", *options).stdout)
    assert [row["devices"] for row in figures["training"]] == [1, 2]
    last = figures["training"][-1]
    assert figures["train_examples_per_s"] == pytest.approx(4 * 1000 / last["ms"])
    assert figures["decode_examples_per_s"] == pytest.approx(32 * 1000 / figures["decoding"]["ms"])
    assert (figures["batch_size"], figures["precision"], figures["device_count"]) == (
        4,
        "float32",
        2,
    )
    assert figures["compile_s"] >= last["compile_s"] and figures["peak_memory_mb"] > 100
    assert {path.parts[-5] for path in tmp_path.glob("**/*.xplane.pb")} == {
        "cvae-1",
        "cvae-2",
        "search",
    }


@pytest.mark.parametrize("preset", ["frg_tiny", "cvae_tiny"])
def test_the_lengths_that_are_given_are_those_that_are_timed(preset, monkeypatch):
    timed = []

    def note(workload, *_):
        source, target, *_ = workload.batches(2)[0]
        timed.append((source.shape[1], target.shape[1], workload.rules.max_length))

    monkeypatch.setattr(Workload, "training", note)
    monkeypatch.setattr(Workload, "decoding", note)
    monkeypatch.setattr(bench, "measure", lambda _: (0.5, 1.0))
    monkeypatch.setattr(bench, "peak_matmul_flops", lambda precision: 1e9)
    bench.bench(load_config(preset), source_length=301, target_length=7)
    assert set(timed) == {(301, 7, 6)}
