"""`frg_lm` through the commands that every model has, on a tiny backbone of random weights."""

import gc
import json
import random
import re
import shutil
import weakref
from functools import partial

import httpx
import jax
import numpy as np
import pytest

import focusjax
from benchmarks.made_up import TINY_LLAMA, write_backbone
from focusjax import InputError
from focusjax.core.config import DataConfig, Reading
from focusjax.corpus.choices import Choices, outcomes_by_id
from focusjax.corpus.examples import examples_of
from focusjax.corpus.outcomes import Shown
from focusjax.corpus.readers import read_records
from focusjax.corpus.records import Turn
from focusjax.corpus.splits import load_corpus
from focusjax.corpus.synthetic import write_hearings
from focusjax.inference.responder import Responder
from focusjax.layers.kernels.forms import form
from focusjax.models.lm.model import LanguageFRG
from focusjax.runs.presets import load_config
from focusjax.runs.run import Run
from focusjax.training.finishing.histories import read_stretches, sample_stretches
from focusjax.training.finishing.judge import misfits
from focusjax.training.finishing.probes import refine_judge
from focusjax.training.programs import Programs
from focusjax.training.workload import Workload
from tests.apps.web.serving import serving
from tests.helpers import assert_close, run_python, train_whole
from tests.test_accelerators import BRANCH, KEY, lowered
from tests.training.runs import state_of

pytestmark = pytest.mark.slow

TURNS = [
    {"speaker": "plaintiff", "text": "I lent Kamo 4700 yuan. The interest was 5 percent."},
    {"speaker": "judge", "text": "Did Kamo receive the 4700 yuan?"},
    {"speaker": "defendant", "text": "Yes, I received it."},
]


def test_it_learns_and_stores_only_what_it_learnt(lm_run, tmp_path, cli):
    write_hearings(tmp_path, 600)  # the run's own test split is too small to judge by
    scores = json.loads(cli("eval", lm_run, "--data", tmp_path, "--json"))
    constant = scores["floors"]["constant"]
    assert scores["focus_accuracy_at_1"] > constant["focus_accuracy_at_1"] + 20
    assert scores["rougeL"] > constant["rougeL"]
    assert set(state_of(lm_run)[0]) == {"adapters", "focal", "ranker"}


def test_an_answer_is_the_same_alone_in_a_batch_and_for_one_focus(lm_run):
    model = focusjax.load(lm_run)
    alone = model.suggest(TURNS)
    inputs = [TURNS[:1], TURNS * 9, TURNS, "A post.", TURNS[:2]]
    for other in (model.suggest_many(inputs)[2], model.suggest(TURNS, 1, focus=alone[2].focus)):
        assert [own.text for own in other] == [own.text for own in alone[-len(other) :]]
        assert other[-1].score == pytest.approx(alone[-1].score, abs=1e-4)
    assert len({own.focus for own in alone}) == 3


def test_the_judge_prefers_true_replies_to_misfits_in_hearings_it_never_saw(lm_run, tmp_path):
    write_hearings(tmp_path, 1000)
    responder = Responder(Run.open(lm_run))
    examples = list(examples_of(load_corpus(tmp_path, 0, DataConfig()).split("test"), "judge"))
    rng, codec, wins = random.Random(0), responder.run.codec, []
    for read in read_stretches(sample_stretches(examples, codec, 6000), codec, responder.engine):
        texts = [[e.replies[0], *misfits(e, examples, rng)] for e in read.stretch.examples]
        fits = iter(read.reply_states(texts) @ responder.fitted.confidence.judge)
        for true, *others in ([next(fits) for _ in own] for own in texts):
            wins += [true > other for other in others]
    assert len(wins) > 100 and np.mean(wins) > 0.6


def test_the_judge_learns_once_from_a_suggestion_that_was_passed_over(lm_run, tmp_path):
    folder, file = shutil.copytree(lm_run, tmp_path / "run"), tmp_path / "chosen.jsonl"
    sent, shown = "Let us hear the witness first.", "Will both sides accept mediation?"
    choices, history = Choices(file, "judge"), tuple(Turn(**turn) for turn in TURNS)
    for _ in range(30):
        choices.add(history, sent, None, shown=[Shown(text=shown)])
    chosen = list(examples_of([record for _, record in read_records(file, Reading())], "judge"))
    leads = []
    for _ in range(3):
        responder = Responder(Run.open(folder))
        codec = responder.run.codec
        (read,) = read_stretches(sample_stretches(chosen, codec, 1), codec, responder.engine)
        fits = read.reply_states([[sent, shown]]) @ responder.fitted.confidence.judge
        leads.append(fits[0] - fits[1])
        refine_judge(responder, chosen, dict(outcomes_by_id(file)))
    assert leads[0] + 0.2 < leads[1] == leads[2]


def test_a_fact_of_fifteen_turns_ago_counts_and_so_does_a_pinned_one(lm_run):
    model = focusjax.load(lm_run)
    for later in (TURNS[2:] * 15, TURNS[1:] * 40):
        facts = ({"speaker": "plaintiff", "text": text} for text in ("I lent it.", "He paid it."))
        one, other = (model.score([fact, *later], ["Why?"])[0] for fact in facts)
        assert abs(one - other) > 1e-3


def test_a_word_is_taken_up_when_it_is_dwelt_on(lm_run):
    model = focusjax.load(lm_run, {"decode.steering": 20, "decode.raw": True})
    suggestions = model.suggest(TURNS, dwell_on="received")
    assert ["received" in suggestion.text for suggestion in suggestions] == [True] * 3


def test_it_is_served_with_its_attention(lm_run):
    with serving(lm_run, None) as address:
        post = partial(httpx.post, timeout=120, trust_env=False)
        assert post(f"{address}/api/prefill", json={"turns": TURNS[:2]}).status_code == 204
        plain, answer = (
            post(f"{address}/api/suggest", json={"turns": TURNS} | more).json()
            for more in ({}, {"explain": True})
        )
    assert plain["candidates"][0]["attention"] == []
    expected = focusjax.load(lm_run).suggest(TURNS)
    assert [own["text"] for own in answer["candidates"]] == [own.text for own in expected]
    assert sum(answer["candidates"][0]["attention"]) == pytest.approx(1, abs=0.02)


def test_it_has_a_report(lm_run, tmp_path, cli):
    cli("report", lm_run, "--out", tmp_path / "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text("utf-8")


def test_an_export_finds_its_backbone_anywhere_and_refuses_another(
    lm_run, backbone, hearings, settings, tmp_path, cli
):
    cli("export", lm_run, "--out", tmp_path / "shared")
    assert not any(
        str(backbone).encode() in p.read_bytes() for p in (tmp_path / "shared").iterdir()
    )
    moved = {"model.backbone": shutil.copytree(backbone, tmp_path / "moved")}
    exported = focusjax.load(tmp_path / "shared", moved)
    assert exported.suggest(TURNS) == focusjax.load(lm_run).suggest(TURNS)

    other = {"model.backbone": write_backbone(tmp_path / "other", TINY_LLAMA, seed=1)}
    train = partial(focusjax.train, "frg_lm", hearings)
    for attempt in (
        partial(focusjax.load, lm_run, other),
        partial(train, shutil.copytree(lm_run, tmp_path / "copy"), settings | other),
        partial(train, tmp_path / "next", settings | other | {"train.start_from": lm_run}),
    ):
        with pytest.raises(InputError, match="was trained on other weights"):
            attempt()


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_a_run_answers_in_another_precision_nearly_as_in_its_own(lm_run, precision):
    exact = focusjax.load(lm_run).suggest(TURNS)[0]
    rounded = focusjax.load(lm_run, {"model.precision": precision}).suggest(TURNS)[0]
    assert rounded.focus == exact.focus and rounded.score == pytest.approx(exact.score, abs=0.05)
    assert precision == "auto" or rounded.score != exact.score


def test_it_resumes_exactly(lm_run, hearings, settings, tmp_path):
    focusjax.train("frg_lm", hearings, tmp_path, settings | {"train.stop_after": 33})
    focusjax.train("frg_lm", hearings, tmp_path, settings)
    jax.tree.map(np.testing.assert_array_equal, state_of(tmp_path), state_of(lm_run))


ON_EIGHT_DEVICES = """
import focusjax, json, sys
from unittest import mock
from focusjax.core.sharding import devices_of_shards
from focusjax.models.lm import placement
data, out, settings, turns = map(json.loads, sys.argv[1:])
with mock.patch("focusjax.training.launch.fit_confidence", lambda *_: None):
    focusjax.train("frg_lm", data, f"{out}/whole", settings)
placement._MOST_WITHOUT_SHARDS = 0
model = focusjax.load(focusjax.train("frg_lm", data, f"{out}/sharded", settings))
assert len(devices_of_shards(model._responder.engine.variables)) == 8
print(json.dumps([own.score for own in model.suggest(turns)]))
"""


def test_eight_devices_train_and_answer_as_one_does_with_the_backbone_whole_or_in_shards(
    hearings, settings, tmp_path
):
    short = settings | {"train.max_steps": 2, "optimizer.name": "adagrad"}
    one = train_whole("frg_lm", hearings, tmp_path / "one", short | {"train.batch_size": 8})
    auto = short | {"train.batch_size": "auto"}
    arguments = map(json.dumps, (str(hearings), str(tmp_path), auto, TURNS))
    done = run_python("-c", ON_EIGHT_DEVICES, *arguments, JAX_NUM_CPU_DEVICES="8")
    for name in ("whole", "sharded"):
        assert_close(state_of(tmp_path / name)[0], state_of(one)[0])
    assert_close(
        json.loads(done.stdout), [own.score for own in focusjax.load(one).suggest(TURNS)], 1e-4
    )
    # It keeps its batch when it goes on with fewer devices.
    focusjax.train("frg_lm", hearings, tmp_path / "sharded", auto | {"train.max_steps": 3})
    assert "batch_size: 8" in (tmp_path / "sharded/config.yaml").read_text().partition("train:")[2]


@pytest.mark.parametrize(
    ("change", "focuses"),
    [
        ({"model.tune": "all", "model.precision": "bfloat16", "model.ranker": False}, 0),
        ({"data.max_labels": 0, "data.discover": 3, "model.precision": "auto"}, 3),
    ],
)
def test_other_ways_to_train_learn_too(hearings, settings, tmp_path, change, focuses):
    run = focusjax.train("frg_lm", hearings, tmp_path, settings | change | {"train.max_steps": 40})
    model = focusjax.load(run)
    fluent, shuffled = model.score(TURNS, ["We will now adjourn.", "adjourn now will We."])
    assert len(model.focuses) == focuses and len(model.suggest(TURNS)) == 3 and fluent > shuffled


def test_a_run_starts_from_another(lm_run, hearings, settings, tmp_path):
    other = settings | {"train.start_from": lm_run, "model.tune": "all"}
    with pytest.raises(InputError, match=r"add model\.tune=adapters"):
        focusjax.train("frg_lm", hearings, tmp_path, other)
    still = {"train.start_from": lm_run, "train.max_steps": 1, "optimizer.learning_rate": 1e-9}
    runs = lm_run, train_whole("frg_lm", hearings, tmp_path, settings | still)
    assert_close(*(focusjax.load(run).score(TURNS, ["Why?"]) for run in runs), 1e-4)


def test_bench_runs_on_a_cpu(settings, cli):
    keys = (f"{key}={value}" for key, value in settings.items())
    assert "train" in cli("bench", "frg_lm", "--batch-sizes", 1, "--source-length", 128, *keys)


def test_its_work_is_timed_and_lowers_for_gpus_and_tpus(settings):
    with form("batched"):
        workload = Workload.of(load_config("frg_lm", settings | {"model.precision": "bfloat16"}))
        programs = Programs(workload.config, workload.stages[0], backbone=workload.backbone)
        batch = workload.batches(2)[0]
        update = lowered(lambda s: programs.update(s, batch, KEY, 0), programs.state_shapes())
        search = lowered(lambda own: workload.find_replies(own, batch.source), workload.variables())
    np.testing.assert_array_equal(
        batch.source[:, 1:][batch.marks[:, :-1] > 0], batch.target.ravel()
    )
    assert "bf16" in update and not re.search(BRANCH, update + search)


def test_a_dropped_backbone_is_freed_before_the_next_is_read(
    hearings, settings, tmp_path, monkeypatch
):
    read, embeddings, alive = LanguageFRG.load_backbone, [], []

    def noting(model, training):
        alive.append(sum(embedding() is not None for embedding in embeddings))
        backbone = read(model, training)
        embeddings.append(weakref.ref(backbone.weights["weights"]["embedding"]))
        return backbone

    monkeypatch.setattr(LanguageFRG, "load_backbone", noting)
    monkeypatch.setattr("focusjax.training.previews._MOST_TIME", 1e9)
    short = settings | {"train.max_steps": 2, "train.log_every": 1}
    gc.disable()
    try:
        run = focusjax.train("frg_lm", hearings, tmp_path / "run", short)
        for _ in range(2):
            focusjax.load(run)
    finally:
        gc.enable()
    assert alive == [0, 0, 0]
