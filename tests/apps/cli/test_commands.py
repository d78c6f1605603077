import json
import shutil
from functools import partial

import jax
import numpy as np
import pytest

import focusjax
from focusjax.core.config import DataConfig
from focusjax.corpus.examples import split_examples
from focusjax.corpus.splits import load_corpus
from focusjax.evaluation.likelihood import likelihood_scores
from focusjax.training import step
from focusjax.training.programs import Programs
from tests.helpers import read_jsonl, run_python, write_jsonl

TURNS = [{"speaker": "plaintiff", "text": "I lent Kamo 4700 yuan."}]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.max_step=5", "unknown key train.max_step; the nearest is train.max_steps"),
        ("train.batch_size=0", "train.batch_size=0: Input should be greater than 0"),
        ("model.name=gpt", "model.name must be one of frg, guided_frg, frg_lm"),
        ("data.lead=clerk", "data.lead=clerk never speaks"),
        ("seed", "write KEY=VALUE"),
    ],
)
def test_a_bad_setting_gives_one_message_and_writes_nothing(
    cli, hearings, tmp_path, setting, message
):
    err = cli("train", "frg_tiny", "--data", hearings, "--out", tmp_path / "run", setting, status=2)
    assert message in err and err.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_a_folder_that_is_no_run_is_refused_and_not_created(cli, tmp_path):
    assert "not a run folder" in cli("eval", tmp_path / "typo", status=2)
    assert not (tmp_path / "typo").exists()


def test_generate_answers_each_record_in_order_whatever_the_batch(cli, frg_run, hearings, tmp_path):
    long = read_jsonl(hearings / "train.jsonl")
    records = [*long[:5], {"id": 7, "turns": TURNS}, *long[5:9], {"post": "Hello?"}]
    path = write_jsonl(tmp_path / "in.jsonl", records)
    printed = cli("generate", frg_run, "--input", path, "decode.batch_size=8")
    lines = [json.loads(line) for line in printed.splitlines()]
    assert [line["id"] for line in lines] == [record.get("id", "11") for record in records]

    alone = [candidate.model_dump() for candidate in focusjax.load(frg_run).suggest(TURNS)]
    assert lines[5]["candidates"] == [pytest.approx(candidate, abs=1e-5) for candidate in alone]
    probabilities = [candidate["probability"] for candidate in alone]
    assert probabilities == sorted(probabilities, reverse=True)


def test_a_speaker_that_the_run_never_saw_is_mentioned(frg_run, capsys):
    focusjax.load(frg_run).suggest([*TURNS, {"speaker": "Clerk", "text": "Go on."}])
    assert "unknown speaker: Clerk; the run knows defendant, judge" in capsys.readouterr().err


def test_speakers_and_focuses_are_known_in_any_case(cli, frg_run, tmp_path):
    table = tmp_path / "in.csv"
    table.write_text("Conversation,Speaker,Text\nc,PLAINTIFF,I lent Kamo 4700 yuan.\n")
    line = json.loads(cli("generate", frg_run, "--input", table, "--focus", "interest"))
    expected = focusjax.load(frg_run).suggest(TURNS, focus="Interest")
    rounded = [pytest.approx(own.model_dump(), abs=1e-5) for own in expected]  # their widths differ
    assert line == {"id": "c", "candidates": rounded}


def test_top_gives_each_focus_once_and_a_named_focus_gives_its_beams(frg_run):
    model = focusjax.load(frg_run, {"decode.raw": True})
    everything = model.suggest(TURNS, top=9)
    assert sorted(candidate.focus for candidate in everything) == list(model.focuses)
    assert sum(candidate.probability for candidate in everything) == pytest.approx(1)
    beams = model.suggest(TURNS, focus="Interest")
    assert [beam.focus for beam in beams] == ["Interest"] * 3
    assert beams[0].text == next(c.text for c in everything if c.focus == "Interest")


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([{"post": "a"}, {"post": " "}, {"post": "b"}], [], "in.jsonl, line 2: there is no text"),
        ([], [], "in.jsonl is empty"),
        ([{"turns": []}], [], "in.jsonl, line 1: there is no text"),
        ([{"post": "a"}], ["--focus", "Weather"], "unknown focus Weather; this run has Closing,"),
        ([{"post": "a"}], ["--top", "0"], "top must be between"),
        ([{"post": "a"}], ["model.dropout=0"], "only seed, model.precision and decode"),
        ([{"post": "a"}], ["decode.min_length=9", "decode.max_length=3"], "must not exceed"),
    ],
)
def test_generate_names_a_mistake(cli, frg_run, tmp_path, records, options, message):
    path = write_jsonl(tmp_path / "in.jsonl", records)
    assert message in cli("generate", frg_run, "--input", path, *options, status=2)


def test_eval_writes_predictions_that_score_agrees_with(cli, frg_run, hearings, tmp_path):
    run = shutil.copytree(frg_run, tmp_path / "run")
    report = json.loads(cli("eval", run, "--json"))
    lines = read_jsonl(run / "predictions.jsonl")
    assert [line["id"] for line in lines] == [
        f"{record['id']}#{number}"
        for record in read_jsonl(hearings / "test.jsonl")
        for number, turn in enumerate(record["turns"])
        if turn["speaker"] == "judge"
    ]

    def score(lines, *options, data=hearings, status=0):
        path = write_jsonl(tmp_path / "predictions.jsonl", lines)
        return cli("score", "--predictions", path, "--data", data, *options, status=status)

    del report["perplexity"], report["bits_per_character"], report["by_confidence"]
    del report["typing_saved"], report["offers_taken"]
    del report["reference_unknown_rate"]  # which need the model
    assert json.loads(score(lines[::-1], "--json")) == report
    whole_file = json.loads(score(lines, "--json", data=hearings / "test.jsonl"))
    assert whole_file == report | {"floors": {}}
    assert f"{report['rougeL']:.1f}" in score(lines)
    assert f"the first being {lines[0]['id']}" in score(lines[1:], status=2)
    assert "has stray" in score([*lines, lines[0] | {"id": "stray"}], status=2)
    assert "predicted twice" in score(lines + lines[:1], status=2)


@pytest.mark.slow
def test_three_devices_predict_and_score_as_one_does(cli, frg_run, hearings, tmp_path):
    run = shutil.copytree(frg_run, tmp_path / "run")

    def texts():
        lines = read_jsonl(run / "predictions.jsonl")
        return [(line["id"], [c["text"] for c in line["candidates"]]) for line in lines]

    one, expected = json.loads(cli("eval", run, "--json", "--no-floors")), texts()
    printed = run_python("eval.py", run, "--json", "--no-floors", JAX_NUM_CPU_DEVICES="3").stdout
    assert texts() == expected
    assert json.loads(printed)["perplexity"] == pytest.approx(one["perplexity"], rel=1e-5)


def test_perplexity_sums_the_focus_out(frg_run, hearings):
    responder = focusjax.load(frg_run)._responder
    examples = list(split_examples(load_corpus(hearings, 0, DataConfig()), "test", "judge"))[:1]
    pairs = responder.run.codec.pairs(examples)
    batch = pairs.batch(np.zeros(5, int), 5, (96, 24))._replace(focus=np.arange(5))
    loss = jax.jit(partial(responder.engine.model.apply, method="loss"))
    terms = loss(responder.engine.variables, batch)
    likelihood = np.exp(-np.asarray(terms.per_token["bound"], float)).sum()
    expected = likelihood ** (-1 / pairs.target.lengths[0])
    bits = -np.log2(likelihood) / len(examples[0].replies[0])
    expected = {"perplexity": expected, "bits_per_character": bits}
    assert likelihood_scores(responder, examples) == pytest.approx(expected, rel=1e-4)


def test_eval_says_when_its_data_has_gone_or_changed(cli, frg_run, hearings, tmp_path):
    run = shutil.copytree(frg_run, tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    for change, message in (
        ({"data_path": str(tmp_path / "gone")}, "name its place with --data"),
        ({"data_path": str(hearings / "train.jsonl")}, "has changed since training"),
        ({"format_version": 99}, "newer focusjax"),
    ):
        (run / "run.json").write_text(json.dumps(manifest | change))
        assert message in cli("eval", run, status=2)


def test_each_bucket_compiles_once_and_the_devices_are_named(
    hearings, tmp_path, monkeypatch, capsys
):
    traced, update = [], step.update

    def noting_shapes(*arguments):
        traced.append(arguments[4].source.shape + arguments[4].target.shape)
        return update(*arguments)

    monkeypatch.setattr(step, "update", noting_shapes)
    monkeypatch.setattr("focusjax.training.loop.Programs", Programs)  # Other runs share theirs.
    focusjax.train("cvae_tiny", hearings, tmp_path, {"train.max_steps": 50, "train.buckets": 2})
    assert len(traced) == len(set(traced)) == 2
    assert "devices: 1 x cpu" in capsys.readouterr().err


def test_help_needs_no_jax():
    done = run_python("-X", "importtime", "eval.py", "--help")
    assert "focusjax eval" in done.stdout
    assert " jax" not in done.stderr
